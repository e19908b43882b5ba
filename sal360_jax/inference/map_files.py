"""Maps as files, and as colours over their pictures."""

import functools
import io
from typing import Any

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from sal360_jax.data_pipeline.maps import resize_map
from sal360_jax.data_pipeline.outputs import SIGNATURE
from sal360_jax.geometry.density import unit_peak

Pixels = UInt8[np.ndarray, "h w 3"]
# From no attention to the most: clear, violet, red, orange, pale yellow, as RGBA.
_HEAT_STOPS = np.array(
    [[20, 0, 70, 0], [110, 20, 140, 110], [225, 50, 60, 165], [255, 160, 20, 195], [255, 250, 170, 220]]
)
_DIMMED = 0.8  # The picture's brightness under them.


@functools.cache
def heat_colours() -> UInt8[np.ndarray, "256 4"]:
    """With the dimming, so that one layer does both."""
    heat = np.stack([np.interp(np.linspace(0, 4, 256), range(5), stops) for stops in _HEAT_STOPS.T], axis=1)
    own = heat[:, 3:] / 255
    opacity = 1 - _DIMMED * (1 - own)
    return np.hstack([heat[:, :3] * own / opacity, 255 * opacity]).round().astype(np.uint8)


def encode_map(saliency: Float[np.ndarray, "h w"], file_format: str, signature: str = SIGNATURE) -> bytes:
    """A map with its peak at 1 as 16-bit grey "png", float32 "npy", or Salient360!'s "bin" with unit sum."""
    if file_format == "png":
        return encode_picture((saliency * 65535 + 0.5).astype(np.uint16), "PNG", signature, compress_level=1)
    if file_format == "bin":
        return (saliency / np.float32(saliency.sum(dtype=np.float64))).astype("<f4", copy=False).tobytes()
    buffer = io.BytesIO()
    np.save(buffer, saliency)
    return buffer.getvalue()


def encode_picture(pixels: np.ndarray, file_format: str, signature: str = SIGNATURE, **options: Any) -> bytes:
    buffer, text = io.BytesIO(), PngInfo()
    text.add_text("comment", signature)
    Image.fromarray(pixels).save(buffer, file_format, pnginfo=text, comment=signature, **options)
    return buffer.getvalue()


def heat_layer(saliency: Float[np.ndarray, "h w"]) -> UInt8[np.ndarray, "h w 4"]:
    return heat_colours().take((unit_peak(saliency) * 255).astype(np.uint8), axis=0)


def overlay(pixels: Pixels, saliency: Float[np.ndarray, "a b"], *, wrap: bool = True) -> Pixels:
    heat = Image.fromarray(heat_layer(resize_map(saliency, pixels.shape[:2], wrap=wrap)))
    picture = Image.fromarray(pixels)
    picture.paste(heat, mask=heat)
    return np.asarray(picture)
