"""The Python API's arguments. Each function gives the one form that the rest of the code takes, or names the cause."""

import numbers
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from jaxtyping import Float
from PIL import Image

from sal360_jax.data_pipeline.errors import InputError, counted, remark, require
from sal360_jax.data_pipeline.fixations import Points, looks_like_radians
from sal360_jax.data_pipeline.pictures import MAX_PIXELS, Picture, open_picture

Size = tuple[int, int] | int | str  # (width, height), a width alone, or "input" for the picture's own.


def count(value: Any, name: str, most: int = 32768) -> int:
    """A float will do if it is whole, as after a division."""
    value = value.item() if getattr(value, "shape", None) == () else value
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    require(is_number and 1 <= value <= most and value % 1 == 0, f"{name} must be from 1 to {most}, not {value!r}")
    return int(value)


def number(value: Any, name: str, least: float, most: float) -> float:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    require(is_number and least <= value <= most, f"{name} must be from {least} to {most}, not {value!r}")
    return float(value)


def map_rate(fps: Any) -> float:
    return number(fps, "fps", 0.001, 240)


def map_shape(size: Any) -> tuple[int, int] | None:
    """(height, width), or None for the picture's own."""
    if isinstance(size, str):
        if size.lower() == "input":
            return None
        match = re.fullmatch(r"\s*(\d{1,9})\s*[xX×]\s*(\d{1,9})\s*", size)
        size = (int(match[1]), int(match[2])) if match else [size]
    sides = list(size) if np.iterable(size) else [size, max(count(size, "a map's width", MAX_PIXELS) // 2, 1)]
    require(len(sides) == 2, f'a map\'s size is "input", a width, or (width, height), not {size}')
    width, height = (count(side, "each side of a map", MAX_PIXELS) for side in sides)
    require(width * height <= MAX_PIXELS, f"{width}×{height} is larger than the limit of 32768×16384 pixels")
    require(width >= height, f"a size gives the width first: {width}×{height} should be {height}×{width}")
    return height, width


def pictures(given: Any) -> Iterator[Picture]:
    """Copies each picture as it comes, since a video reader may fill the same memory with the next."""
    is_one_array = len(getattr(given, "shape", ())) == 3 and given.shape[2] <= 4
    is_one = is_one_array or isinstance(given, str | bytes | os.PathLike | Image.Image)
    require(isinstance(given, Iterable) and not is_one, "predict_many takes a list of pictures; for one, use predict")
    return map(_copy, given)


def _copy(picture: Any) -> Picture:
    if isinstance(picture, Image.Image):
        with open_picture(picture) as copy:
            return copy
    return np.asarray(picture).copy() if hasattr(picture, "__array__") else picture


def network_input(pixels: Any, height: int) -> None:
    is_float = hasattr(pixels, "dtype") and "float" in str(pixels.dtype)
    found = f"{getattr(pixels, 'dtype', type(pixels).__name__)} {list(getattr(pixels, 'shape', ()))}"
    wanted = f"pixels must be floats from 0 to 1, of shape [N, {height}, {2 * height}, 3]"
    require(is_float and pixels.shape[1:] == (height, 2 * height, 3), f"{wanted}, not {found}")
    # Only NumPy's arrays: JAX's may be traced, or still on their way. Retouching may overshoot a little.
    if isinstance(pixels, np.ndarray) and pixels.size:
        low, high = pixels.min(), pixels.max()
        require(low > -0.5 and high < 1.5, f"{wanted}, and these run from {low:.3g} to {high:.3g}")


def panorama_shape(shape: tuple[int, ...]) -> None:
    fits = len(shape) >= 3 and 0 < 1.5 * shape[-3] <= shape[-2] <= 2.5 * shape[-3]
    require(fits, f"a panorama has shape [..., H, 2H, channels], with the channels last, not {list(shape)}")


def cube_shape(shape: tuple[int, ...]) -> None:
    fits = len(shape) >= 4 and shape[-4] == 6 and not shape[-3] != shape[-2] == shape[-1]
    require(fits, f"a cube has shape [..., 6, n, n, channels], with the channels last, not {list(shape)}")


def fixation_points(fixations: Any, shape: tuple[int, ...]) -> Points:
    """From [n, 2] (lon, lat) in degrees, or from a map of marks with the proportions of `shape`."""
    if hasattr(fixations, "columns") and hasattr(fixations, "iloc"):
        fixations = _from_table(fixations)
    elif isinstance(fixations, np.ma.MaskedArray):
        fixations = np.ma.filled(fixations.astype(float), np.nan if fixations.shape[1:] == (2,) else 0)
    wanted = "fixations must be [n, 2] (lon, lat) in degrees, or a map of the truth's proportions that marks them"
    try:
        values = np.asarray([] if fixations is None else fixations, float)
    except (TypeError, ValueError):
        raise InputError(wanted) from None
    if not values.size:
        return np.empty((0, 2))
    require(values.ndim == 2, f"{wanted}, not {list(values.shape)}")
    if values.shape[1] == 2:
        return _degrees(values) / (360, -180) + 0.5
    is_map = min(values.shape) > 4 and abs(values.shape[1] * shape[0] / (values.shape[0] * shape[1]) - 1) < 0.05
    require((is_map or values.shape == shape) and (values >= 0).all(), f"{wanted}, not {list(values.shape)}")
    # Marks fall to zero on both sides, which makes this 2. A blurred map changes little from pixel to pixel.
    roughness = np.abs(np.diff(values)).sum() / (values.sum() or 1)
    is_blurred = roughness < 0.7 and len(np.unique(values)) > 2
    require(not is_blurred, "fixations: this is a blurred map, which marks no fixation; give it as the truth")
    return (np.argwhere(values)[:, ::-1] + 0.5) / values.shape[::-1]


def _from_table(table: Any) -> Any:
    from sal360_jax.data_pipeline import gaze, lost_samples  # pandas is slow to import, unless the caller has.

    names = [gaze.name_and_unit(str(heading))[0] for heading in table.columns]
    if "lon" not in names or "lat" not in names:
        is_pair = names == ["yaw", "pitch"]
        require(is_pair or all(map(str.isdecimal, names)), "a table of fixations needs the columns lon and lat")
        return table
    lost = lost_samples.flagged(table.astype(str).fillna(""), "fixations")
    return np.where(lost[:, None], np.nan, table.iloc[:, [names.index("lon"), names.index("lat")]])


def _degrees(values: Float[np.ndarray, "n 2"]) -> Float[np.ndarray, "m 2"]:
    if (lost := np.isnan(values).any(axis=1)).any():
        remark(f"fixations: left out {counted(int(lost.sum()), 'row')} as lost or invalid.")
    values = values[~lost]
    require((np.abs(values) <= (180, 90)).all(), "fixations must be (lon, lat) within ±180 and ±90 degrees")
    require(not looks_like_radians(values), "fixations must be in degrees; these are radians or fractions")
    return values
