"""From many logs to a dataset, and from that to the table of a paper."""

import csv
import json
import re
import shlex
import shutil
import subprocess

import made_up_logs as made
import numpy as np
import pandas as pd
import pytest
import scipy.stats
from helpers import ROOT, TOY, config_spec, read_rows, save, smooth_picture, write
from PIL import Image, ImageChops, ImageOps

from sal360_jax.data_pipeline.errors import remark
from sal360_jax.data_pipeline.folds import make_folds
from sal360_jax.data_pipeline.layouts import open_dataset
from sal360_jax.evaluation.statistics import Difference, holm, paired_difference

LOG = made.WITH_GAZE["Vive, through SRanipal"]
ODD_NAMES = ["=1+1 & 50%_{a}", "\\input{x} $#~^ <b>"]


@pytest.fixture
def stimuli(tmp_path):
    for seed, name in enumerate(["Old_Hall", "park"]):
        save(smooth_picture(seed), tmp_path / "stimuli" / f"{name}.jpg")
    return tmp_path / "stimuli"


def observers(study):
    return {path.stem: sorted({*pd.read_csv(path, dtype=str).observer}) for path in study.glob("fixations/*.csv")}


@pytest.mark.parametrize("pattern", ["{observer}_{stimulus}", "{observer}/trial*-{stimulus}"])
def test_file_names_make_a_dataset(sal360, stimuli, tmp_path, pattern):
    for observer, stimulus in [("007", "old_hall"), ("P2", "OLD_HALL.jpg"), ("P2", "park")]:
        write(tmp_path / "logs" / f"{pattern.format(observer=observer, stimulus=stimulus).replace('*', '3')}.csv", LOG)
    command = ["fixations", "--names", pattern, "--stimuli", stimuli, "--out", tmp_path / "study"]
    assert "a dataset of 2 pictures and 2 observers" in sal360(*command, tmp_path / "logs")[1]
    assert observers(tmp_path / "study") == {"Old_Hall": ["007", "P2"], "park": ["P2"]}
    assert "(all, 2 images)" in sal360("evaluate", tmp_path / "study", "--model=equator")[1]
    assert "Wrote 2 maps" in sal360("density", tmp_path / "study/fixations", "--out", tmp_path / "maps")[1]

    status, _, errors = sal360(*command, min(tmp_path.glob("logs/**/*.csv")))
    assert status == 1 and "would lose the gaze of P2" in errors
    assert observers(tmp_path / "study")["Old_Hall"] == ["007", "P2"]


def test_columns_make_a_dataset(sal360, stimuli, tmp_path):
    shown = np.select([made.TIME < 1.05, made.TIME < 1.6], ["park.jpg", "cross"], "C:\\pictures\\old_hall.png")
    table = {"t": made.TIME, **made.columns("", made.GAZE), "Scene": shown, "Participant": ["=cmd()"] * len(shown)}
    options = ["--time=t:s", "--gaze=x,y,z", "--gaze-frame=world", "--stimulus-column=scene", "--stimuli", stimuli]
    remark.cache_clear()
    status, _, errors = sal360(
        "fixations", write(tmp_path / "a.csv", made.text(table)), *options, "--out", tmp_path / "s"
    )
    assert status == 0 and "Left out the rows of 'cross'" in errors
    assert observers(tmp_path / "s") == {"Old_Hall": ["'=cmd()"], "park": ["'=cmd()"]}
    for name, targets in [("park", made.TARGETS[:2]), ("Old_Hall", made.TARGETS[3:])]:
        np.testing.assert_allclose(
            pd.read_csv(tmp_path / f"s/fixations/{name}.csv")[["lon", "lat"]], targets, atol=0.02
        )


def test_observers_are_told_by_their_folders_and_pictures_by_their_onsets(sal360, stimuli, tmp_path):
    onsets = np.full(len(made.TIME), "", object)
    onsets[[0, 54, 162, 216]] = "cross", "park", "cross", "old_hall"
    for observer in ("P1", "P2"):
        write(
            tmp_path / observer / "gaze.csv", made.text({"t": made.TIME, **made.columns("", made.GAZE), "on": onsets})
        )
    options = ["--time=t:s", "--gaze=x,y,z", "--gaze-frame=world", "--stimulus-column=on", "--stimuli", stimuli]
    assert sal360("fixations", tmp_path / "P1", *options, "--out", tmp_path / "s")[0] == 0
    assert pd.read_csv(tmp_path / "s/fixations/park.csv").lon.tolist() == pytest.approx([35, 80], abs=0.02)
    assert "would lose the gaze of P1" in sal360("fixations", tmp_path / "P2", *options, "--out", tmp_path / "s")[2]


def test_one_bad_log_does_not_stop_the_others(sal360, stimuli, tmp_path):
    for name, log in [("P1_park", LOG), ("P2_park", "nothing"), ("P3_prak", LOG), ("notes", LOG)]:
        write(tmp_path / "logs" / f"{name}.csv", log)
    options = ["--names={observer}_{stimulus}", "--stimuli", stimuli, "--out", tmp_path / "study"]
    status, output, errors = sal360("fixations", tmp_path / "logs", *options)
    assert status == 1 and "Read 1 of 4 logs" in output and observers(tmp_path / "study") == {"park": ["P1"]}
    assert all(cause in errors for cause in ("no log of a known kind", "did you mean park?", "does not fit --names"))


def rejections(models, pictures, advantage=0.0):
    """The share of simulated studies that find any difference. Pictures differ far more than models do."""
    random, found = np.random.default_rng(0), []
    for _ in range(1000):
        scores = random.beta(5, 2, pictures) + random.laplace(0, 0.03, (models, pictures))
        scores[0] += advantage
        tests = [paired_difference((scores[a] - scores[b])[None]) for a in range(models) for b in range(a)]
        found.append(min(test.p for test in holm(tests)) < 0.05)
    return np.mean(found)


def test_equally_good_models_differ_in_one_study_of_twenty():
    assert 0.035 < rejections(2, 21) < 0.065
    assert 0.025 < rejections(3, 10) < 0.065
    assert rejections(2, 21, advantage=0.05) > 0.9


def test_holms_correction():
    """The smallest times 5, the next times 4 and so on, and none below a smaller one's."""
    corrected = holm([Difference(0, 0, 0, p) for p in (0.01, 0.04, 0.03, 0.005, 0.6)])
    assert [test.p for test in corrected] == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.6])


@pytest.fixture(scope="module")
def compared(scenes, tmp_path_factory):
    """Two folders of maps with awkward names, and the prior."""
    from sal360_jax.cli.main import main

    root, data = tmp_path_factory.mktemp("compared"), scenes / "train"
    for name, sigma in zip(ODD_NAMES, (6, 20), strict=True):
        main(["density", f"{data}/fixations", f"--out={root / name}", f"--sigma={sigma}", "--size=128x64"])
    files = [
        f"--{kind}={root}/table.{ending}"
        for kind, ending in [("json",) * 2, ("csv",) * 2, ("latex", "tex"), ("report", "html")]
    ]
    assert (
        main(
            ["evaluate", str(data), *(f"--predictions={root / name}" for name in ODD_NAMES), "--model=equator", *files]
        )
        == 0
    )
    return root


def test_several_models_score_as_each_does_alone(sal360, scenes, compared, tmp_path):
    together = json.loads((compared / "table.json").read_text())
    assert [*together["models"]] == [*ODD_NAMES, "equator"] and together["mean"] == together["models"][ODD_NAMES[0]][
        "mean"
    ]
    sal360("evaluate", scenes / "train", "--predictions", compared / ODD_NAMES[1], "--json", tmp_path / "alone.json")
    alone = json.loads((tmp_path / "alone.json").read_text())
    assert all(together["models"][ODD_NAMES[1]][key] == alone[key] for key in ("mean", "interval", "images"))
    assert alone["pairs"] == []


def test_pairs_are_scipys_paired_tests_corrected_for_their_number(compared):
    record = json.loads((compared / "table.json").read_text())
    scores = {name: [image["cc"] for image in model["images"].values()] for name, model in record["models"].items()}
    pairs = [pair for pair in record["pairs"] if pair["metric"] == "cc"]
    tests = [scipy.stats.ttest_rel(scores[pair["a"]], scores[pair["b"]]) for pair in pairs]
    for pair, test in zip(pairs, tests, strict=True):
        assert pair["interval"] == pytest.approx([*test.confidence_interval()])
        assert pair["difference"] == pytest.approx(np.mean(scores[pair["a"]]) - np.mean(scores[pair["b"]]))
    assert min(pair["p"] for pair in pairs) == pytest.approx(3 * min(test.pvalue for test in tests))


def test_names_stay_text_in_the_spreadsheet_and_the_page(compared):
    rows = [*csv.DictReader((compared / "table.csv").read_text("utf-8").splitlines())]
    assert [(row["model"], row["minus"]) for row in rows[::3]] == [
        (f"'{ODD_NAMES[0]}", ""),
        (f"'{ODD_NAMES[0]}", ODD_NAMES[1]),
    ]
    assert float(rows[0]["cc"]) == json.loads((compared / "table.json").read_text())["mean"]["cc"]
    page = (compared / "table.html").read_text("utf-8")
    assert ODD_NAMES[1] not in page and "^ &lt;b&gt;" in page and page.count("data:image") == 5 * (2 + 3)


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex and pdftotext")
def test_the_latex_compiles_and_fits_the_page(compared):
    write(compared / "paper.tex", r"\documentclass{article}\begin{document}\input{table}\end{document}")
    log = subprocess.check_output(["pdflatex", "-halt-on-error", "paper"], cwd=compared, text=True, errors="replace")
    printed = subprocess.check_output(["pdftotext", "paper.pdf", "-"], cwd=compared, text=True)
    assert "Overfull" not in log and "=1+1 & 50%" in printed and "\\input{x} $#" in printed


def test_latex_signs_in_names_are_escaped(compared):
    table = (compared / "table.tex").read_text("utf-8")
    assert r"=1+1 \& 50\%\_\{a\}" in table and r"\textbackslash{}input\{x\} \$\#" in table and r"\input" not in table


def ceiling(sal360, folder, places):
    """Each of eight observers looks 50 times at a place of `places`."""
    random = np.random.default_rng(0)
    rows = [(who, *random.normal((places[who % len(places)], 0), 2)) for who in range(8) for _ in range(50)]
    save(smooth_picture(0), folder / "images/a.jpg")
    write(
        folder / "fixations/a.csv",
        made.text(dict(zip(["Subject", "lon", "lat"], zip(*rows, strict=True), strict=True))),
    )
    assert sal360("evaluate", folder, "--model=equator", "--ceiling", "--json", folder / "scores.json")[0] == 0
    return json.loads((folder / "scores.json").read_text())["ceiling"]


def test_the_ceiling_is_high_only_if_observers_agree(sal360, tmp_path):
    alike, apart = ceiling(sal360, tmp_path / "a", [40]), ceiling(sal360, tmp_path / "b", range(-160, 160, 40))
    assert alike["cc"] > 0.95 and alike["information_gain"] > 4
    assert abs(apart["cc"]) < 0.05 and apart["information_gain"] < 0


def test_the_ceiling_needs_observers(sal360, scenes):
    assert "two or more observers" in sal360("evaluate", scenes / "val", "--model=equator", "--ceiling")[2]


def test_a_scenes_copies_share_a_fold(scenes, tmp_path):
    root = shutil.copytree(scenes / "train", tmp_path / "data")
    picture = Image.open(root / "images/train_000.jpg")
    copies = {
        "turned": ImageChops.offset(picture, 123, 0),
        "mirrored": ImageOps.mirror(picture),
        "small": picture.reduce(2),
    }
    for name, copy in copies.items():
        save(copy, root / f"images/{name}.jpg", quality=50)
        shutil.copy(root / "fixations/train_000.csv", root / f"fixations/{name}.csv")
    folds = [{sample.name for sample in fold.samples} for fold in make_folds(open_dataset(root), 3)]
    assert folds[0] == {"train_000", *copies} and [*map(len, folds)] == [4, 2, 2] and len(set.union(*folds)) == 8


def test_cross_validation_scores_each_picture_with_the_run_that_left_it_out(sal360, scenes, trained, tmp_path):
    out, start = tmp_path / "out", trained(TOY)
    settings = {"data.labelled": scenes / "val", "init_from": start, "steps": 3, "batch_size": 2, "log_every": 1}
    command = ["cross-validate", f"--config={config_spec(TOY)}", "--folds=2", "--out", out]
    command += [f"--config.{key}={value}" for key, value in settings.items()]
    assert sal360(*command)[0] == 0
    record = json.loads((out / "scores.json").read_text())
    assert [*record["models"]] == ["cross-validated", "start", "equator prior"]
    assert sorted(name for fold in record["folds"] for name in fold) == ["val_000", "val_001", "val_002"]
    for number, fold in enumerate(record["folds"], 1):
        sal360("evaluate", scenes / "val", "--model", out / f"fold-{number}", "--json", tmp_path / "own.json")
        own = json.loads((tmp_path / "own.json").read_text())
        assert set(own["images"]) - set(own["trained_on"]) == set(fold)
        assert all(record["images"][name] == pytest.approx(own["images"][name], abs=1e-4) for name in fold)

    first = read_rows(out / "fold-1")
    shutil.rmtree(out / "fold-2")
    assert sal360(*command)[0] == 0 and read_rows(out / "fold-1") == first
    assert json.loads((out / "scores.json").read_text()) == record
    assert "too few for 4 folds" in sal360(*command, "--folds=4")[2]
    assert sal360(*command, "--folds=3")[0] == 1


@pytest.mark.slow
def test_the_manuals_study(sal360, dinov2, imagenet, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/studies.md").read_text("utf-8")
    blocks = re.findall(r"```sh\n(.*?)```", page, re.S)
    commands = [shlex.split(line, comments=True) for block in blocks for line in block.replace("\\\n", "").splitlines()]
    assert {command[1] for command in commands} == {"scenes", "fixations", "evaluate", "cross-validate"}
    for command in commands:
        status, _, errors = sal360(*command[1:])
        assert status == 0 and "probably wrong" not in errors, errors
    record = json.loads((tmp_path / "folds/scores.json").read_text())
    assert record["ceiling"]["cc"] > record["mean"]["cc"] > record["equator"]["mean"]["cc"]
