import dataclasses
import os
import pickle
import shutil

import numpy as np
import pytest
import stand_ins
from helpers import save, smooth_picture, write
from PIL import Image

from sal360_jax.data_pipeline.errors import InputError
from sal360_jax.data_pipeline.layouts import open_dataset, salient360
from sal360_jax.data_pipeline.leakage import find_copies, thumbnail
from sal360_jax.data_pipeline.loader import Stream, batches
from sal360_jax.data_pipeline.prepared import prepare
from sal360_jax.evaluation.truth import read_truth
from sal360_jax.training.records import decoder


def names(dataset):
    return [sample.name for sample in dataset.samples]


def prepared(dataset):
    return prepare(dataset, decoder(dataset, (32, 64), labelled=True))


def test_salient360_2017(tmp_path):
    root = stand_ins.salient360_2017(tmp_path)
    assert {name: len(ids) for name, ids in salient360.SPLITS.items()} == {
        "train": 40,
        "test": 25,
        "train30": 30,
        "val10": 10,
    }
    assert names(open_dataset(root, prefer=["test"])) == ["P1", "P8"]
    assert names(open_dataset(f"{root}:train30")) == ["P29", "P31", "P32"]
    assert len(open_dataset(root).samples) == 6
    dataset = open_dataset(root, "val10")
    truth = read_truth(dataset, dataset.samples[0], "salient360-2018")
    np.testing.assert_array_equal(truth.density, stand_ins.label(33))
    assert set(zip(*truth.fixated, strict=True)) == {(y - 1, x - 1) for x, y in stand_ins.pixels(33)}


@pytest.mark.parametrize("protocol, shift", [("sphere", 1), ("salient360-2018", 2)])
def test_salient360_2018_pools_both_eyes_and_shifts_as_its_own_tool_does(tmp_path, protocol, shift):
    dataset = open_dataset(stand_ins.salient360_2018(tmp_path), prefer=["test"])
    assert names(dataset) == ["P1_256x128", "P2_256x128"]
    truth = read_truth(dataset, dataset.samples[1], protocol)
    np.testing.assert_array_equal(truth.density, stand_ins.label(2))
    assert set(zip(*truth.fixated, strict=True)) == {(y - shift, x - shift) for x, y in stand_ins.pixels(2)}


@pytest.mark.parametrize("protocol", [0, 2, 4, 5])
def test_saliency_in_vr_keeps_distinct_fixations(tmp_path, protocol):
    sample = open_dataset(stand_ins.saliency_in_vr(tmp_path, protocol)).samples[1]
    assert sorted(sample.read_fixations().tolist()) == sorted((stand_ins.pixels(1) / (128, 64)).tolist())


def test_a_pickle_cannot_run_code(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    sample = open_dataset(stand_ins.saliency_in_vr(tmp_path)).samples[0]
    write(sample.gaze[0], pickle.dumps(MakesFolder()))
    with pytest.raises(InputError, match="mkdir, which is not allowed"):
        sample.read_fixations()
    assert not (tmp_path / "made").exists()


def test_360_sod_masks_are_not_gaze(tmp_path):
    dataset = open_dataset(stand_ins.sod360(tmp_path))
    assert names(dataset) == ["0", "1", "2"]
    with pytest.raises(InputError, match="has no labels"):
        dataset.require_labels()


def test_salicon(tmp_path):
    dataset = open_dataset(stand_ins.salicon(tmp_path), prefer=["test", "val"])
    assert dataset.is_flat and len(dataset.samples) == 2
    np.testing.assert_allclose(dataset.samples[0].read_fixations(), (stand_ins.pixels(4) - 0.5) / (128, 96))


def test_folders_match_in_any_letter_case_and_skip_hidden_files(tmp_path):
    for split in ("Train", "VAL"):
        save(smooth_picture(0), tmp_path / split / "IMAGES" / "Room.v2.JPG")
        write(tmp_path / split / "IMAGES" / "._Room.v2.JPG", "resource fork")
        save(smooth_picture(0).convert("L"), tmp_path / split / "Maps" / "room.v2.png")
    (sample,) = open_dataset(tmp_path, prefer=["val"]).samples
    assert (sample.name, sample.map) == ("Room.v2", tmp_path / "VAL" / "Maps" / "room.v2.png")
    assert names(open_dataset(tmp_path)) == ["Train/Room.v2", "VAL/Room.v2"]


def test_splits_may_lie_below_the_images_folder(tmp_path):
    for name in ("train/a", "test/b"):
        save(smooth_picture(0), tmp_path / "images" / f"{name}.jpg")
        write(tmp_path / "fixations" / f"{name}.csv", "lon,lat\n0,0\n")
    dataset = open_dataset(tmp_path, prefer=["train"])
    assert names(dataset) == ["a"] and dataset.samples[0].gaze


def test_the_next_run_sees_a_changed_file_even_with_its_size_and_time_kept(scenes, tmp_path):
    root = shutil.copytree(scenes / "val", tmp_path / "data")
    table = root / "fixations" / "val_001.csv"
    for text, u in [("lon,lat\n-90,0\n", 0.25), ("lon,lat\n+90,0\n", 0.75)]:
        os.utime(write(table, text), (0, 0))
        record = prepared(open_dataset(root)).read(1)
        assert record["fixations"][0].tolist() == [u, 0.5]
        assert np.isnan(record["fixations"][1:]).all()


def test_another_sigma_is_prepared_anew(scenes):
    narrow = open_dataset(scenes / "val")
    wide = dataclasses.replace(narrow, layout=dataclasses.replace(narrow.layout, sigma=10.0))
    assert prepared(wide).read(0)["density"].sum() > 2 * prepared(narrow).read(0)["density"].sum()


def test_a_picture_needs_a_map_or_some_fixations(scenes, tmp_path):
    root = shutil.copytree(scenes / "val", tmp_path / "data")
    for text in ("lon,lat\n", "", "lon,lat\nNaN,NaN\n"):
        write(root / "fixations" / "val_000.csv", text)
        sample = open_dataset(root).samples[0]
        assert dataclasses.replace(sample, map=tmp_path / "a.png").read_fixations(sample.framing).shape == (0, 2)
        with pytest.raises(InputError, match="val_000.csv: holds no fixations"):
            sample.read_fixations(sample.framing)


def test_resized_copies_are_found_and_similar_scenes_are_not(scenes, tmp_path):
    pictures = sorted(scenes.glob("[tu]*/images/*"))
    copy = save(Image.open(pictures[3]).resize((300, 150), Image.Resampling.NEAREST), tmp_path / "copy.jpg", quality=50)
    held_out = [*sorted(scenes.glob("val/images/*")), copy]
    assert find_copies(*(np.array([thumbnail(path) for path in paths]) for paths in (pictures, held_out))) == {3: 3}


def test_batches_depend_only_on_the_seed_and_the_step():
    def load(rows, steps, seed=0):
        stream = Stream(lambda number: {"number": np.array(number)}, [0, 2, 3, 4], views=3)
        loaded = [batch["a"] for batch in batches({"a": stream}, seed=seed, batch_size=4, rows=rows, steps=steps)]
        return np.array([np.column_stack([batch["number"], batch["view"], batch["key"]]) for batch in loaded])

    whole = load(range(4), range(6))
    for epoch in np.split(whole, 2):
        assert sorted(epoch[..., :2].reshape(-1, 2).tolist()) == [[n, view] for n in (0, 2, 3, 4) for view in range(3)]
    assert len(np.unique(whole[..., 3])) == 24
    np.testing.assert_array_equal(load([2, 3], range(4, 6)), whole[4:, 2:])
    assert (load(range(4), range(6), seed=1)[..., 0] != whole[..., 0]).any()
