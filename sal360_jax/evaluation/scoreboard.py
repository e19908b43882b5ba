"""Several models' scores on the same pictures, and the tests between them."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from sal360_jax.data_pipeline.dataset import Dataset
from sal360_jax.data_pipeline.errors import counted, first_few
from sal360_jax.data_pipeline.framing import Framing
from sal360_jax.data_pipeline.threads import map_ahead
from sal360_jax.evaluation import ceiling, published, tables
from sal360_jax.evaluation.evaluator import Case, Guess, Scores, mean_scores, side_by_side, with_progress
from sal360_jax.evaluation.statistics import Difference, holm, paired_difference
from sal360_jax.evaluation.tables import PRIOR, Cells
from sal360_jax.inference.map_files import encode_picture
from sal360_jax.viewer.scenes import Scene, make_scene

_SCENE_WIDTH = 1024  # The report holds every picture.
CEILING = "other observers"
Panels = list[bytes]  # The picture, the truth and each model's map, as JPEG.


class Contender(NamedTuple):
    guesses: Iterable[Guess]  # In the dataset's order.
    seen: list[str]  # The pictures that it was trained or calibrated on.
    is_prior: bool = False


class Pair(NamedTuple):
    a: str
    b: str
    metric: str
    difference: Difference  # Of a − b, with its p corrected for the number of pairs.


class PictureScores(NamedTuple):
    models: dict[str, Scores]
    prior: Scores
    halves: ceiling.HalfScores | None
    panels: Panels
    scene: Scene | None  # For the viewer.


@dataclasses.dataclass(frozen=True)
class Scoreboard:
    dataset: Dataset
    protocol: str
    contenders: Mapping[str, Contender]
    pictures: dict[str, PictureScores]
    own_notes: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        data = f"{self.dataset.root.absolute().name} ({self.dataset.split}, {counted(len(self.pictures), 'image')})"
        return f"{first_few([*self.contenders], 4)} on {data}, protocol {self.protocol}"

    @functools.cached_property
    def models(self) -> dict[str, list[Scores]]:
        return {name: [each.models[name] for each in self.pictures.values()] for name in self.contenders}

    @property
    def prior(self) -> list[Scores]:
        return [each.prior for each in self.pictures.values()]

    @property
    def halves(self) -> list[ceiling.HalfScores]:
        return [each.halves for each in self.pictures.values() if each.halves]

    @property
    def groups(self) -> dict[str, list[Scores]]:
        """The models, and what they are measured by."""
        groups = self.models | ({} if any(each.is_prior for each in self.contenders.values()) else {PRIOR: self.prior})
        observers = [each.halves.observers if each.halves else {} for each in self.pictures.values()]
        return groups | ({CEILING: observers} if self.halves else {})

    @functools.cached_property
    def pairs(self) -> list[Pair]:
        """By pair of models, and then by metric."""
        pairs, by_metric = [*itertools.combinations(self.models, 2)], {}
        for metric in mean_scores(self.prior):
            values = {name: [s[metric] for s in images if metric in s] for name, images in self.models.items()}
            by_metric[metric] = holm([paired_difference(np.subtract(values[a], values[b])[None]) for a, b in pairs])
        return [Pair(a, b, metric, found[i]) for i, (a, b) in enumerate(pairs) for metric, found in by_metric.items()]

    def differences(self) -> Iterator[tuple[str, str, dict[str, Difference]]]:
        for (a, b), pairs in itertools.groupby(self.pairs, lambda pair: pair[:2]):
            yield a, b, {pair.metric: pair.difference for pair in pairs}

    @functools.cached_property
    def sections(self) -> list[list[Cells]]:
        """The table's rows: the means, and under them the differences."""
        means = [row for name, images in self.groups.items() for row in tables.mean_rows(name, images)]
        tests = [row for a, b, found in self.differences() for row in tables.difference_rows(a, b, found, with_p=True)]
        return [*filter(None, [means + tables.plain_rows(published.published_rows(self.dataset)), tests])]

    @property
    def notes(self) -> list[str]:
        notes = [
            f"{name} was trained or calibrated on {counted(len(seen), 'picture')} of these ({first_few(seen)}), "
            "so its scores say little of how it does on new ones."
            for name, (_, seen, _) in self.contenders.items()
            if seen
        ]
        notes += self.own_notes
        if count := len([*self.differences()]):
            corrected = f", with Holm's correction for {count} pairs; the intervals have none" if count > 1 else ""
            notes.append(f"p is of a two-sided paired t test over the images{corrected}.")
        if self.halves:
            alike = (
                f"{name} {np.mean([h.models[i]['cc'] for h in self.halves]):.3f}" for i, name in enumerate(self.models)
            )
            notes.append(
                f"For {CEILING}, half of them predict the other half, which is harder to predict than all. "
                f"On the same halves, the CC is: {', '.join(alike)}."
            )
        notes += ["IG is bits gained over the equator prior."] * ("information_gain" in mean_scores(self.prior))
        return notes + [published.CAVEAT] * bool(published.published_rows(self.dataset))

    def __str__(self) -> str:
        table = tables.format_table([row for rows in self.sections for row in [*rows, tables.BLANK]][:-1])
        return "\n".join([self.title, "", table, "", *self.notes, *[tables.LEGEND] * (tables.ABSENT in table)])


def score_all(
    dataset: Dataset,
    protocol: str,
    contenders: Mapping[str, Contender],
    halving: ceiling.Halving | None,
    *,
    with_panels: bool,
) -> Scoreboard:
    def score(row: tuple[Any, ...]) -> tuple[str, PictureScores]:
        sample, *guesses = row
        first, *others = cases = side_by_side(dataset, sample, protocol, guesses)
        panels = first.panels(others=[case.prediction for case in others]) if with_panels else []
        return sample.name, PictureScores(
            {name: case.scores() for name, case in zip(contenders, cases, strict=True)},
            first.with_equator_prior().scores(),
            halving.score(cases) if halving else None,
            [encode_picture(panel, "JPEG", quality=75) for panel in panels],
            _scene(dict(zip(contenders, cases, strict=True))) if with_panels and not dataset.is_flat else None,
        )

    rows = with_progress(dataset.samples, *(contender.guesses for contender in contenders.values()))
    return Scoreboard(dataset, protocol, contenders, dict(map_ahead(score, rows)))


def _scene(cases: Mapping[str, Case]) -> Scene:
    first = next(iter(cases.values()))
    maps = [("Truth", first.truth.density), *((name, case.prediction) for name, case in cases.items())]
    return make_scene(first.picture(_SCENE_WIDTH), maps, first.framing or Framing((1, 2)))
