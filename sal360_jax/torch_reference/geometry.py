"""Projections with `grid_sample`. Faces are Front, Right, Back, Left, Up, Down."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

# Each face's right, down and forward axes, where x points right, y up and z ahead.
FACE_AXES = torch.tensor(
    [
        [[1, 0, 0], [0, -1, 0], [0, 0, 1]],
        [[0, 0, -1], [0, -1, 0], [1, 0, 0]],
        [[-1, 0, 0], [0, -1, 0], [0, 0, -1]],
        [[0, 0, 1], [0, -1, 0], [-1, 0, 0]],
        [[1, 0, 0], [0, 0, 1], [0, 1, 0]],
        [[1, 0, 0], [0, 0, -1], [0, -1, 0]],
    ],
    dtype=torch.float64,
)


def _cached(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `functools.cache`, which torch.compile would trace through, computing the grids on every call."""
    results: dict[tuple[Any, ...], Any] = {}

    def lookup(*arguments: Any) -> Any:
        if arguments not in results:
            results[arguments] = function(*arguments)
        return results[arguments]

    return lookup


def _centres(count: int, border: int = 0) -> Tensor:
    return (2 * torch.arange(-border, count + border, dtype=torch.float64) + 1) / count - 1


def _cube_axes(yaw: float, pitch: float) -> Float[Tensor, "6 3 3"]:
    a, b = math.radians(yaw), math.radians(pitch)
    right = [math.cos(a), 0, -math.sin(a)]
    up = [-math.sin(a) * math.sin(b), math.cos(b), -math.cos(a) * math.sin(b)]
    ahead = [math.sin(a) * math.cos(b), math.sin(b), math.cos(a) * math.cos(b)]
    return FACE_AXES @ torch.tensor([right, up, ahead], dtype=torch.float64)


def _face_rays(axes: Tensor, height: int, width: int, border: int = 0) -> Float[Tensor, "6 h w 3"]:
    down, right = torch.meshgrid(_centres(height, border), _centres(width, border), indexing="ij")
    return torch.stack([right, down, torch.ones_like(right)], dim=-1) @ axes[:, None]


def _grid_on_faces(rays: Tensor, axes: Tensor, height: int, width: int, border: int) -> Tensor:
    """Where rays fall on faces that have this border and are stacked vertically."""
    face = (rays @ axes[:, 2].T).argmax(dim=-1)
    local = (axes[face] @ rays[..., None])[..., 0]
    size = torch.tensor([width, height])
    limit = 1 - 1 / (size + 2 * border).double()
    x, y = (local[..., :2] / local[..., 2:] * size / (size + 2 * border)).clamp(-limit, limit).unbind(-1)
    return torch.stack([x, (y + 1 + 2 * face) / 6 - 1], dim=-1)


@_cached
def _e2c_grid(height: int, width: int, face: tuple[int, int], yaw: float, pitch: float, device: torch.device) -> Tensor:
    x, y, z = _face_rays(_cube_axes(yaw, pitch), *face).flatten(0, 1).unbind(-1)
    across, down = torch.atan2(x, z) / math.pi, -2 * torch.atan2(y, torch.hypot(x, z)) / math.pi
    return torch.stack([across * width / (width + 2), down * height / (height + 2)], dim=-1).float().to(device)


@_cached
def _c2e_grids(height: int, face: tuple[int, int], yaw: float, pitch: float, device: torch.device) -> list[Tensor]:
    lat, lon = torch.meshgrid(-_centres(height) * math.pi / 2, _centres(2 * height) * math.pi, indexing="ij")
    rays = torch.stack([lat.cos() * lon.sin(), lat.sin(), lat.cos() * lon.cos()], dim=-1)
    around = _face_rays(FACE_AXES, *face, border=1)
    rays_beside, rays_above = around[:, 1:-1, [0, -1]].flatten(0, 1), around[:, [0, -1]].flatten(0, 1)
    grids = [_grid_on_faces(border, FACE_AXES, *face, border=0) for border in (rays_beside, rays_above)]
    return [grid.float().to(device) for grid in [*grids, _grid_on_faces(rays, _cube_axes(yaw, pitch), *face, border=1)]]


def _sample(x: Tensor, grid: Tensor) -> Tensor:
    grid = grid.expand(len(x), -1, -1, -1)
    return F.grid_sample(x.float(), grid, padding_mode="border", align_corners=False).to(x.dtype)


def e2c(
    panorama: Float[Tensor, "b c h w"], face: tuple[int, int], yaw: float = 0, pitch: float = 0
) -> Float[Tensor, "b*6 c rows columns"]:
    height, width = panorama.shape[2:]
    top, bottom = panorama[:, :, :1].roll(width // 2, 3), panorama[:, :, -1:].roll(width // 2, 3)
    padded = F.pad(torch.cat([top, panorama, bottom], dim=2), (1, 1, 0, 0), mode="circular")
    stacked = _sample(padded, _e2c_grid(height, width, face, yaw, pitch, panorama.device))
    return stacked.unflatten(2, (6, -1)).transpose(1, 2).flatten(0, 1)


def c2e(
    faces: Float[Tensor, "b*6 c rows columns"], height: int, yaw: float = 0, pitch: float = 0
) -> Float[Tensor, "b c h w"]:
    beside, above, outward = _c2e_grids(height, (faces.shape[2], faces.shape[3]), yaw, pitch, faces.device)
    cube = faces.unflatten(0, (-1, 6)).transpose(1, 2)
    stacked = cube.flatten(2, 3)
    left, right = _sample(stacked, beside).unflatten(2, (6, -1)).chunk(2, dim=4)
    top, bottom = _sample(stacked, above).unflatten(2, (6, 2)).chunk(2, dim=3)
    bordered = torch.cat([top, torch.cat([left, cube, right], dim=4), bottom], dim=3)
    return _sample(bordered.flatten(2, 3), outward)


def equator_prior(height: int, degrees: float) -> Float[Tensor, "height 1"]:
    return torch.exp(-90 * _centres(height).abs() / degrees).float()[:, None]
