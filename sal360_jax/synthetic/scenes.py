"""Rendered scenes with simulated gaze, for trying the project without any data.

Bright balls stand among dull buildings. The simulated observers look mostly at the balls, and else near the horizon.
"""

import colorsys
import io
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image

from sal360_jax.data_pipeline.files import cache_directory, write_whole
from sal360_jax.data_pipeline.locks import locked
from sal360_jax.geometry import sphere

COUNTS = {"train": 64, "val": 8, "test": 8, "unlabelled": 32, "flat": 96}
_VERSION = 1  # Names the cached copy.
_EYE_HEIGHT = 1.6
_SUN = np.array([0.4, 0.8, -0.45]) / np.linalg.norm([0.4, 0.8, -0.45])
_FLAT_FOV = (90, 74)


def cached_scenes(part: str) -> Path:
    folder = cache_directory() / f"scenes-{_VERSION}" / part
    folder.parent.mkdir(parents=True, exist_ok=True)
    with locked(folder.with_suffix(".lock")):
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            write_scenes(partial, part, COUNTS[part])
            partial.rename(folder)
    return folder


def write_scenes(folder: Path, part: str, count: int) -> None:
    for name, content in scene_files(part, count):
        write_whole(folder / name, content)


def scene_files(part: str, count: int) -> Iterator[tuple[str, bytes]]:
    """A dataset in the folder layout. No scene is in two parts."""
    for number in range(count):
        pixels, header, gaze = make_scene(part, number)
        photo = io.BytesIO()
        Image.fromarray(pixels).save(photo, "JPEG", quality=92)
        yield f"images/{part}_{number:03}.jpg", photo.getvalue()
        if part != "unlabelled":
            rows = "".join(f"{first:.2f},{second:.2f}\n" for first, second in gaze)
            yield f"fixations/{part}_{number:03}.csv", f"{header}\n{rows}".encode()


def make_scene(part: str, number: int) -> tuple[UInt8[np.ndarray, "h w 3"], str, Float[np.ndarray, "n 2"]]:
    """Its pixels, and the header and rows of its fixations."""
    return (_photograph if part == "flat" else _panorama)(np.random.default_rng([list(COUNTS).index(part), number]))


def _panorama(random: np.random.Generator) -> tuple[UInt8[np.ndarray, "h w 3"], str, Float[np.ndarray, "n 2"]]:
    balls = _place_balls(random, random.uniform(-np.pi, np.pi, random.integers(3, 7)))
    pixels = _render(random, balls, sphere.panorama_directions(sphere.pixel_points(256, 512)))
    return pixels, "lon,lat", sphere.points_to_degrees(sphere.panorama_points(_simulate_gaze(random, balls)))


def _photograph(random: np.random.Generator) -> tuple[UInt8[np.ndarray, "h w 3"], str, Float[np.ndarray, "n 2"]]:
    balls = _place_balls(random, random.uniform(-0.65, 0.65, random.integers(1, 3)))
    rays = sphere.view_directions(sphere.pixel_points(144, 192), _FLAT_FOV)
    pixels = _render(random, balls, rays / np.linalg.norm(rays, axis=-1, keepdims=True))
    points = sphere.view_points(_simulate_gaze(random, balls) / (*np.tan(np.radians(_FLAT_FOV) / 2), 1))
    return pixels, "x,y", points[((points > 0) & (points < 1)).all(axis=1)] * (192, 144)


def _place_balls(random: np.random.Generator, bearings: Float[np.ndarray, "n"]) -> Float[np.ndarray, "n 4"]:
    """Each ball's centre relative to the eye, and its radius."""
    distance = random.uniform(3, 6, len(bearings))
    radius = distance * random.uniform(0.09, 0.16, len(bearings))
    height = radius - _EYE_HEIGHT + random.uniform(0, 2.2, len(bearings))
    return np.stack([distance * np.sin(bearings), height, distance * np.cos(bearings), radius], axis=1)


def _simulate_gaze(random: np.random.Generator, balls: Float[np.ndarray, "n 4"]) -> Float[np.ndarray, "fixations 3"]:
    chosen = balls[random.integers(len(balls), size=450)]
    on_balls = chosen[:, :3] + 0.45 * chosen[:, 3:] * random.normal(size=(len(chosen), 3))
    wandering = np.stack([random.uniform(size=150), random.laplace(0.5, 0.08, 150).clip(0, 1)], axis=1)
    return np.concatenate([on_balls, sphere.panorama_directions(wandering)])


def _render(
    random: np.random.Generator, balls: Float[np.ndarray, "n 4"], rays: Float[np.ndarray, "h w 3"]
) -> UInt8[np.ndarray, "h w 3"]:
    def colour(hue: float, saturation: float, value: float) -> np.ndarray:
        return np.array(colorsys.hsv_to_rgb(hue, saturation, value))

    up = rays[..., 1]
    haze, zenith = (
        colour(random.uniform(), 0.1, 0.88),
        colour(random.uniform(0.55, 0.65), 0.45, random.uniform(0.6, 0.9)),
    )
    image = haze + (zenith - haze) * np.sqrt(np.abs(up))[..., None]

    ground_distance = _EYE_HEIGHT / np.maximum(-up, 1e-3)
    ground = rays * ground_distance[..., None]
    tiles = np.floor(ground[..., ::2] / random.uniform(0.8, 2)).sum(axis=-1) % 2
    paving = colour(random.uniform(), 0.2, random.uniform(0.35, 0.6)) * (1 - 0.15 * tiles[..., None])
    image = np.where(up[..., None] < 0, haze + (paving - haze) * np.exp(-ground_distance / 40)[..., None], image)

    # Apart, since mypy takes over a minute on NumPy's overloads when these are nested.
    bearing = np.arctan2(rays[..., 0], rays[..., 2])
    reach = np.hypot(rays[..., 0], rays[..., 2])
    slope = up / reach
    for _ in range(random.integers(8, 16)):
        offset = (bearing - random.uniform(0, 2 * np.pi)) % (2 * np.pi)
        wall = (offset < random.uniform(0.15, 0.5)) & (slope > -0.08) & (slope < random.uniform(0.1, 0.6))
        windows = (offset[wall] % 0.08 > 0.04) & (slope[wall] % 0.1 > 0.05)
        image[wall] = colour(random.uniform(), 0.15, random.uniform(0.4, 0.75)) * (1 - 0.25 * windows[:, None])

    for *centre, radius in sorted(balls, key=lambda ball: -np.linalg.norm(ball[:3])):
        along = rays @ centre
        inside = radius**2 - np.dot(centre, centre) + along**2
        hit = (inside > 0) & (along > 0)
        normals = (rays[hit] * (along[hit] - np.sqrt(inside[hit]))[:, None] - centre) / radius
        image[hit] = colour(random.uniform(), 0.9, 1) * (0.7 + 0.3 * normals @ _SUN)[:, None]
    return (image.clip(0, 1) * 255).astype(np.uint8)
