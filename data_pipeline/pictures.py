"""Picture files to upright RGB arrays. Shapes are (height, width)."""

import contextlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from jaxtyping import UInt8
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from sal360_jax.data_pipeline.errors import InputError, require
from sal360_jax.data_pipeline.video import VIDEO_SUFFIXES

PICTURE_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".avif", ".jp2")
# These are named as unreadable, and not passed over.
OTHER_PICTURE_SUFFIXES = (".heic", ".heif", ".jxl", ".insp", ".dng", ".exr", ".hdr")
MAX_PIXELS = 32768 * 16384
Picture = str | os.PathLike[str] | Image.Image | np.ndarray

_FORMATS = ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "AVIF", "JPEG2000"]
_WHITES = [2**bits - 1 for bits in (8, 12, 16, 31)]
_HUGE_PIXELS = 10**8
_one_huge_picture_at_a_time = threading.Lock()


class _UnknownScale(Exception):
    pass


class _RaisedLimit(contextlib.AbstractContextManager):
    """Pillow's limit is below what 360° cameras write. It is global, so the last reader to leave puts it back."""

    def __init__(self) -> None:
        self._lock, self._readers = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._readers:
                self._own_limit = Image.MAX_IMAGE_PIXELS
                Image.MAX_IMAGE_PIXELS = self._own_limit and max(self._own_limit, MAX_PIXELS)
            self._readers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._readers -= 1
            if not self._readers:
                Image.MAX_IMAGE_PIXELS = self._own_limit


_raised_limit = _RaisedLimit()


def describe(picture: Picture) -> str:
    return str(picture) if isinstance(picture, str | os.PathLike) else "the picture"


@contextlib.contextmanager
def open_picture(picture: Picture) -> Iterator[Image.Image]:
    """Reads the header only. Whatever goes wrong while the picture is open becomes an `InputError`."""
    name, over_limit = describe(picture), "larger than the limit of 32768×16384 pixels"
    try:
        with _raised_limit, _open(picture) as image:
            if image.width * image.height > MAX_PIXELS:
                raise InputError(f"{name}: {image.width}×{image.height} is {over_limit}")
            yield image
    except InputError:
        raise
    except _UnknownScale as error:
        raise InputError(f"{name}: {error}, which is no usual scale; save it with 8 or 16 bits") from None
    except Image.DecompressionBombError:
        raise InputError(f"{name}: {over_limit}") from None
    except UnidentifiedImageError:
        require(not name.lower().endswith(VIDEO_SUFFIXES), f"{name}: is a video, so use predict_video")
        raise InputError(f"{name}: not a readable JPEG, PNG, WebP, AVIF, TIFF, BMP or JPEG 2000 picture") from None
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
        raise InputError(f"{name}: {getattr(error, 'strerror', None) or f'damaged or cut short ({error})'}") from None


def _open(picture: Picture) -> contextlib.AbstractContextManager[Image.Image]:
    if isinstance(picture, str | os.PathLike):
        return Image.open(Path(picture).expanduser(), formats=_FORMATS)
    if isinstance(picture, Image.Image):
        return contextlib.nullcontext(picture.copy())  # The caller's picture must not be turned or shrunk.
    pixels = np.asarray(picture)
    if pixels.dtype != np.uint8 or not pixels.size or pixels.ndim < 2 or pixels.shape[2:] not in [(), (1,), (3,), (4,)]:
        raise InputError(f"a picture array must be uint8 [height, width, 3], not {pixels.dtype} {list(pixels.shape)}")
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def upright_shape(image: Image.Image) -> tuple[int, int]:
    # Pillow turns a TIFF itself. The base class's `getexif` is used because PNG's decodes the whole picture.
    turned = image.format != "TIFF" and Image.Image.getexif(image).get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    return (image.width, image.height) if turned else (image.height, image.width)


def picture_shape(picture: Picture) -> tuple[int, int]:
    with open_picture(picture) as image:
        return upright_shape(image)


def read_picture(picture: Picture, shape: tuple[int, int]) -> UInt8[np.ndarray, "h w 3"]:
    with open_picture(picture) as image:
        return decode(image, shape)


def decode(image: Image.Image, shape: tuple[int, int], *, eyes: tuple[int, int] = (1, 1)) -> UInt8[np.ndarray, "h w 3"]:
    """Of a picture with rows and columns of `eyes`, it gives the first."""
    height, width = shape
    wanted = (width * eyes[1], height * eyes[0])
    is_huge = image.width * image.height > _HUGE_PIXELS
    with _one_huge_picture_at_a_time if is_huge else contextlib.nullcontext():
        # A JPEG decodes many times faster at a fraction of its size.
        image.draft("RGB", wanted if upright_shape(image) == (image.height, image.width) else wanted[::-1])
        ImageOps.exif_transpose(image, in_place=True)
        if eyes != (1, 1):
            image = image.crop((0, 0, max(image.width // eyes[1], 1), max(image.height // eyes[0], 1)))
        return np.asarray(_to_rgb(image).resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3))


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # `convert` would clip these.
        image = Image.fromarray(_to_8_bits(np.asarray(image)))
    if image.has_transparency_data:  # What lies under transparent pixels was never seen.
        image = image if image.mode == "RGBA" else image.convert("RGBA")
        backdrop = Image.new("RGB", image.size, "grey")
        backdrop.paste(image, mask=image)
        return backdrop
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_8_bits(samples: np.ndarray) -> UInt8[np.ndarray, "h w"]:
    """Wide samples do not say what white is. It is the smallest usual value that holds nearly all of them."""
    dark, bright, brightest = np.quantile(samples.ravel()[:: samples.size // 10**5 + 1], [0.1, 0.9, 0.999])
    is_fraction = samples.dtype.kind == "f" and bright <= 2
    white = 1 if is_fraction else next((top for top in _WHITES if brightest <= 1.1 * top), np.nan)
    if not (np.isfinite(samples.max()) and dark >= -0.05 * white and (is_fraction or not 0 < brightest < white / 16)):
        raise _UnknownScale(f"its samples run from {samples.min():.4g} to {samples.max():.4g}")
    if samples.dtype.kind == "f":
        return (samples * np.float32(255 / white)).clip(0, 255).astype(np.uint8)
    return (samples >> (int(white).bit_length() - 8)).clip(0, 255).astype(np.uint8)
