"""The Python API's arguments, in the forms that people give them."""

import numpy as np
import pandas as pd
import pytest
from helpers import MRGAN, SAVED, smooth_picture

import sal360_jax
from sal360_jax import InputError, c2e, e2c, load, score
from sal360_jax.geometry.density import sphere_density

POINTS = np.random.default_rng(0).uniform((-170, -40), (170, 40), (50, 2))
TRUTH = sphere_density(POINTS / (360, -180) + 0.5, (64, 128), 8)
PIXELS = np.asarray(smooth_picture(0))


@pytest.mark.parametrize("size", [64, 64.0, (64.0, 32.0), [64, 32], np.array([64, 32]), "64x32", np.int64(64)])
def test_forms_of_a_size(size):
    assert load("equator").predict(PIXELS, size=size).shape == (32, 64)


@pytest.mark.parametrize("size", [(32, 64), (64.5, 32), (64, 32, 3), 0, None, True, "big", (10**6, 10**6), np.nan])
def test_a_bad_size_is_refused_before_any_work(size):
    with pytest.raises(InputError):
        load("equator").predict_many([], size=size)


@pytest.mark.parametrize("kind", ["array", "PIL"])
def test_predict_many_copies_a_buffer_that_is_filled_again(kind):
    model, frames = load(SAVED[MRGAN], views=6.0), [smooth_picture(seed, (1024, 512)) for seed in range(6)]

    def reader():
        buffer = np.array(frames[0]) if kind == "array" else frames[0].copy()
        for frame in frames:
            buffer.__setitem__(..., frame) if kind == "array" else buffer.paste(frame)
            yield buffer

    np.testing.assert_allclose([*model.predict_many(reader())], [model.predict(frame) for frame in frames], atol=1e-5)


def test_forms_of_fixations():
    expected = score(TRUTH**2, TRUTH, POINTS)
    table = pd.DataFrame({"latency": 1.0, "Latitude": POINTS[:, 1], "Longitude": POINTS[:, 0]})
    flagged = pd.concat([table.assign(valid=True), table.assign(valid=False, Latitude=0.0)])
    for form in (POINTS.tolist(), table, flagged, pd.DataFrame(POINTS), np.vstack([POINTS, [np.nan, np.nan]])):
        assert score(TRUTH**2, TRUTH, form) == expected


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: score(TRUTH, TRUTH, np.c_[POINTS, POINTS[:, 0]]), r"not \[50, 3\]"),
        (lambda: score(TRUTH, TRUTH, POINTS.T), r"not \[2, 50\]"),
        (lambda: score(TRUTH, TRUTH, np.radians(POINTS)), "radians"),
        (lambda: score(TRUTH, TRUTH, TRUTH), "blurred"),
        (lambda: score(TRUTH, TRUTH, (255 * TRUTH).astype(np.uint8)), "blurred"),
        (lambda: score(TRUTH, TRUTH, (TRUTH == 1).T), "proportions"),
        (lambda: score(TRUTH, TRUTH, pd.DataFrame(POINTS, columns=["x", "y"])), "lon and lat"),
        (lambda: score(TRUTH.T, TRUTH), "transpose"),
        (lambda: score(TRUTH.T, TRUTH.T), "transpose"),
        (lambda: score(TRUTH[16:48], TRUTH), "poles"),
        (lambda: e2c(PIXELS.transpose(2, 0, 1), 8), "channels last"),
        (lambda: e2c(PIXELS.transpose(1, 0, 2), 8), "channels last"),
        (lambda: e2c(PIXELS, 8.5), "face_size"),
        (lambda: c2e(np.zeros((6, 3, 8, 8)), 16), "channels last"),
        (lambda: load("equator").predict_many(PIXELS), "for one, use predict"),
        (lambda: load("equator", precision="half"), "precision"),
        (lambda: load(SAVED[MRGAN], stages=2.5), "stages"),
        (lambda: load(None), "name or path"),
        (lambda: load("equator").pure()[0]({}, np.full((1, 64, 128, 3), 200.0)), "run from 200"),
    ],
)
def test_what_would_give_a_wrong_answer_is_refused(call, message):
    with pytest.raises(sal360_jax.InputError, match=message):
        call()
