import json
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import degrees_between, direction, save
from made_up_videos import Redness, scene
from PIL import Image
from scipy.spatial.transform import Rotation

RDF, GPANO = "http://www.w3.org/1999/02/22-rdf-syntax-ns#", "http://ns.google.com/photos/1.0/panorama/"


def packet(attributes="", elements=""):
    names = f'xmlns:GPano="{GPANO}" xmlns:dc="http://purl.org/dc/elements/1.1/"'
    description = f'<rdf:Description rdf:about="mine" {names} {attributes}>{elements}</rdf:Description>'
    return (
        f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{RDF}">{description}</rdf:RDF></x:xmpmeta>'.encode()
    )


def fields_of(path):
    """Each must be there only once."""
    nodes = list(ElementTree.fromstring(Image.open(path).info["xmp"]).iter())
    found = [pair for node in nodes for pair in [(node.tag, node.text), *node.attrib.items()] if GPANO in pair[0]]
    assert len(found) == len(dict(found))
    return {name.split("}")[1]: value for name, value in found}


@pytest.fixture
def predict(sal360, monkeypatch, tmp_path):
    monkeypatch.setattr("sal360_jax.cli.predict.load", lambda *_, **__: Redness())
    return lambda *arguments: sal360("predict", *arguments, "--out", tmp_path / "out", "--viewports=1")


def test_a_level_picture_gets_its_view_in_every_viewers_terms(predict, tmp_path):
    assert predict(save(scene(0, -60, 30), tmp_path / "a.jpg"), "--initial-view", "--viewport-fov=80x45")[0] == 0
    listing = json.loads((tmp_path / "out/a.viewports.json").read_text())
    yaw, pitch = (listing["viewports"][0][key] for key in ("yaw", "pitch"))
    assert (yaw, pitch) == pytest.approx((-60, 30), abs=4)
    turn, up, tall = (pytest.approx(np.radians(angle), abs=1e-4) for angle in (yaw + 360, pitch, 45))
    left, down = (pytest.approx(np.radians(angle), abs=1e-4) for angle in (yaw, -pitch))
    assert listing["viewers"] == {
        "pannellum": {"yaw": yaw, "pitch": pitch, "hfov": 80},
        "photo-sphere-viewer": {"defaultYaw": turn, "defaultPitch": up, "defaultZoomLvl": 75},
        "marzipano": {"yaw": left, "pitch": down, "fov": tall},
        "krpano": {"hlookat": yaw, "vlookat": -pitch, "fov": 45, "fovtype": "VFOV"},
    }
    fields = fields_of(tmp_path / "out/a.tagged.jpg")
    names = [
        "InitialViewHeadingDegrees",
        "InitialViewPitchDegrees",
        "InitialHorizontalFOVDegrees",
        "FullPanoWidthPixels",
    ]
    assert [float(fields[name]) for name in names] == [yaw + 360, pitch, 80, 256]


def test_a_posed_picture_gets_a_bearing_and_keeps_all_else(predict, tmp_path):
    pose = 'GPano:PoseHeadingDegrees="472.6" GPano:PosePitchDegrees="20" GPano:InitialViewPitchDegrees=\'77\''
    elements = "<dc:rights>Zoë</dc:rights><GPano:InitialViewHeadingDegrees>1</GPano:InitialViewHeadingDegrees>"
    elements += "<GPano:PoseRollDegrees>-35</GPano:PoseRollDegrees>"
    exif = Image.Exif()
    exif[271] = "A maker"
    path = save(scene(0, 50, -10), tmp_path / "a.jpg", xmp=packet(pose, elements), exif=exif, icc_profile=b"x" * 99)
    path.write_bytes(path.read_bytes() + b"a camera's trailer")
    assert predict(path, "--initial-view")[0] == 0
    old, new = path.read_bytes(), (copy := tmp_path / "out/a.tagged.jpg").read_bytes()
    assert old.replace(*[old[old.index(b"http://ns.adobe") - 4 : old.index(b"</x:xmpmeta>") + 12], b""]) == new.replace(
        new[new.index(b"http://ns.adobe") - 4 : new.index(b"</x:xmpmeta>") + 12], b""
    )
    fields = fields_of(copy)
    assert ("Zoë".encode() in new, fields["PoseHeadingDegrees"], fields["PoseRollDegrees"]) == (True, "472.6", "-35")
    # The specification's frame has x east, y north and z up.
    to_world = Rotation.from_euler("ZXY", [-472.6, 20, -35], degrees=True)
    opened = direction(*np.radians([float(fields[f"InitialView{name}Degrees"]) for name in ("Heading", "Pitch")]))
    assert degrees_between(opened[[0, 2, 1]], to_world.apply(direction(*np.radians([50, -10]))[[0, 2, 1]])) < 4

    # Pannellum's shader takes the world to the picture by the roll, and then by the pitch.
    own = json.loads((tmp_path / "out/a.viewports.json").read_text())["viewers"]["pannellum"]
    levelling = Rotation.from_euler("YX", [own["horizonRoll"], own["horizonPitch"]], degrees=True)
    assert degrees_between(levelling.inv().apply([0, 0, 1]), to_world.inv().apply([0, 0, 1])) < 0.1
    centre = levelling.inv().apply(direction(*np.radians([own["yaw"], own["pitch"]]))[[0, 2, 1]])
    assert degrees_between(to_world.apply(centre), opened[[0, 2, 1]]) < 0.3

    assert predict(copy.rename(tmp_path / "b.jpg"), "--initial-view")[0] == 0
    assert fields_of(tmp_path / "out/b.tagged.jpg") == fields


def test_a_second_picture_in_the_file_can_still_be_read(predict, tmp_path):
    first, second = (Image.fromarray(scene(seed)) for seed in (0, 1))
    path = save(first, tmp_path / "a.jpg", format="MPO", save_all=True, append_images=[second], xmp=packet())
    assert predict(path, "--initial-view")[0] == 0
    old, new = (Image.open(each) for each in (path, tmp_path / "out/a.tagged.jpg"))
    old.seek(1)
    new.seek(1)
    assert old.tobytes() == new.tobytes()


def test_other_formats_are_compressed_with_a_remark_and_stereo_gets_no_copy(predict, tmp_path):
    exif = Image.Exif()
    exif[271], exif[0x8825] = "A maker", {1: "N"}
    status, _, said = predict(save(scene(0), tmp_path / "a.tif", exif=exif.tobytes()), "--initial-view")
    kept = Image.open(tmp_path / "out/a.tagged.jpg").getexif()
    assert (kept[271], kept.get_ifd(0x8825)) == ("A maker", {1: "N"})
    assert (status, fields_of(tmp_path / "out/a.tagged.jpg")["ProjectionType"]) == (0, "equirectangular")
    assert "is no JPEG" in said
    pair = save(np.vstack([scene(0)] * 2), tmp_path / "b.jpg")
    status, out, said = predict(pair, "--initial-view", "--projection=stereo-tb")
    assert (status, "two eyes" in said, "Wrote 1 map" in out) == (0, True, True)


@pytest.mark.parametrize(("options", "size"), [([], (1024, 730)), (["--viewport-size=400x600"], (400, 600))])
def test_a_thumbnail_has_square_pixels_and_the_full_pictures_detail(predict, tmp_path, options, size):
    pixels = np.asarray(Image.fromarray(scene(0)).resize((4096, 2048))).copy()
    pixels[1150:1250, np.arange(4096) // 2 % 2 == 0] = 0
    pixels[1150:1250, np.arange(4096) // 2 % 2 == 1] = 255
    assert predict(save(pixels, tmp_path / "a.bmp"), *options)[0] == 0
    thumbnail = np.asarray(Image.open(tmp_path / "out/a.view1.jpg"), float)
    rows, columns = np.nonzero(thumbnail[..., 0] - thumbnail[..., 1] > 100)
    assert thumbnail.shape[1::-1] == size
    assert [np.ptp(rows), np.ptp(columns)] == pytest.approx([size[0] * np.tan(0.1745) / np.tan(0.5585)] * 2, rel=0.08)
    if not options:
        assert np.abs(np.diff(thumbnail[570:600, 400:600, 0], axis=1)).mean() > 50


def test_a_rerun_keeps_no_copy_or_thumbnail_that_it_does_not_list(sal360, tmp_path):
    paths = [save(scene(0), tmp_path / name) for name in ("a.jpg", "private.jpg")]
    options = ["--model=equator", "--viewer", "--out", tmp_path / "out"]
    assert sal360("predict", *paths, "--viewports=3", *options)[0] == 0
    assert sal360("predict", paths[0], "--viewports=1", *options)[0] == 0
    assert [len(list(tmp_path.glob(f"out/{name}"))) for name in ("viewer/*.j*", "a.view*.jpg")] == [2, 1]


def test_a_partial_picture_gets_no_view_that_is_mostly_black(sal360, tmp_path):
    sizes = {"FullPanoWidth": 256, "CroppedAreaImageWidth": 64, "CroppedAreaImageHeight": 40, "CroppedAreaTop": 44}
    xmp = packet(" ".join(f'GPano:{name}Pixels="{size}"' for name, size in sizes.items()))
    path = save(scene(0)[:40, :64], tmp_path / "a.jpg", xmp=xmp)
    assert sal360("predict", path, "--model=equator", "--viewports=3", "--out", tmp_path / "out")[0] == 0
    (thumbnail,) = tmp_path.glob("out/a.view*.jpg")
    assert (np.asarray(Image.open(thumbnail)) < 10).mean() < 0.03
