"""Pictures that are 2:1 and yet no panoramas, told by their content: fisheye circles and stereo pairs."""

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image

from sal360_jax.data_pipeline.errors import require

Grey = Float[np.ndarray, "h w"]
_HEIGHT = 128
_TILE = 16
_PARALLAX = 4  # Pixels either way: that of a subject at arm's length.
_SAME_LAYOUT, _SAME_DETAIL = 0.85, 0.7  # Correlations.
_SURROUND_NOISE = 10  # Grey levels.


def require_panorama(pixels: UInt8[np.ndarray, "h w 3"], name: str) -> None:
    cause = lookalike(pixels)
    require(not cause, f"{name}: {cause}")


def lookalike(pixels: UInt8[np.ndarray, "h w 3"]) -> str:
    """What is wrong with it, and what to do. Empty for a panorama."""
    grey = _small_grey(pixels)
    has_circles, cause = _has_circles(grey), ""
    if _are_two_eyes(*np.hsplit(grey, 2)):
        cause = "shows two eyes' views side by side; use --projection vr180 if each spans 180°, or stereo-lr if 360°"
        cause += ", but convert fisheye views to equirectangular first" * has_circles
    elif has_circles:
        cause = "shows unstitched fisheye circles; stitch it with the camera's own program first"
    elif _are_two_eyes(*np.vsplit(grey, 2)):
        cause = "shows two eyes' views, one above the other; use --projection stereo-tb"
    return cause and f"{cause}. If it is one whole panorama after all, use --projection equirectangular"


def _small_grey(pixels: UInt8[np.ndarray, "h w 3"]) -> Grey:
    grey = Image.fromarray(pixels).convert("L").resize((2 * _HEIGHT, _HEIGHT), Image.Resampling.BILINEAR)
    return np.asarray(grey, np.float32)


def _has_circles(grey: Grey) -> bool:
    """Whether one or two discs of picture lie on a plain surround, and end at a rim."""
    down, across = np.linspace(-1, 1, _HEIGHT)[:, None], np.linspace(-2, 2, 2 * _HEIGHT)
    angles = np.radians(np.arange(22, 69, 2) + np.arange(0, 360, 90)[:, None]).ravel()  # Towards the corners.
    radii = np.arange(0.7, 1.2, 0.02)[:, None]
    for centres, least_rim in [(np.array([-1, 1]), 0.4), (np.array([0]), 0.6)]:
        distance = np.hypot(down, np.abs(across) - centres[-1])
        outside = grey[distance > 1.15]
        level = np.median(outside)
        noise = np.clip(np.abs(grey[distance < 0.8] - level).mean() / 5, 2, _SURROUND_NOISE)
        if (np.abs(outside - level) <= noise).mean() < 0.93:
            continue
        # A plain sky and floor can fill a panorama's corners too, but they do not end along a circle.
        rows = ((radii * np.sin(angles) + 1) * _HEIGHT / 2).astype(int).clip(0, _HEIGHT - 1)
        columns = ((centres[:, None, None] + radii * np.cos(angles) + 2) * _HEIGHT / 2).astype(int)
        is_picture = np.abs(grey[rows, columns.clip(0, 2 * _HEIGHT - 1)] - level) > noise
        if (is_picture[:, :-5] & ~is_picture[:, 5:]).mean(axis=(0, 2)).max() > least_rim:
            return True
    return False


def _are_two_eyes(first: Grey, second: Grey) -> bool:
    """Both the layout and the detail must agree: a tiled floor is the same ahead and behind, but not what is on it."""
    coarse = [eye.reshape(-1, _TILE // 2, eye.shape[1] // _TILE, _TILE).mean(axis=(1, 3)) for eye in (first, second)]
    left, right = (means - means.mean(axis=1, keepdims=True) for means in coarse)
    if np.vdot(left, right) <= _SAME_LAYOUT * np.linalg.norm(left) * np.linalg.norm(right):
        return False
    if _match(first, second) < _SAME_DETAIL:
        return False
    # A regular pattern, like a test grid, also matches itself at other offsets.
    return all(_match(first, np.roll(first, first.shape[1] // part, axis=1)) < _SAME_DETAIL for part in (2, 3, 5))


def _match(first: Grey, second: Grey) -> float:
    """The median correlation of the tiles that hold upright edges, each at its best parallax."""

    def tiles(edges: Grey) -> Float[np.ndarray, "tiles pixels"]:
        return edges.reshape(-1, _TILE, edges.shape[1] // _TILE, _TILE).swapaxes(1, 2).reshape(-1, _TILE**2)

    left, right = (np.roll(eye, 1, axis=1) - np.roll(eye, -1, axis=1) for eye in (first, second))
    left, right = np.tanh(left / 4), np.tanh(right / 4)  # One strong edge must not decide a tile.
    own = tiles(left)
    has_edges = (np.abs(own) > 0.4).mean(axis=1) > 0.15
    if has_edges.mean() < 0.3:
        return 0.0
    others = np.stack([tiles(np.roll(right, shift, axis=1))[has_edges] for shift in range(-_PARALLAX, _PARALLAX + 1)])
    own, others = (x - x.mean(axis=-1, keepdims=True) for x in (own[has_edges], others))
    lengths = np.linalg.norm(own, axis=-1) * np.linalg.norm(others, axis=-1)
    return float(np.median(((own * others).sum(axis=-1) / (lengths + 1e-6)).max(axis=0)))
