"""Nine numbers that turn a network's map into one of how people look around a panorama."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Float

from sal360_jax.data_pipeline.errors import require
from sal360_jax.geometry.sphere import AnyArray, latitudes, pixel_centres

FAINTEST = 1e-6  # Of a map's peak. Adding it keeps the powers and their gradients finite.


def _between(low: float, default: float, high: float) -> Any:
    return dataclasses.field(default=default, metadata={"bounds": (low, high)})


@dataclasses.dataclass(frozen=True)
class Calibration:
    """map = blur(raw ^ contrast) ^ softening · prior + floor · horizon, with both terms scaled to a mean of 1.

    prior = exp(−|latitude − centre| / (above or below)) + pole, and horizon = exp(−|latitude − centre| / floor_width).
    Angles are degrees. The defaults change a map little.
    """

    contrast: float = _between(0.2, 1.0, 2.0)  # More would magnify the network's noise.
    blur: float = _between(1.0, 2.0, 15.0)
    softening: float = _between(0.25, 1.0, 2.0)
    centre: float = _between(-30.0, 0.0, 30.0)
    above: float = _between(5.0, 100.0, 300.0)
    below: float = _between(5.0, 100.0, 300.0)
    pole: float = _between(0.001, 0.1, 1.0)
    floor: float = _between(0.005, 0.05, 5.0)
    floor_width: float = _between(5.0, 30.0, 300.0)

    def __post_init__(self) -> None:
        for name, (low, high) in BOUNDS.items():
            require(low <= getattr(self, name) <= high, f"its calibration's {name} must be from {low} to {high}")

    def apply(self, raw: Float[AnyArray, "*b h w"], shape: tuple[int, int]) -> Float[AnyArray, "*b H W"]:
        """In NumPy or JAX. `raw` has its peak at 1."""
        down, across = (
            self._blurring(raw.shape[axis], shape[axis], span).astype(raw.dtype)
            for axis, span in [(-2, 180), (-1, 360)]
        )
        blurred = down @ (raw + FAINTEST) ** self.contrast @ across.T
        offset = np.degrees(latitudes(shape[0]))[:, None] - self.centre
        prior = np.exp(-np.abs(offset) / np.where(offset > 0, self.above, self.below)) + self.pole
        horizon = np.exp(-np.abs(offset) / self.floor_width)
        return _unit_mean(blurred**self.softening * prior.astype(raw.dtype)) + self.floor * _unit_mean(
            horizon.astype(raw.dtype)
        )

    def _blurring(self, source: int, target: int, span: int) -> Float[np.ndarray, "target source"]:
        """It resizes too, and so is widened by half a pixel. Longitude wraps."""
        distance = np.abs(pixel_centres(target)[:, None] - pixel_centres(source)) * span
        distance = np.minimum(distance, 360 - distance)
        exponent = -0.5 * distance**2 / (self.blur**2 + (span / source / 2) ** 2)
        weights = np.exp(exponent) * (exponent > -18)  # Numbers too small for float32 are slow to multiply.
        return weights / weights.sum(axis=1, keepdims=True)


BOUNDS: dict[str, tuple[float, float]] = {
    field.name: field.metadata["bounds"] for field in dataclasses.fields(Calibration)
}


def _unit_mean(values: Float[AnyArray, "*b h w"]) -> Float[AnyArray, "*b h w"]:
    area = np.cos(latitudes(values.shape[-2]))[:, None]
    return values / (values * (area / area.mean()).astype(values.dtype)).mean(axis=(-2, -1), keepdims=True)
