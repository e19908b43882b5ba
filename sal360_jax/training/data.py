"""Opens a run's datasets, and keeps test pictures from teaching or choosing anything."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence

import numpy as np
from ml_collections import ConfigDict

from sal360_jax.data_pipeline.dataset import Dataset, Sample
from sal360_jax.data_pipeline.errors import counted, first_few, remark, require
from sal360_jax.data_pipeline.layouts import open_dataset, open_for_training
from sal360_jax.data_pipeline.leakage import Thumbnails, find_copies, thumbnail
from sal360_jax.data_pipeline.loader import Stream
from sal360_jax.data_pipeline.masks import find_masks
from sal360_jax.data_pipeline.prepared import prepare
from sal360_jax.data_pipeline.threads import map_ahead
from sal360_jax.evaluation.evaluator import choose_protocol, read_sample, require_scorable
from sal360_jax.evaluation.truth import read_labels
from sal360_jax.synthetic.scenes import cached_scenes
from sal360_jax.training.recipe import Recipe, Source
from sal360_jax.training.records import decoder

log = logging.getLogger(__name__)
_ROLES = ("pretrain", "labelled", "unlabelled")
_SCENE_PARTS = {"pretrain": "flat", "labelled": "train", "unlabelled": "unlabelled"}


@dataclasses.dataclass(frozen=True)
class RunData:
    training: dict[str, Dataset]  # By role.
    validation: Dataset | None
    tests: list[Dataset]
    is_rendered: bool
    # What the labelled data is a part of, if other runs take other parts. They then share one prepared copy.
    whole: Dataset | None = None

    def without(self, fold: Dataset) -> "RunData":
        whole, left_out = self.training["labelled"], set(fold.samples)
        rest = whole.only(sample for sample in whole.samples if sample not in left_out)
        return dataclasses.replace(self, training=self.training | {"labelled": rest}, tests=[fold], whole=whole)

    @property
    def description(self) -> str:
        if self.is_rendered:
            return "built-in rendered scenes with simulated gaze"
        # Folder names only: a model file is often shared, and a whole path says too much about its owner.
        return "; ".join(
            f"{role}: {len(d.samples)} pictures of {d.root.resolve().name}" for role, d in self.training.items()
        )


def open_data(config: ConfigDict, recipe: type[Recipe]) -> RunData:
    paths = {role: config.data[role] for role in _ROLES if config.data.get(role)}
    validation_path = config.data.validation
    is_rendered = not (paths or validation_path or config.data.test)
    if is_rendered:
        log.warning("No data given: training on built-in rendered scenes with simulated gaze.")
        paths = {role: cached_scenes(_SCENE_PARTS[role]) for role in recipe.scene_roles}
        validation_path = cached_scenes("val")

    training = {role: _open_training(config, role, str(path), recipe) for role, path in paths.items()}
    validation = _open_validation(config, str(validation_path), recipe) if validation_path else None
    tests = open_tests(config)
    require(paths.keys() - {"unlabelled"}, "training needs gaze to learn from: give data.labelled or data.pretrain")
    for dataset in filter(None, [training.get("pretrain"), training.get("labelled"), validation, *tests]):
        dataset.require_labels()
    for role, dataset in training.items():
        wanted = "flat photographs" if role == "pretrain" else "2:1 panoramas (or others, with data.projection)"
        require(dataset.is_flat == (role == "pretrain"), f"{dataset}: data.{role} takes {wanted}, and these are not")
    return RunData(training, validation, tests, is_rendered)


def open_tests(config: ConfigDict) -> list[Dataset]:
    paths = filter(None, map(str.strip, config.data.test.split(",")))
    return [open_dataset(path, prefer=["test", "val"], projection=_projection(config)) for path in paths]


def _projection(config: ConfigDict) -> str:
    return config.data.get("projection") or "auto"


def _open_training(config: ConfigDict, role: str, path: str, recipe: type[Recipe]) -> Dataset:
    prefer = recipe.training_splits if role == "labelled" else ["train"]
    dataset = open_for_training(path, prefer, "auto" if role == "pretrain" else _projection(config))
    if dataset.split == "train" and "other" in dataset.splits:
        remark(f"{dataset.root}: training leaves out the pictures beside its train/, val/ and test/ folders.")
    if role != "unlabelled":
        return dataset
    masks = find_masks([sample.image for sample in dataset.samples])
    require(len(masks) < len(dataset.samples), f"{dataset}: holds masks, and no pictures")
    if masks:
        remark(f"{dataset}: left out {counted(len(masks), 'mask')} or maps: {first_few(sorted(masks), 3)}")
    return dataset.only(sample for sample in dataset.samples if sample.image not in masks).without_labels()


def _open_validation(config: ConfigDict, path: str, recipe: type[Recipe]) -> Dataset | None:
    dataset = open_dataset(path, prefer=[*recipe.validation_splits, "test"], projection=_projection(config))
    if dataset.split != "test" or path.lower().endswith(":test"):
        return dataset
    way_out = (
        f"data.labelled={path}:train30 with data.validation={path}:val10" if "val10" in dataset.splits else "a val/"
    )
    remark(f"{path}: has no validation split, and its test split must not choose a model. Give {way_out} to validate.")
    return None


def check_held_out(data: RunData) -> tuple[RunData, list[Sample], Thumbnails]:
    """Takes test pictures out of the validation data. Also gives all pictures that training must not see."""
    for dataset in filter(None, [data.validation, *data.tests]):
        _require_readable(dataset)
    validation = list(data.validation.samples) if data.validation else []
    tests = [sample for dataset in data.tests for sample in dataset.samples]
    scored = len(tests)
    labelled = data.training.get("labelled")
    if labelled and labelled.split.startswith("train") and "test" in labelled.splits:
        tests += open_dataset(labelled.root, "test").samples  # It counts even if the run does not score it.
    samples = validation + tests
    thumbnails = np.array(list(map_ahead(lambda sample: thumbnail(sample.image), samples)))
    if data.validation and scored:
        copies = find_copies(thumbnails[: len(validation)], thumbnails[len(validation) :][:scored])
        kept = tuple(sample for number, sample in enumerate(validation) if number not in copies)
        if copies:
            rest = "" if kept else " None is left, so there is no validation."
            remark(f"{data.validation}: {counted(len(copies), 'test picture')} in it must not choose a model.{rest}")
            data = dataclasses.replace(data, validation=data.validation.only(kept) if kept else None)
    return data, samples, thumbnails


def _require_readable(dataset: Dataset) -> None:
    """A bad file should stop the run now, and not when it is scored."""
    protocol = choose_protocol(dataset)

    def read(sample: Sample) -> None:
        require_scorable(sample, protocol)
        read_labels(dataset, sample)
        if not dataset.is_flat:
            read_sample(sample, 64)

    for _ in map_ahead(read, dataset.samples):
        pass


def make_streams(
    data: RunData, sources: Mapping[str, Source], held_out: Sequence[Sample], held_out_thumbnails: Thumbnails
) -> tuple[dict[str, Stream], Thumbnails]:
    """Decodes what is not yet in the cache, which also checks every file. Also gives the pictures in use."""
    streams, seen = {}, []
    for role, source in sources.items():
        dataset, in_use = (role == "labelled" and data.whole) or data.training[role], set(data.training[role].samples)
        prepared = prepare(dataset, decoder(dataset, source.shape, labelled=role != "unlabelled"))
        copies = find_copies(prepared.thumbnails, held_out_thumbnails) if held_out else {}
        copies = {own: other for own, other in copies.items() if dataset.samples[own] in in_use}
        pairs = [f"{dataset.samples[own].image} is {held_out[other].image}" for own, other in copies.items()]
        require(
            role == "unlabelled" or not copies, f"data.{role} holds validation or test pictures: {first_few(pairs, 3)}"
        )
        for pair in pairs:
            log.info("Dropped from the unlabelled data, because it is held out: %s", pair)
        numbers = [number for number, sample in enumerate(dataset.samples) if sample in in_use and number not in copies]
        require(numbers, f"{dataset}: every picture in it is a validation or test picture")
        streams[role] = Stream(prepared.read, numbers, source.views, source.group)
        seen.append(prepared.thumbnails[numbers])
    return streams, np.concatenate(seen)
