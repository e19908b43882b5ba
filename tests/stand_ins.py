"""Small made-up datasets in the public datasets' native layouts."""

import numpy as np
import pandas as pd
import scipy.io
from helpers import save, smooth_picture, write

SHAPE = (64, 128)


def label(seed):
    return np.asarray(smooth_picture(seed + 1000, SHAPE[::-1]).convert("L"), "<f4") / 255


def pixels(seed):
    """1-based (x, y)."""
    return np.random.default_rng(seed).integers((2, 10), (128, 55), (12, 2))


def salient360_2017(root, train=(29, 31, 32, 33), test=(1, 8)):
    for number in (*train, *test):
        images, maps = ("Images", "HeadEyeSalMaps") if number in train else ("Eval/Images", "Eval/HeadEyeMaps")
        save(smooth_picture(number, SHAPE[::-1]), root / images / f"P{number}.jpg")
        stem = f"SHE{'_' * (number % 2)}{number}"
        write(root / maps / f"{stem}.bin", label(number).tobytes())
        save(smooth_picture(0), root / maps / f"{stem}.jpg")  # A coloured preview.
        rows = "".join(f"{i % 6 + 1} {i * 0.3:.2f} {x} {y}\n" for i, (x, y) in enumerate(pixels(number)))
        write(root / "Scanpaths" / f"SP{number}.txt", rows)
    save(smooth_picture(2), root / "Images" / "P2.jpg")  # Head-only, so without labels.
    return root


def salient360_2018(root, numbers=(1, 2)):
    for number in numbers:
        save(smooth_picture(number), root / "Stimuli" / f"P{number}_256x128.jpg")
        write(root / "HE" / "SalMaps" / f"HEsalmap_{number}_128x64_32b.bin", label(number).tobytes())
        for eye, half in zip("LR", np.split((pixels(number) - 0.5) / SHAPE[::-1], 2), strict=True):
            rows = "".join(f"{i}, {u}, {v}, {i * 200}\n" for i, (u, v) in enumerate(half))
            path = root / "HE" / "Scanpaths" / eye / f"HEscanpath_{number}.txt"
            write(path, "Idx, longitude, latitude, start timestamp\n" + rows)
    return root


def saliency_in_vr(root, protocol=2):
    for number in range(2):
        save(smooth_picture(200 + number), root / "data" / "img_files" / f"cubemap_{number:04}.png")
        points = np.split(pixels(number) / SHAPE[::-1], 2)
        trials = [np.concatenate([np.repeat(part, 3, axis=0), np.zeros((4, 2))]) for part in points] + [np.array([])]
        table = pd.DataFrame({"subject": ["a", "b", "c"], "data": [{"gaze_fixations": trial} for trial in trials]})
        (root / "data" / "vr").mkdir(exist_ok=True)
        table.to_pickle(root / "data" / "vr" / f"cubemap_{number:04}.pck", protocol=protocol)
    return root


def sod360(root):
    for number in range(3):
        save(smooth_picture(300 + number), root / "Images" / f"{number}.jpg")
        save(label(number) > 0.5, root / "GroundTruth" / f"{number}.png")
    return root


def salicon(root):
    for split, numbers in [("train", range(4)), ("val", range(4, 6))]:
        for number in numbers:
            stem = f"COCO_{split}2014_{number:012}"
            save(smooth_picture(400 + number, (128, 96)), root / "images" / split / f"{stem}.jpg")
            save(smooth_picture(number, (128, 96)).convert("L"), root / "maps" / split / f"{stem}.png")
            gaze = np.zeros((3, 1), [("location", object), ("fixations", object)])
            gaze["fixations"][:, 0] = [pixels(number)[:1], pixels(number)[1:], np.zeros((0, 0))]
            (root / "fixations" / split).mkdir(parents=True, exist_ok=True)
            scipy.io.savemat(root / "fixations" / split / f"{stem}.mat", {"gaze": gaze})
    return root
