"""What a picture shows of the sphere, in prediction, evaluation and training."""

import json

import numpy as np
import pytest
from helpers import SHARED, correlation, degrees_between, direction, needs_shared, save, write
from PIL import Image
from scipy.ndimage import gaussian_filter, map_coordinates
from scipy.spatial.transform import Rotation

from sal360_jax import InputError
from sal360_jax.data_pipeline.layouts import open_dataset
from sal360_jax.evaluation.truth import read_labels
from sal360_jax.geometry.panoramas import coverage, read_panorama
from sal360_jax.inference.predictor import EquatorPrior, Predictor
from sal360_jax.training.records import decoder

NOISE = gaussian_filter(np.random.default_rng(0).normal(size=(256, 512, 3)), (3, 3, 0), mode="wrap")
SCENE = (128 + 50 * NOISE / NOISE.std()).clip(0, 255).astype(np.uint8)
LAT, LON = np.radians(
    np.meshgrid(90 - (np.arange(256) + 0.5) * 180 / 256, (np.arange(512) + 0.5) * 180 / 256 - 180, indexing="ij")
)
# As in the Photo Sphere specification: x to the right, y ahead and z up.
RAYS = direction(LON, LAT)[..., [0, 2, 1]]
POINTS = np.random.default_rng(1).uniform((-80, -40), (80, 40), (60, 2))


class Brightness(EquatorPrior):
    """Its map depends on the picture and on the horizon, and on nothing else."""

    height, resize = 128, Predictor.resize

    def run(self, pixels):
        return pixels.mean(axis=-1) * super().run(pixels)


def look(values, rays):
    if values.ndim == 3:
        return np.dstack([look(values[..., channel], rays) for channel in range(3)])
    x, y, z = np.moveaxis(rays, -1, 0)
    places = (0.5 - np.arctan2(z, np.hypot(x, y)) / np.pi) * 256, (0.5 + np.arctan2(x, y) / 2 / np.pi) * 512
    return map_coordinates(values, [places[0].clip(0.5, 255.5) - 0.5, places[1] - 0.5], order=1, mode="grid-wrap")


def tilted(values, pitch, roll):
    return look(values, RAYS @ Rotation.from_euler("XY", [pitch, roll], degrees=True).as_matrix().T)


def tagged(pixels, path, **fields):
    xmp = " ".join(f'GPano:{name}="{value}"' for name, value in fields.items())
    return save(pixels, path, xmp=xmp.encode(), quality=98)


def area(width, height, left, top, full_width=512):
    names = ["CroppedAreaImageWidth", "CroppedAreaImageHeight", "CroppedAreaLeft", "CroppedAreaTop", "FullPanoWidth"]
    fields = dict(zip(names, [width, height, left, top, full_width], strict=True)) | {"FullPanoHeight": full_width // 2}
    return {f"{name}Pixels": value for name, value in fields.items()}


def table(header, rows):
    return header + "\n" + "".join(f"{a},{b}\n" for a, b in rows)


def error_against_scene(panorama):
    errors = np.abs(panorama.pixels.astype(int) - read_panorama(SCENE, 128).pixels)
    return errors[16:-16][coverage(panorama.framing, (128, 256))[16:-16]].mean()


@pytest.mark.parametrize("pitch, roll", [(20, 0), (0, -35), (17, -121), (90, 0), (0, 180)])
def test_a_posed_picture_is_levelled_and_its_map_turned_back(tmp_path, pitch, roll):
    pose = {"PosePitchDegrees": f"{pitch:+.1f}", "PoseRollDegrees": f"{roll * 10}/10", "PoseHeadingDegrees": 472.6}
    path = tagged(tilted(SCENE, pitch, roll), tmp_path / "a.jpg", **pose)
    assert error_against_scene(read_panorama(path, 128)) < 4
    level, posed = (Brightness().predict(picture, size=512) for picture in (SCENE, path))
    assert correlation(posed, tilted(level, pitch, roll)) > 0.99


def test_viewports_of_a_posed_picture_are_upright_and_lie_on_its_map(sal360, tmp_path):
    sky = np.where(LAT[..., None] > 0, 250, SCENE // 4).astype(np.uint8)
    path = tagged(tilted(sky, 30, 40), tmp_path / "a.jpg", PosePitchDegrees=30, PoseRollDegrees=40)
    assert sal360("predict", path, "--model=equator", "--viewports=2", "--format=npy", "--out", tmp_path)[0] == 0
    for view in json.loads((tmp_path / "a.viewports.json").read_text())["viewports"]:
        assert view["level_pitch"] == 0
        assert (
            np.load(tmp_path / "a.npy")[int((90 - view["pitch"]) * 512 / 180), int((view["yaw"] + 180) * 512 / 180)]
            > 0.95
        )
        thumbnail = np.asarray(Image.open(tmp_path / view["thumbnail"]))
        assert thumbnail[:342].min() > 200 and thumbnail[388:].max() < 100


def test_a_cylinder_takes_its_place_if_it_says_where(tmp_path):
    radius = 512 / (2 * np.pi)
    rays = RAYS[128, 100:400] * (1, 1, 0) + (-(np.arange(-100, 60) + 0.5) / radius)[:, None, None] * (0, 0, 1)
    kind = {"ProjectionType": "cylindrical"}
    panorama = read_panorama(tagged(look(SCENE, rays), tmp_path / "a.jpg", **kind, **area(300, 160, 100, -100)), 128)
    assert error_against_scene(panorama) < 6
    reach = np.degrees(LAT[coverage(panorama.framing, (256, 512))])
    assert (reach.max(), reach.min()) == pytest.approx(np.degrees(np.arctan([100 / radius, -60 / radius])), abs=0.8)
    with pytest.raises(InputError, match="does not say where"):
        read_panorama(tagged(SCENE, tmp_path / "b.jpg", **kind), 64)


@pytest.mark.parametrize(
    "fields, message", [({"ProjectionType": "cubemap"}, "cubemap"), ({"PoseRollDegrees": "left"}, "left")]
)
def test_metadata_that_cannot_be_followed_is_named(tmp_path, fields, message):
    path = tagged(SCENE, tmp_path / "a.jpg", **fields)
    with pytest.raises(InputError, match=message):
        read_panorama(path, 64)
    assert error_against_scene(read_panorama(path, 128, "equirectangular")) < 3


def fisheyes(radius=1.0, surround=0):
    up, right = np.meshgrid(*np.linspace((1, -1), (-1, 1), 256).T / radius, indexing="ij")
    distance = np.hypot(up, right)
    sine, cosine = np.sin(distance * 1.65) / distance, np.cos(distance * 1.65)
    circles = [look(SCENE, np.stack([side * right * sine, side * cosine, up * sine], -1)) for side in (1, -1)]
    return np.where(np.tile(distance, 2)[..., None] <= 1, np.hstack(circles), np.uint8(surround))


@pytest.mark.parametrize("height", [16, 256])
@pytest.mark.parametrize("radius, surround", [(1, 0), (0.9, 12), (1.05, 255)])
def test_fisheye_circles_are_refused(height, radius, surround):
    with pytest.raises(InputError, match="unstitched fisheye"):
        read_panorama(fisheyes(radius, surround), height)


@pytest.mark.parametrize(
    "projection, join, columns",
    [
        ("vr180", np.hstack, slice(128, 384)),
        ("stereo-lr", np.hstack, slice(None)),
        ("stereo-tb", np.vstack, slice(None)),
    ],
)
def test_a_stereo_pair_of_two_to_one_needs_its_projection(projection, join, columns):
    pair = Image.fromarray(join([SCENE[:, columns], np.roll(SCENE, 3, axis=1)[:, columns]])).resize((1024, 512))
    with pytest.raises(InputError, match=f"two eyes.*{projection}"):
        read_panorama(pair, 128)
    panorama = read_panorama(pair, 128, projection)
    assert error_against_scene(panorama) < 3
    assert (
        coverage(panorama.framing, (2, 4)).tolist() == [[projection != "vr180", True, True, projection != "vr180"]] * 2
    )


def test_plain_and_regular_panoramas_are_taken():
    grid = (np.sin(18 * LON) * np.sin(18 * LAT) > 0)[..., None] * np.full(3, 255)
    spots = 255 * np.exp(20 * (np.abs(RAYS[..., :1]) - 1)) * np.ones(3)
    for pixels in (
        grid,
        spots,
        0 * SCENE,
        SCENE * (np.abs(LAT) < 0.8)[..., None],
        SCENE * (np.abs(LON) < 1.57)[..., None],
    ):
        assert not read_panorama(pixels.astype(np.uint8), 128).framing.is_partial


@needs_shared
def test_no_real_panorama_is_taken_for_something_else():
    paths = [*SHARED.glob("panoramas/*.jpg"), *SHARED.glob("*_s*/images/*")]
    assert len(paths) > 100 and all(read_panorama(path, 64).pixels.any() for path in paths)


def scores(sal360, root, *arguments):
    status, _, errors = sal360("evaluate", root, *(arguments or ["--model=equator"]), "--json", root / "scores.json")
    assert status == 0, errors
    return json.loads((root / "scores.json").read_text())


def test_a_partial_panorama_is_scored_where_it_is(sal360, tmp_path):
    tables = {"pixels": table("x,y", (POINTS / (180, -90) + 0.5) * (256, 128)), "degrees": table("lon,lat", POINTS)}
    for name, text in tables.items():
        tagged(SCENE[64:192, 128:384], tmp_path / name / "images/a.jpg", **area(256, 128, 128, 64))
        write(tmp_path / name / "fixations/a.csv", text)
    root, found = tmp_path / "pixels", scores(sal360, tmp_path / "degrees")
    assert scores(sal360, root)["mean"] == pytest.approx(found["mean"], abs=1e-6) == found["equator"]["mean"]
    # Knowing only where the picture lies must earn nothing, whichever of the two a map spans.
    for values in (np.ones((128, 256)), np.pad(np.ones((128, 256)), [(64, 64), (128, 128)])):
        np.save(tmp_path / "a.npy", values)
        mean = scores(
            sal360, root, "--predictions", write(tmp_path / "p/a.npy", (tmp_path / "a.npy").read_bytes()).parent
        )["mean"]
        assert (mean["cc"], mean["auc_judd"]) == pytest.approx((0, 0.5), abs=1e-3)
    assert "--protocol sphere" in sal360("evaluate", root, "--model=equator", "--protocol=salient360-2018")[2]


def test_a_posed_dataset_scores_as_a_level_one(sal360, tmp_path):
    truth = np.exp(8 * (RAYS @ (0.6, 0.8, 0) - 1))
    for name, pitch in [("level", 0), ("posed", 40)]:
        tagged(tilted(SCENE, pitch, 0), tmp_path / name / "images/a.jpg", PosePitchDegrees=pitch)
        save((65535 * tilted(truth, pitch, 0)).astype(np.uint16), tmp_path / name / "maps/a.png")
    level, posed = (scores(sal360, tmp_path / name) for name in ("level", "posed"))
    assert posed["mean"]["cc"] == pytest.approx(level["mean"]["cc"], abs=0.005) == posed["equator"]["mean"]["cc"]


@pytest.mark.parametrize("has_map", [False, True])
def test_training_sees_a_picture_and_its_labels_level_and_in_place(tmp_path, has_map):
    spot = np.exp(200 * (RAYS @ direction(*np.radians([30, 10]))[[0, 2, 1]] - 1))
    part = (255 * tilted(spot, 20, -25)[40:200, 150:450]).astype(np.uint8)
    tagged(part, tmp_path / "images/a.jpg", PosePitchDegrees=20, PoseRollDegrees=-25, **area(300, 160, 150, 40))
    write(tmp_path / "fixations/a.csv", table("x,y", [np.argwhere(part == part.max())[0, ::-1] + 0.5]))
    if has_map:
        save(part, tmp_path / "maps/a.png")
    dataset = open_dataset(tmp_path)
    record = decoder(dataset, (256, 512), labelled=True).decode(dataset.samples[0])
    places = [np.radians((record["fixations"][0] - 0.5) * (360, -180))]
    places += [
        (LON.flat[values.argmax()], LAT.flat[values.argmax()])
        for values in (record["density"], record["image"][..., 0])
    ]
    assert all(degrees_between(direction(*place), direction(*np.radians([30, 10]))) < 1.2 for place in places)


def test_gaze_in_degrees_is_never_scored_as_flat(sal360, tmp_path):
    save(Image.fromarray(SCENE).resize((320, 180)), tmp_path / "images/a.jpg")
    write(tmp_path / "fixations/a.csv", table("lon,lat", POINTS))
    assert "--projection equirectangular" in sal360("evaluate", tmp_path, "--model=equator")[2]
    assert scores(sal360, tmp_path, "--model=equator", "--projection=equirectangular")["protocol"] == "sphere"


def test_a_stereo_pairs_true_map_may_lie_on_both_eyes(tmp_path):
    save(np.hstack([SCENE[:, 128:384]] * 2), tmp_path / "images/a.jpg")
    on_sphere = (255 * np.exp(200 * (RAYS @ direction(0.9, 0)[[0, 2, 1]] - 1))).astype(np.uint8)
    for values in (on_sphere, np.hstack([on_sphere[:, 128:384]] * 2)):
        save(values, tmp_path / "maps/a.png")
        dataset = open_dataset(tmp_path, projection="vr180")
        assert correlation(read_labels(dataset, dataset.samples[0])[1], on_sphere) > 0.999
