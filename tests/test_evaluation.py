import json
import re
import shutil

import numpy as np
import pytest
import scipy.stats
import stand_ins
from helpers import DATA, SHARED, degrees_between, direction, needs_shared, save, sphere_directions, write

import sal360_jax
from sal360_jax.data_pipeline.maps import read_map
from sal360_jax.evaluation import metrics
from sal360_jax.evaluation.evaluator import bootstrap_intervals
from sal360_jax.evaluation.protocols import PROTOCOLS
from sal360_jax.inference.map_files import encode_map

VECTORS = DATA / "metric_vectors"
RANDOM = np.random.default_rng(0)
TRUTH, GUESS = RANDOM.uniform(0.02, 1, (2, 32, 64)) ** 3
FIXATIONS = RANDOM.uniform(-1, 1, (50, 2)) * (180, 80)


@pytest.fixture
def evaluate(sal360, tmp_path):
    def run(*arguments):
        status, _, errors = sal360("evaluate", *arguments, "--json", tmp_path / "scores.json")
        assert status == 0, errors
        return json.loads((tmp_path / "scores.json").read_text())

    return run


@pytest.mark.parametrize("vectors", [VECTORS, pytest.param(SHARED / "metric_vectors", marks=needs_shared)])
@pytest.mark.parametrize("protocol", ["salient360-2017", "salient360-2018", "salient360-toolbox", "mit"])
def test_the_official_tools_values(evaluate, vectors, protocol):
    result = evaluate(vectors / "truth", "--predictions", vectors / "predictions", "--protocol", protocol)
    for name, expected in json.loads((vectors / "expected.json").read_text())[protocol].items():
        del result["images"][name]["information_gain"]
        assert result["images"][name] == pytest.approx(expected, abs=1e-7)


def test_sphere_weights_every_metric_by_area():
    area = np.broadcast_to(np.cos(np.radians(90 - (np.arange(32) + 0.5) * 180 / 32))[:, None], (32, 64)).ravel()
    g, p = TRUTH.ravel(), GUESS.ravel()
    fixated = np.unique(
        ((90 - FIXATIONS[:, 1]) / 180 * 32).astype(int) * 64 + ((FIXATIONS[:, 0] + 180) / 360 * 64).astype(int)
    )
    covariance, others = np.cov(g, p, aweights=area, bias=True), np.delete(np.arange(p.size), fixated)
    false_rates = [area[others][p[others] >= t].sum() / area[others].sum() for t in np.sort(p[fixated])[::-1]]
    prior = np.exp(-np.degrees(np.arccos(area)) / 20)
    expected = {
        "kld": scipy.stats.entropy(g * area, p * area),
        "cc": covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1]),
        "sim": np.min([(x - x.min()) / (x - x.min()).sum() for x in (g * area, p * area)], axis=0).sum(),
        "nss": (p[fixated].mean() - np.average(p, weights=area)) / np.sqrt(covariance[1, 1]),
        "auc_judd": np.trapezoid([*np.linspace(0, 1, len(fixated) + 1), 1], [0, *false_rates, 1]),
        "information_gain": np.log2(p / (p @ area) / (prior / (prior @ area)))[fixated].mean(),
    }
    assert sal360_jax.score(GUESS, TRUTH, FIXATIONS) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("value", [0, 0.3])
def test_constant_maps_have_defined_scores(protocol, value):
    scores = sal360_jax.score(np.full((10, 20), value), TRUTH, FIXATIONS, protocol)
    assert np.isfinite(list(scores.values())).all()
    assert scores["auc_judd"] == pytest.approx(0.5)
    assert protocol == "salient360-2018" or scores["cc"] == scores["nss"] == 0


def test_ties_score_as_if_broken_at_random():
    levels = RANDOM.integers(0, 4, (64, 128)).astype(float)
    fixated = np.nonzero(RANDOM.uniform(size=levels.shape) < 0.05 * levels + 0.02)
    jittered = [metrics.auc_judd(levels + RANDOM.uniform(0, 0.1, levels.shape), fixated) for _ in range(20)]
    assert metrics.auc_judd(levels, fixated) == pytest.approx(np.mean(jittered), abs=0.003)


def test_a_fixation_map_scores_like_its_coordinates():
    marks = np.zeros((32, 64), bool)
    marks[15, 48] = True
    assert sal360_jax.score(GUESS, TRUTH, marks) == sal360_jax.score(GUESS, TRUTH, [[91, 1]])


def test_intervals_agree_with_scipy():
    values = RANDOM.gamma(2, size=25)
    expected = scipy.stats.bootstrap([values], np.mean, n_resamples=2000, method="percentile", rng=0)
    assert bootstrap_intervals([{"cc": value} for value in values])["cc"] == pytest.approx(expected.confidence_interval)


def test_fixations_are_never_made_up(evaluate, tmp_path):
    root = shutil.copytree(VECTORS / "truth", tmp_path / "truth", ignore=shutil.ignore_patterns("fixations"))
    assert set(evaluate(root, "--model", "equator")["mean"]) == {"kld", "cc", "sim"}


def test_the_equator_model_is_the_row_beside_every_result(evaluate):
    result = evaluate(VECTORS / "truth", "--model", "equator")
    assert result["mean"] == pytest.approx(result["equator"]["mean"], abs=1e-6)
    assert result["mean"]["information_gain"] == pytest.approx(0, abs=1e-6)


@needs_shared
def test_the_equator_prior_on_real_gaze(evaluate):
    mean = evaluate(SHARED / "vr_scenes", "--model", "equator")["mean"]
    assert (mean["cc"], mean["kld"]) == pytest.approx((0.459, 0.678), abs=0.005)


@pytest.mark.parametrize("ending", ["png", "npy", "bin"])
def test_predictions_of_any_format_and_size(evaluate, tmp_path, ending):
    for path in (VECTORS / "truth" / "maps").iterdir():
        doubled = np.kron(np.load(path), np.ones((2, 2), "f"))
        write(tmp_path / "maps" / f"{path.stem.upper()}.{ending}", encode_map(doubled / doubled.max(), ending))
    assert evaluate(VECTORS / "truth", "--predictions", tmp_path / "maps")["mean"]["cc"] > 0.98


@pytest.mark.parametrize("given", ["", "images", "images/test"])
def test_predictions_are_found_whichever_folder_was_predicted(sal360, evaluate, scenes, tmp_path, given):
    for split, part in [("train", "train"), ("test", "val")]:
        for kind in ("images", "fixations"):
            shutil.copytree(scenes / part / kind, tmp_path / "data" / kind / split)
    assert sal360("predict", tmp_path / "data" / given, "--model=equator", "--out", tmp_path / "out")[0] == 0
    result = evaluate(tmp_path / "data", "--predictions", tmp_path / "out")
    assert len(result["images"]) == 3 and result["mean"]["cc"] == pytest.approx(
        result["equator"]["mean"]["cc"], abs=1e-3
    )


@pytest.mark.parametrize(
    "shape, status, message", [((64, 32), 1, "transpose"), ((16, 64), 1, "poles"), ((32, 32), 0, "stretched")]
)
def test_predictions_of_other_proportions(sal360, tmp_path, shape, status, message):
    for name in ("forest", "garage", "harbour"):
        np.save(tmp_path / name, np.ones(shape))
    outcome = sal360("evaluate", VECTORS / "truth", "--predictions", tmp_path)
    assert outcome[0] == status and outcome[2].count(message) == 1


def test_a_missing_prediction_is_an_error(sal360, tmp_path):
    shutil.copy(VECTORS / "predictions" / "forest.npy", tmp_path)
    status, output, errors = sal360("evaluate", VECTORS / "truth", "--predictions", tmp_path)
    assert (status, output) == (1, "")
    assert "no prediction for garage, harbour" in errors


def test_the_report_is_self_contained_sorted_and_escaped(sal360, tmp_path):
    root = shutil.copytree(VECTORS, tmp_path / "vectors")
    for path in list(root.rglob("garage.*")):
        path.rename(path.with_stem("<b>&garage"))
    assert (
        sal360("evaluate", root / "truth", "--predictions", root / "predictions", "--report", tmp_path / "r.html")[0]
        == 0
    )
    page = (tmp_path / "r.html").read_text("utf-8")
    assert re.findall("<h3>(.*)</h3>", page) == ["harbour", "&lt;b&gt;&amp;garage", "forest"]
    assert re.findall('(?:src|href)="(.{10})', page) == ["data:image"] * 9
    assert "published" not in page


def test_the_papers_datasets_show_published_rows(sal360, tmp_path):
    _, output, _ = sal360("evaluate", stand_ins.salient360_2017(tmp_path), "--model", "equator")
    assert "(test, 2 images), protocol salient360-2018" in output
    assert re.search(r"VFNet \(published\) +0.361 +0.651", output)


def test_flat_photographs_are_not_scored_as_spheres(sal360, evaluate, scenes):
    assert evaluate(scenes / "flat", "--model", "equator")["protocol"] == "mit"
    assert "flat pictures" in sal360("evaluate", scenes / "flat", "--model", "equator", "--protocol", "sphere")[2]


def test_density_command(sal360, tmp_path):
    write(tmp_path / "in" / "degrees.csv", "lon,lat\n-90,45\n")
    write(tmp_path / "in" / "pixels.csv", "x,y\n100,50\n")
    status, _, errors = sal360("density", tmp_path / "in", "--out", tmp_path / "out", "--sigma", 5)
    assert status == 1 and "pixels.csv: its coordinates are pixels" in errors
    assert (
        sal360("density", tmp_path / "in", "--out", tmp_path / "out", "--sigma", 5, "--image-size", "400x200")[0] == 0
    )
    exact = np.exp(-0.5 * (degrees_between(sphere_directions(512), direction(*np.radians([-90, 45]))) / 5) ** 2)
    for name in ("degrees", "pixels"):
        np.testing.assert_allclose(read_map(tmp_path / "out" / f"{name}.png") / 65535, exact, atol=0.003)


def test_density_spares_a_map_that_it_did_not_write(sal360, tmp_path):
    original = save(np.ones((2, 4), np.uint8), tmp_path / "a.png").read_bytes()
    assert sal360("density", write(tmp_path / "a.csv", "lon,lat\n0,0\n"), "--out", tmp_path)[0] == 1
    assert (tmp_path / "a.png").read_bytes() == original


def test_density_makes_a_map_for_each_stimulus_from_all_observers(sal360, tmp_path):
    write(tmp_path / "in/ann.csv", "Image,lon,lat\nC:\\pics\\hall.jpg,10,0\n../../park.png,50,20\n")
    write(tmp_path / "in/bob.csv", "lon,lat,file\n-40,0,Hall.JPG\n")
    write(tmp_path / "one/hall.csv", "lon,lat\n10,0\n-40,0\n")
    write(tmp_path / "one/park.csv", "lon,lat\n50,20\n")
    for name in ("in", "one"):
        assert "Wrote 2 maps" in sal360("density", tmp_path / name, "--out", tmp_path / f"{name}-maps")[1]
    for name in ("hall.png", "park.png"):
        np.testing.assert_array_equal(read_map(tmp_path / "in-maps" / name), read_map(tmp_path / "one-maps" / name))
