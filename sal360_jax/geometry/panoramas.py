"""Puts pictures and their maps on the sphere, as their `Framing` says, and levels them."""

import dataclasses
from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float, Num, UInt8

from sal360_jax.data_pipeline.fixations import Points
from sal360_jax.data_pipeline.framing import Framing, find_framing, is_panoramic, not_a_panorama
from sal360_jax.data_pipeline.lookalikes import require_panorama
from sal360_jax.data_pipeline.maps import resize_map
from sal360_jax.data_pipeline.pictures import Picture, decode, describe, open_picture, read_picture, upright_shape
from sal360_jax.geometry import sphere
from sal360_jax.geometry.remap import turned

Map = Float[np.ndarray, "h w"]
_CONTENT_HEIGHT = 64  # The least at which a picture's content is judged.


@dataclasses.dataclass(frozen=True)
class Panorama:
    pixels: UInt8[np.ndarray, "h 2*h 3"]  # The whole sphere, level: what a network is shown.
    framing: Framing


def read_panorama(picture: Picture, height: int, projection: str | Framing = "auto") -> Panorama:
    """`projection` may be the framing itself, as for a video's frame."""
    framing, pixels = _read(picture, lambda framing: height * (1 + framing.is_tilted), projection)
    if framing.is_tilted:  # From twice the size, since interpolation blurs.
        level = level_map(pixels, framing).round().astype(np.uint8)
        pixels = read_picture(level, (height, 2 * height))
    return Panorama(pixels, framing)


def read_own_sphere(picture: Picture, height: int, projection: str | Framing = "auto") -> UInt8[np.ndarray, "h 2*h 3"]:
    """The picture as it lies under its map: not levelled, and black where it does not reach."""
    framing, pixels = _read(picture, lambda _: height, projection, is_checked=True)
    return pixels * coverage(framing, (height, 2 * height))[..., None] if framing.is_partial else pixels


def _read(
    picture: Picture, height_for: Callable[[Framing], int], projection: str | Framing, *, is_checked: bool = False
) -> tuple[Framing, UInt8[np.ndarray, "h 2*h 3"]]:
    with open_picture(picture) as image:
        framing = projection if isinstance(projection, Framing) else find_framing(image, describe(picture), projection)
        if framing is None:
            raise not_a_panorama(describe(picture), upright_shape(image))
        height = height_for(framing)
        # Repeating the edge pixels leaves no border that could draw attention.
        pixels = _place(lambda shape: decode(image, shape, eyes=framing.eyes), framing, (height, 2 * height), "edge")
    if framing.is_guess and not is_checked:
        judged = pixels if height >= _CONTENT_HEIGHT else read_picture(picture, (_CONTENT_HEIGHT, 2 * _CONTENT_HEIGHT))
        require_panorama(judged, describe(picture))
    return framing, pixels


def spans_the_sphere(values: Map, framing: Framing) -> bool:
    """Whether a map is of the sphere, and not of the picture. If both are 2:1, only its content can tell."""
    if not is_panoramic(values.shape) or not is_panoramic(framing.shape):
        return is_panoramic(values.shape)
    if framing.eyes != (1, 1):
        halves = np.split(resize_map(values, (32, 64), wrap=False), 2, axis=framing.eyes[1] - 1)
        first, second = (half - half.mean(axis=1, keepdims=True) for half in halves)
        lengths = np.linalg.norm(first) * np.linalg.norm(second)
        if not halves[1].any() or np.vdot(first, second) > 0.9 * lengths > 1e-4 * values.max() ** 2:
            return False
    beyond = values[~coverage(framing, values.shape)] if framing.is_partial else np.empty(0)
    return bool(np.count_nonzero(beyond) <= 0.1 * beyond.size)


def place_map(values: Map, framing: Framing) -> Map:
    """From a map of the picture to one of its own sphere, which is zero where the picture is not."""
    if framing.eyes != (1, 1):
        rows, columns = (max(size // count, 1) for size, count in zip(values.shape, framing.eyes, strict=True))
        values = resize_map(values[:rows, :columns], (rows, round(2 * rows * framing.box[2])), wrap=False)
    if not framing.is_partial:
        return values
    height = max(min(round(values.shape[1] / framing.box[2] / 2), 2048), 1)
    return _place(lambda shape: resize_map(values, shape, wrap=False), framing, (height, 2 * height), "constant")


def coverage(framing: Framing, shape: tuple[int, int]) -> Bool[np.ndarray, "h w"]:
    """The pixels of its own sphere that the picture covers."""
    return _place(lambda size: np.ones(size, bool), dataclasses.replace(framing, is_cylinder=False), shape, "constant")


def _place(
    resized: Callable[[tuple[int, int]], np.ndarray], framing: Framing, shape: tuple[int, int], fill: str
) -> np.ndarray:
    if not framing.is_partial:
        return resized(shape)
    (left, top, width, height), (rows, columns) = framing.box, shape
    size = min(max(round(height * rows), 1), rows), max(round(width * columns), 1)
    if framing.is_cylinder:
        upper, lower = framing.slopes
        tall = resized((min(round((upper - lower) * rows / np.pi), 4 * rows) + 1, size[1]))
        places = (upper - np.tan((0.5 - top - sphere.pixel_centres(size[0]) * height) * np.pi)) / (upper - lower)
        part = _rows_at(tall, places)
    else:
        part = resized(size)
    above, beside = min(round(top * rows), rows - size[0]), columns - size[1]
    padding = [(above, rows - size[0] - above), (beside // 2, beside - beside // 2), *[(0, 0)] * (part.ndim - 2)]
    return np.roll(np.pad(part, padding, fill), round(left * columns) - beside // 2, axis=1)  # type: ignore[call-overload]


def _rows_at(values: np.ndarray, places: Float[np.ndarray, "n"]) -> np.ndarray:
    share, row = np.modf((places * len(values) - 0.5).clip(0, len(values) - 1))
    upper, lower = (values.take(row.astype(int) + offset, axis=0, mode="clip") for offset in (0, 1))
    share = share.reshape(-1, *[1] * (values.ndim - 1))
    return ((1 - share) * upper + share * lower + 0.5 * (values.dtype == np.uint8)).astype(values.dtype)


def tilt(framing: Framing) -> Float[np.ndarray, "3 3"]:
    """Takes directions on the picture's own sphere to the level one: Photo Sphere's Rx(pitch) · Ry(roll)."""
    sin, cos = np.sin(np.radians(framing.roll)), np.cos(np.radians(framing.roll))
    return sphere.rotation(0, framing.pitch) @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])


def level_map(values: Num[np.ndarray, "h w *c"], framing: Framing) -> Num[np.ndarray, "h w *c"]:
    return turned(values, tilt(framing).T) if framing.is_tilted else values


def level_points(points: Points, framing: Framing) -> Points:
    return sphere.panorama_points(sphere.panorama_directions(points) @ tilt(framing).T) if framing.is_tilted else points


def to_own_sphere(level: Map, framing: Framing) -> Map:
    """Turns a level map back to lie over its picture, and clears what that does not cover."""
    values = turned(level, tilt(framing)) if framing.is_tilted else level
    return values * coverage(framing, values.shape) if framing.is_partial else values
