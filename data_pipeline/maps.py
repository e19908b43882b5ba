"""Saliency map files: grey pictures, .npy, MATLAB's .mat, and Salient360!'s headerless .bin."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageOps

from sal360_jax.data_pipeline.errors import InputError, first_few, remark, require
from sal360_jax.data_pipeline.pictures import MAX_PIXELS, PICTURE_SUFFIXES, open_picture

MAP_SUFFIXES = (*PICTURE_SUFFIXES, ".npy", ".bin", ".mat")
_GREY_TOLERANCE = 16  # Lossy formats tint a grey picture by a few levels.


def read_map(path: Path, bin_shapes: Sequence[tuple[int, int]] = (), *, any_bin_size: bool = False) -> np.ndarray:
    """The values as stored, as floats [height, width].

    A .bin has the size in its name or one of `bin_shapes`, or with `any_bin_size` any 2:1 size.
    """
    if path.suffix.lower() == ".bin":
        values = _read_bin(path, bin_shapes, any_bin_size)
    else:
        values = {".npy": _read_npy, ".mat": _read_mat}.get(path.suffix.lower(), _read_grey)(path)
    return checked_map(values, str(path))


def checked_map(values: np.ndarray, name: str) -> Float[np.ndarray, "h w"]:
    values = np.asarray(values)
    values = values.squeeze() if values.ndim > 2 else values
    is_map = values.ndim == 2 and values.size and values.dtype.kind in "biuf"
    require(is_map, f"{name}: a map is a 2-D array of numbers, not {values.dtype} {list(values.shape)}")
    require(values.size <= MAX_PIXELS, f"{name}: larger than the limit of 32768×16384 pixels")
    values = values.astype(np.float64 if values.dtype == np.float64 else np.float32, copy=False)
    lowest = values.min()
    require(np.isfinite(lowest + values.max()), f"{name}: holds NaN or infinite values")
    require(lowest >= 0, f"{name}: holds negative values, down to {lowest:.3g}; a map is a density")
    return values


def _read_npy(path: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, mode="r")  # Never unpickles, and reads nothing before the size check.
    except (ValueError, EOFError) as error:
        raise InputError(f"{path}: not a whole .npy array of numbers ({error})") from None


def _read_mat(path: Path) -> np.ndarray:
    import scipy.io  # Slow to import.

    try:
        shapes = {name: shape for name, shape, kind in scipy.io.whosmat(path) if kind not in ("cell", "struct", "char")}
        names = [name for name, shape in shapes.items() if sum(size > 1 for size in shape) >= 2 and min(shape[:2]) > 4]
        require(len(names) == 1, f"{path}: a .mat file must hold one matrix, and this has {first_few(names) or 'none'}")
        require(math.prod(shapes[names[0]]) <= MAX_PIXELS, f"{path}: larger than the limit of 32768×16384 pixels")
        values = scipy.io.loadmat(path, variable_names=names)[names[0]]
    except InputError:
        raise
    except NotImplementedError:
        raise InputError(f"{path}: a .mat file of version 7.3 is not read; save it with -v7") from None
    except Exception as error:  # SciPy reports a damaged file as any of several errors.
        raise InputError(f"{path}: not a whole .mat file ({error})") from None
    return np.ascontiguousarray(values.toarray() if hasattr(values, "toarray") else values)


def _read_bin(path: Path, shapes: Sequence[tuple[int, int]], any_size: bool) -> np.ndarray:
    length = path.stat().st_size
    if named := re.search(r"_(\d+)x(\d+)_32b$", path.stem, re.IGNORECASE):
        shapes = [(int(named[2]), int(named[1]))]
    elif any_size:
        shapes = [*shapes, (rows := max(math.isqrt(length // 8), 1), 2 * rows)]
    for shape in shapes:
        if length == 4 * math.prod(shape) > 0:
            return np.memmap(path, "<f4", mode="r", shape=shape)
    height, width = shapes[0]
    raise InputError(f"{path}: has {length:,} bytes, but a {width}×{height} float32 map has {4 * height * width:,}")


def _read_grey(path: Path) -> np.ndarray:
    with open_picture(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode in ("L", "F") or image.mode.startswith("I"):
            return np.asarray(image)
        colours, alpha = np.split(np.asarray(image.convert("RGBA")), [3], axis=-1)
        require(not np.ptp(alpha), f"{path}: is partly transparent, so its grey levels are not the map; flatten it")
        is_grey = np.ptp(colours, axis=-1).max() <= _GREY_TOLERANCE
        require(is_grey, f"{path}: is a coloured heat map, whose colours are not densities; give the grey map")
        return np.asarray(image.convert("L"))


def require_like(shape: tuple[int, ...], picture: tuple[int, ...], name: object) -> None:
    """For a panorama's predicted map, which is about to be stretched to its picture."""
    stretch = shape[1] * picture[0] / (shape[0] * picture[1])
    found = f"{name}: is {shape[1]}×{shape[0]}, for a picture of {picture[1]}×{picture[0]}"
    require(shape[0] <= shape[1] or stretch > 0.8, f"{found}; if it is [width, height], transpose it")
    require(stretch < 1.25, f"{found}; if it leaves out the poles, pad it, and if not, resize it")
    if abs(stretch - 1) > 0.05:  # Many networks work at one size, whatever the picture's.
        remark(f"Maps of {shape[1]}×{shape[0]} are taken to span their pictures, and are stretched to fit.")


def resize_map(values: Float[np.ndarray, "a b"], shape: tuple[int, int], *, wrap: bool) -> Float[np.ndarray, "h w"]:
    """Bilinear, averaging when it shrinks, and across the left and right edges if `wrap`."""
    if values.shape == shape:
        return values
    height, width = values.shape
    margin = math.ceil(width / shape[1]) + 1 if wrap else 0
    padded = np.pad(values.astype(np.float32, copy=False), [(0, 0), (margin, margin)], mode="wrap")
    box = (margin, 0, margin + width, height)
    return np.asarray(Image.fromarray(padded).resize(shape[::-1], Image.Resampling.BILINEAR, box))
