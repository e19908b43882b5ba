"""`sal360 reproduce`, and the paired differences that it prints."""

import json
import re

import numpy as np
import pytest
import scipy.stats
import stand_ins
from helpers import MRGAN, ROOT, SAVED, TINY, TOY, config_spec, read_rows, write

from sal360_jax.evaluation import sheets
from sal360_jax.evaluation.statistics import paired_difference
from sal360_jax.inference.model_file import read_model


def test_one_seed_gives_the_paired_t_interval():
    a, b = np.random.default_rng(0).normal(size=(2, 28))
    test = scipy.stats.ttest_rel(a, b)
    assert paired_difference((a - b)[None]) == pytest.approx(((a - b).mean(), *test.confidence_interval(), test.pvalue))


@pytest.mark.parametrize("pictures, seeds", [(1.0, 0.0), (1.0, 0.3), (0.1, 1.0)])
def test_the_interval_holds_the_truth_whether_pictures_or_seeds_vary_most(pictures, seeds):
    random = np.random.default_rng(0)
    trials = (
        random.normal(0, pictures, 28) + random.normal(0, seeds, (3, 1)) + random.normal(0, 0.1, (3, 28))
        for _ in range(600)
    )
    assert 0.91 < np.mean([low < 0 < high for _, low, high, _ in map(paired_difference, trials)]) < 0.98


def test_equal_scores_and_single_pictures_have_defined_differences():
    assert paired_difference(np.zeros((2, 5))) == (0, 0, 0, 1)
    assert paired_difference(np.array([[1.0], [3.0]])) == pytest.approx((2, np.nan, np.nan, np.nan), nan_ok=True)


def cc_of(name, tables):
    """In the last table that has this row."""
    return float(re.findall(rf"^{name}  +\S+ +(\S+)", tables, re.M)[-1])


def evaluated(sal360, dataset, model, folder, *options):
    assert sal360("evaluate", dataset, "--model", model, "--json", folder / "own.json", *options)[0] == 0
    return json.loads((folder / "own.json").read_text())["mean"]["cc"]


def test_seeds_are_averaged_and_a_second_command_scores_only_what_is_new(sal360, scenes, tmp_path, monkeypatch):
    out, other = tmp_path / "out", stand_ins.saliency_in_vr(tmp_path / "val")
    data = [f"--config.data.labelled={scenes}/train", f"--config.data.test={scenes}/val,{other}", "--config.seed=5"]
    command = ["reproduce", f"--config={config_spec(TOY)}", "--out", out, *data]
    assert sal360(*command)[0] == 0
    scored, score_sheet = [], sheets.score_sheet
    monkeypatch.setattr(sheets, "score_sheet", lambda *given: scored.append(given) or score_sheet(*given))
    status, tables, _ = sal360(*command, "--seeds", 2)
    assert status == 0 and len(scored) == 2

    each = np.array(
        [
            [evaluated(sal360, test, out / run, tmp_path) for test in (scenes / "val", other)]
            for run in ("toy", "toy-seed6")
        ]
    )
    counts = [int(count) for count in re.findall(r"(\d+) images, protocol", tables)]
    assert f"All test sets, {sum(counts)} images" in tables and np.ptp(each[:, 0]) > 0.01
    assert cc_of("Toy", tables) == pytest.approx(np.average(each.mean(axis=0), weights=counts), abs=6e-4)
    gain = cc_of("Toy", tables) - cc_of("equator prior", tables)
    assert cc_of("Toy − equator prior", tables) == pytest.approx(gain, abs=2e-3)

    assert sal360(*command, "--config.steps=9")[0] == 0 and len(scored) == 4
    edited = write(next(out.glob("toy/scores-val-*.json")), "{}")
    status, _, error = sal360(*command, "--config.steps=9")
    assert status == 1 and "was changed" in error and edited.read_text() == "{}"


def test_an_unknown_ablation_is_refused_before_any_run(sal360, scenes, tmp_path):
    data = [f"--config.data.labelled={scenes}/train", f"--config.data.test={scenes}/val"]
    status, _, error = sal360("reproduce", "--config=vfnet:quick", "--ablations=ac,AD", "--out", tmp_path / "o", *data)
    assert status == 1 and "no variant 'AD'" in error and not (tmp_path / "o").exists()


def test_mrgan360_is_scored_without_a_prior_and_with_its_own(sal360, scenes, tmp_path):
    settings = {"init_from": SAVED[MRGAN], "steps": 1, "batch_size": 4, "discriminator_width": 2}
    settings |= {"test_views": 6, "validation_views": 6, "model.equator_bias": 35}
    settings |= {"data.labelled": scenes / "train", "data.test": scenes / "val"}
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    status, tables, _ = sal360("reproduce", "--config=mrgan360:quick", "--ablations=", "--out", tmp_path, *flags)
    assert status == 0 and "no_discriminator" not in tables and "Published" not in tables
    assert read_model(SAVED[MRGAN]).architecture.equator_bias == 0
    for row, model in [("MRGAN360 with prior", tmp_path / "mrgan360"), ("start", SAVED[MRGAN])]:
        wanted = evaluated(sal360, scenes / "val", model, tmp_path, "--views", 6)
        assert cc_of(row, tables) == pytest.approx(wanted, abs=6e-4)
    assert cc_of("MRGAN360", tables) == cc_of("stage 2", tables) != cc_of("MRGAN360 with prior", tables)
    assert re.findall(r"^(.+ − .+?)  ", tables, re.M) == [
        "MRGAN360 − start",
        "MRGAN360 − equator prior",
        "stage 2 − stage 1",
        "MRGAN360 with prior − start with prior",
        "MRGAN360 with prior − equator prior",
    ]


def test_one_command_prints_a_papers_tables(sal360, tmp_path):
    panoramas = stand_ins.salient360_2017(tmp_path / "2017")
    settings = TINY[MRGAN] | {"steps": 4, "batch_size": 4, "data.pretrain": stand_ins.salicon(tmp_path / "salicon")}
    settings |= {"data.labelled": panoramas, "data.test": f"{panoramas},{stand_ins.saliency_in_vr(tmp_path / 'vr')}"}
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    assert sal360("reproduce", f"--config={ROOT}/configs/mrgan360.py:quick", "--out", tmp_path / "out", *flags)[0] == 0
    tables = (tmp_path / "out" / "tables.txt").read_text("utf-8")
    assert re.findall(r"protocol (\S+)", tables) == ["salient360-2018", "salient360-2017"] * 2
    assert all(
        len(re.findall(rf"^{row} +\d", tables, re.M)) == 5 for row in ("MRGAN360", "no_discriminator", "stage 1")
    )
    assert "discriminator" not in read_rows(tmp_path / "out" / "no_discriminator")[-1]
    assert 0 <= read_rows(tmp_path / "out" / "mrgan360")[-1]["accuracy"] <= 1
