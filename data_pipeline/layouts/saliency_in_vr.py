"""Saliency in VR (Sitzmann et al., 2018), under its "VR" viewing condition."""

from pathlib import Path

import numpy as np

from sal360_jax.data_pipeline.dataset import Layout, Sample
from sal360_jax.data_pipeline.errors import require
from sal360_jax.data_pipeline.files import find_child
from sal360_jax.data_pipeline.fixations import Points
from sal360_jax.data_pipeline.layouts.inert_pickle import arrays_under_key
from sal360_jax.data_pipeline.layouts.pairing import pair_by_stem

MAP_SHAPE = (720, 1440)


def _read_fixations(path: Path, image_shape: tuple[int, int]) -> Points:
    """As the authors do: each trial's distinct fixations, less those in the first pixel, which marks "none"."""
    trials = [trial for trial in arrays_under_key(path, "gaze_fixations") if trial.ndim == 2 and trial.shape[1] == 2]
    points = np.concatenate([np.empty((0, 2)), *(np.unique(trial, axis=0) for trial in trials)])
    points = points[np.isfinite(points).all(axis=1) & (np.abs(points) * MAP_SHAPE[::-1] >= 1).any(axis=1)]
    require(len(points), f"{path}: holds no gaze_fixations")
    require(np.abs(points - 0.5).max() <= 1, f"{path}: its gaze_fixations are not fractions of the picture")
    return np.stack([points[:, 0] % 1, points[:, 1].clip(0, 1)], axis=1)


def _find_splits(root: Path) -> dict[str, list[Sample]]:
    data = find_child(root, "data") or root
    images, trials = find_child(data, "img_files"), find_child(data, "vr")
    return {"all": pair_by_stem(images, None, trials, [".pck"], _read_fixations)} if images and trials else {}


LAYOUT = Layout("saliency_in_vr", _find_splits, protocol="salient360-2018", sigma=1.0, map_shape=MAP_SHAPE)
