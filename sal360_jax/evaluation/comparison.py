"""An experiment's tables: each model's mean scores, and the first model's paired differences from the others."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from sal360_jax.data_pipeline.dataset import Dataset
from sal360_jax.data_pipeline.errors import counted
from sal360_jax.evaluation import published
from sal360_jax.evaluation.evaluator import Scores, mean_scores
from sal360_jax.evaluation.sheets import FINAL, Sheet
from sal360_jax.evaluation.stages import WITH_PRIOR
from sal360_jax.evaluation.statistics import Difference, paired_difference
from sal360_jax.evaluation.tables import HEADINGS, PRIOR, difference_rows, format_table, plain_rows

Models = Mapping[str, Sequence[Sheet]]  # A sheet for each seed. The first model is the one under test.
Rows = dict[str, list[list[Scores]]]  # By seed, then by picture.


def experiment_tables(tests: Sequence[tuple[Dataset, Models]], network: str) -> Iterator[str]:
    """With several test sets, the last two tables pool their pictures, each under its first protocol."""
    own = []
    for dataset, models in tests:
        by_protocol = {protocol: _rows(models, protocol) for protocol in models[PRIOR][0]}
        own.append(next(iter(by_protocol.values())))
        for protocol, rows in by_protocol.items():
            title = f"{dataset}, {counted(len(dataset.samples), 'image')}, protocol {protocol}"
            yield f"{title}\n{_tables(rows, published.published_rows(dataset, network))}"
    if len(own) > 1:
        pooled = {
            name: [[*itertools.chain(*parts)] for parts in zip(*(rows[name] for rows in own), strict=True)]
            for name in own[0]
        }
        yield f"All test sets, {len(pooled[PRIOR][0])} images, each set under its first protocol\n{_tables(pooled, {})}"


def _rows(models: Models, protocol: str) -> Rows:
    rows: Rows = {}
    stages: Rows = {}
    for name, sheets in models.items():
        maps = {key: [sheet[protocol][key] for sheet in sheets] for key in sheets[0][protocol]}
        with_prior = {f"{name} {WITH_PRIOR}": maps.pop(WITH_PRIOR)} if WITH_PRIOR in maps else {}
        stages = stages if rows or FINAL in maps else maps
        rows |= {name: [*maps.values()][-1]} | with_prior
    return rows | stages


def _pairs(names: Sequence[str]) -> list[tuple[str, str]]:
    """Like is compared with like: a row with the prior meets the others that have it, and the prior itself."""
    with_prior = [name for name in names if name.endswith(WITH_PRIOR)]
    stages = [name for name in names if name.startswith("stage ")]
    plain = [name for name in names if name not in with_prior + stages]
    groups = [plain, stages[-1:] + stages[:-1][:1], [*with_prior, PRIOR]]
    return [(group[0], other) for group in groups for other in group[1:]]


def _tables(rows: Rows, quoted: Mapping[str, Scores]) -> str:
    means = {name: mean_scores([*itertools.chain(*seeds)]) for name, seeds in rows.items()}
    lines = [line for a, b in _pairs([*rows]) for line in difference_rows(a, b, _differences(rows[a], rows[b]))]
    return f"{format_table(plain_rows(means | {**quoted}))}\n\n{format_table(lines)}"


def _differences(first: list[list[Scores]], second: list[list[Scores]]) -> dict[str, Difference]:
    """Of the metrics that every picture has. A model that was not trained has one seed, which meets all the other's."""

    def values(seeds: list[list[Scores]], metric: str) -> np.ndarray:
        return np.array([[image.get(metric, np.nan) for image in seed] for seed in seeds])

    return {metric: paired_difference(values(first, metric) - values(second, metric)) for metric in HEADINGS}
