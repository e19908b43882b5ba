"""Density maps from fixations, which are (u, v) points. Maps have their peak at 1."""

import numpy as np
from jaxtyping import Float

from sal360_jax.geometry.sphere import latitudes, pixel_centres, pixel_points

REACH = 4.5  # In sigmas, where the Gaussian has fallen to 4e-5.
FLAT_SIGMA = 0.03  # Of the longer side: about 1° of visual angle on a desktop screen.


def sphere_density(points: Float[np.ndarray, "n 2"], shape: tuple[int, int], sigma: float) -> Float[np.ndarray, "h w"]:
    """Density per solid angle: a Gaussian of the chord to each fixation, `sigma` degrees wide at any latitude."""
    height, width = shape
    sigma_radians = np.radians(sigma)
    # At least a pixel, so that a narrow Gaussian cannot fall between pixel centres.
    reach = min(max(REACH * sigma_radians, np.pi / height), np.pi)
    lat = latitudes(height)
    lon = np.tile(pixel_centres(width), 2) * 2 * np.pi
    # Twice the width lets each window be one slice, even across the seam.
    total = np.zeros((height, 2 * width), np.float32)
    gain = -2 / max(sigma_radians, np.pi / height / 8) ** 2
    for u, v in points:
        centre = (0.5 - v) * np.pi
        rows = slice(max(int((v - reach / np.pi) * height), 0), int((v + reach / np.pi) * height) + 1)
        holds_pole = abs(centre) + reach >= np.pi / 2
        half = 0.5 if holds_pole else np.arcsin(np.sin(reach) / np.cos(centre)) / (2 * np.pi)
        first = int((u - half) % 1 * width)
        columns = slice(first, first + min(int(2 * half * width) + 2, width))
        # The haversine formula, which stays exact at small distances.
        across = (np.sin(lon[columns] / 2 - u * np.pi) ** 2).astype(np.float32)
        exponent = np.multiply.outer((gain * np.cos(centre) * np.cos(lat[rows])).astype(np.float32), across)
        exponent += (gain * np.sin((lat[rows] - centre) / 2) ** 2).astype(np.float32)[:, None]
        total[rows, columns] += np.exp(exponent, out=exponent)
    return unit_peak(total[:, :width] + total[:, width:])


def flat_density(
    points: Float[np.ndarray, "n 2"], shape: tuple[int, int], sigma: float = FLAT_SIGMA
) -> Float[np.ndarray, "h w"]:
    """Density on an ordinary photograph."""
    down, across = (
        np.exp(-0.5 * ((pixel_centres(size) - centres[:, None]) * size / (sigma * max(shape))) ** 2)
        for size, centres in zip(shape, points.T[::-1], strict=True)
    )
    return unit_peak(down.T @ across)


def centre_bias(rows: int, columns: int) -> Float[np.ndarray, "rows columns"]:
    """The part of the pull to a photograph's centre that its content does not explain."""
    return 0.25 + np.exp(-np.square((pixel_points(rows, columns) - 0.5) / 0.22).sum(axis=-1) / 2)


def unit_peak(values: Float[np.ndarray, "h w"]) -> Float[np.ndarray, "h w"]:
    return (values / (values.max() or 1)).astype(np.float32, copy=False)
