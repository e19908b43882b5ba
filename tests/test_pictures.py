import struct
import zlib

import numpy as np
import pytest
import scipy.io
from helpers import save, smooth_picture, write
from PIL import Image

from sal360_jax.data_pipeline.errors import InputError
from sal360_jax.data_pipeline.maps import read_map, resize_map
from sal360_jax.geometry.panoramas import coverage, read_panorama

PICTURE = smooth_picture(0, (512, 256))
GREY = PICTURE.convert("L")


def difference(path, reference=PICTURE, **options):
    return np.abs(read_panorama(path, 64, **options).pixels.astype(int) - read_panorama(reference, 64).pixels).mean()


@pytest.mark.parametrize(
    "name, picture, options, reference",
    [
        ("progressive.jpg", PICTURE, {"progressive": True}, PICTURE),
        ("cmyk.jpg", PICTURE.convert("CMYK"), {}, PICTURE),
        ("alpha.png", PICTURE.convert("RGBA"), {}, PICTURE),
        ("palette.png", PICTURE.quantize(), {}, PICTURE.quantize().convert("RGB")),
        ("grey.png", GREY, {}, GREY),
        ("grey_alpha.png", GREY.convert("LA"), {}, GREY),
        ("deep.png", np.asarray(GREY, np.uint16) * 257, {}, GREY),
        ("deep.tif", np.asarray(GREY, np.uint16) * 257, {}, GREY),
        ("float.tif", np.asarray(GREY, np.float32) / 255, {}, GREY),
        ("float255.tif", GREY.convert("F"), {}, GREY),
        ("int255.tif", GREY.convert("I"), {}, GREY),
        ("twelve_bits.png", np.asarray(GREY, np.uint16) * 16, {}, GREY),
        ("modern.avif", PICTURE, {}, PICTURE),
        ("archive.jp2", PICTURE, {}, PICTURE),
        ("lzw.TIFF", PICTURE, {"compression": "tiff_lzw"}, PICTURE),
        ("é lossy.webp", PICTURE, {}, PICTURE),
        ("hair.png", PICTURE.resize((515, 256)), {}, PICTURE),
    ],
)
def test_what_cameras_and_editors_write(tmp_path, name, picture, options, reference):
    assert difference(save(picture, tmp_path / name, **options), reference) < 6


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation, stored", [(3, "ROTATE_180"), (6, "ROTATE_90"), (8, "ROTATE_270")])
def test_exif_orientation(tmp_path, suffix, orientation, stored):
    exif = Image.Exif()
    exif[274] = orientation
    assert difference(save(PICTURE.transpose(Image.Transpose[stored]), tmp_path / f"a.{suffix}", exif=exif)) < 6


@pytest.mark.parametrize("scale, shift", [(1 / 30, 0), (1 / 128, -1), (np.nan, 0)])
def test_samples_on_no_usual_scale_are_refused(tmp_path, scale, shift):
    with pytest.raises(InputError, match="no usual scale"):
        read_panorama(save(np.asarray(GREY, np.float32) * np.float32(scale) + shift, tmp_path / "a.tif"), 64)


def test_hidden_colours_under_transparency_do_not_count():
    clear = np.dstack([PICTURE, np.zeros((256, 512), np.uint8)])
    assert np.ptp(read_panorama(clear, 64).pixels) == 0


def test_stereo_and_other_ratios_need_a_projection(tmp_path):
    stereo = save(np.vstack([PICTURE, smooth_picture(1, (512, 256))]), tmp_path / "stereo.jpg")
    wide = save(PICTURE.resize((900, 256)), tmp_path / "wide.jpg")
    for path, projection in [(stereo, "stereo-tb"), (wide, "equirectangular")]:
        assert difference(path, projection=projection) < 6
        with pytest.raises(InputError, match=f"not a 2:1 panorama; use --projection {projection}"):
            read_panorama(path, 64)


@pytest.mark.parametrize("form", ['GPano:{0}="{1}" ', "<GPano:{0}>{1}</GPano:{0}>"])
def test_a_cropped_photo_sphere_takes_its_place(tmp_path, form):
    # Saved at half of the size in its metadata, and reaching across the seam.
    fields = {"FullPanoWidth": 1024, "FullPanoHeight": 512, "CroppedAreaImageWidth": 512, "CroppedAreaImageHeight": 256}
    fields |= {"CroppedAreaLeft": 768, "CroppedAreaTop": 64}
    xmp = "".join(form.format(f"{key}Pixels", value) for key, value in fields.items()).encode()
    crop = np.roll(PICTURE, -384, axis=1)[32:160, :256]
    panorama = read_panorama(save(crop, tmp_path / "a.jpg", xmp=xmp), 64)
    expected = np.zeros((64, 128), bool)
    expected[8:40, 96:] = expected[8:40, :32] = True
    np.testing.assert_array_equal(coverage(panorama.framing, (64, 128)), expected)
    assert np.abs(panorama.pixels.astype(int) - read_panorama(PICTURE, 64).pixels)[expected].mean() < 6
    assert panorama.framing.sphere_shape == (256, 512)
    with pytest.raises(InputError, match="metadata describes 512×256"):
        read_panorama(save(crop[:, :100], tmp_path / "b.jpg", xmp=xmp), 64)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "avif", "jp2"])
def test_a_file_cut_short_is_refused(tmp_path, suffix):
    path = save(PICTURE, tmp_path / f"cut.{suffix}")
    with pytest.raises(InputError, match=f"cut.{suffix}: (damaged|not a readable)"):
        read_panorama(write(path, path.read_bytes()[: path.stat().st_size // 2]), 64)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("width", [32770, 200000])
def test_a_picture_over_the_limit_is_refused_from_its_header(tmp_path, width):
    content = save(PICTURE, tmp_path / "a.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", width, width // 2) + content[24:29]
    write(tmp_path / "a.png", content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(InputError, match="larger than the limit"):
        read_panorama(tmp_path / "a.png", 64)


def test_the_callers_picture_is_left_alone(tmp_path):
    with Image.open(save(PICTURE, tmp_path / "a.jpg")) as picture:
        read_panorama(picture, 16)
        assert picture.size == (512, 256)


def test_bad_maps_name_the_cause(tmp_path):
    np.save(tmp_path / "nan.npy", np.full((2, 4), np.nan))
    np.save(tmp_path / "negative.npy", -np.ones((2, 4)))
    np.save(tmp_path / "code.npy", np.array([print]))
    for path, message in [
        (save(PICTURE, tmp_path / "heat.png"), "coloured heat map"),
        (save(np.dstack([np.full((256, 512, 3), 255, np.uint8), GREY]), tmp_path / "alpha.png"), "transparent"),
        (write(tmp_path / "short.bin", bytes(28)), "has 28 bytes, but a 4×2 float32 map has 32"),
        (tmp_path / "nan.npy", "NaN"),
        (tmp_path / "negative.npy", "negative"),
        (tmp_path / "code.npy", "not a whole .npy array of numbers"),
    ]:
        with pytest.raises(InputError, match=f"{path.name}: .*{message}"):
            read_map(path, [(2, 4)])


def test_a_mat_file_gives_its_one_matrix(tmp_path):
    scipy.io.savemat(
        tmp_path / "a.mat", {"salmap": np.asarray(GREY), "sigma": 2, "name": "hall", "points": np.ones((9, 2))}
    )
    np.testing.assert_array_equal(read_map(tmp_path / "a.mat"), GREY)
    scipy.io.savemat(tmp_path / "b.mat", {"left": np.asarray(GREY), "right": np.asarray(GREY)})
    for path, message in [(tmp_path / "b.mat", "left, right"), (write(tmp_path / "c.mat", "text" * 99), "not a whole")]:
        with pytest.raises(InputError, match=message):
            read_map(path)


def test_a_grey_map_saved_as_rgb_reads(tmp_path):
    np.testing.assert_array_equal(read_map(save(GREY.convert("RGB"), tmp_path / "a.png")), GREY)


@pytest.mark.parametrize("shape", [(4, 8), (32, 64)])
def test_resizing_has_no_seam(shape):
    values = np.random.default_rng(0).uniform(size=(16, 32))
    turned = resize_map(np.roll(values, 16, axis=1), shape, wrap=True)
    np.testing.assert_allclose(turned, np.roll(resize_map(values, shape, wrap=True), shape[1] // 2, axis=1), atol=1e-6)
