"""SALICON: flat photographs with mouse-tracked attention."""

from pathlib import Path

import numpy as np

from sal360_jax.data_pipeline.dataset import Layout, Sample
from sal360_jax.data_pipeline.errors import InputError
from sal360_jax.data_pipeline.files import find_child, name_key
from sal360_jax.data_pipeline.fixations import Points
from sal360_jax.data_pipeline.layouts.pairing import pair_by_stem


def _read_fixations(path: Path, image_shape: tuple[int, int]) -> Points:
    import scipy.io  # Slow to import, and needed nowhere else.

    try:
        observers = scipy.io.loadmat(path, variable_names=["gaze"])["gaze"]["fixations"].ravel()
        pixels = np.concatenate([np.empty((0, 2)), *(np.reshape(fixations, (-1, 2)) for fixations in observers)])
    except (OSError, ValueError, KeyError, IndexError, TypeError, scipy.io.matlab.MatReadError) as error:
        raise InputError(f"{path}: not a MATLAB file with gaze(i).fixations ({error})") from None
    points = (pixels - 0.5) / image_shape[::-1]
    return points[((points >= 0) & (points <= 1)).all(axis=1)]  # The mouse can leave the picture.


def _find_splits(root: Path) -> dict[str, list[Sample]]:
    splits = {}
    for split in ("train", "val"):
        images, maps, gaze = (find_child(root, kind, split) for kind in ("images", "maps", "fixations"))
        if images and any(name_key(path.name).startswith("coco_") for path in images.iterdir()):
            splits[split] = pair_by_stem(images, maps, gaze, [".mat"], _read_fixations)
    return splits | {"all": [sample for samples in splits.values() for sample in samples]}


LAYOUT = Layout("salicon", _find_splits, protocol="mit")
