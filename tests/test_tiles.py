import json

import numpy as np
import pytest
from helpers import save, smooth_picture, sphere_directions
from PIL import Image
from scipy.spatial.transform import Rotation

import sal360_jax
from sal360_jax.data_pipeline.framing import Framing
from sal360_jax.inference.tiles import Segments, Tiles, tiles_of


@pytest.mark.parametrize("size", [(64, 128), (7, 13)])
def test_even_attention_is_shared_by_area(size):
    bands = np.array([1 - 0.5**0.5, 0.5**0.5, 0.5**0.5, 1 - 0.5**0.5]) / 2
    assert sal360_jax.tiles(np.ones(size), 5, 4).attention == pytest.approx(np.tile(bands[:, None] / 5, 5))


@pytest.mark.parametrize(("row", "column"), [(17, 40), (3, 0), (30, 70), (9, 20)])
def test_a_view_touches_the_tiles_that_hold_some_of_its_pixels(row, column):
    saliency = np.zeros((36, 72))
    saliency[row, column] = 1
    turn = Rotation.from_euler("YX", [5 * column - 177.5, 5 * row - 87.5], degrees=True)
    x, y, z = np.moveaxis(sphere_directions(720) @ turn.as_matrix(), -1, 0)
    seen = (np.abs(x) < np.tan(np.radians(50)) * z) & (np.abs(y) < z)
    expected = seen.reshape(6, 120, 12, 120).any(axis=(1, 3))
    assert sal360_jax.tiles(saliency, 12, 6).visibility.tolist() == expected.tolist()


def test_views_are_upright_in_the_world():
    saliency = np.zeros((36, 72))
    saliency[17:19, 35:37] = 1
    level, on_its_side = (tiles_of(saliency, (60, 60), Framing((1, 2), roll=roll)).visibility for roll in (0, 90))
    assert [each[:, 30].sum() * 3 for each in (level, on_its_side)] == pytest.approx([93, 103], abs=2.5)


def test_segments_weigh_maps_by_time():
    segments, left, right = Segments(1), *(Tiles(np.array([x]), np.array([x])) for x in ([1.0, 0], [0, 1.0]))
    segments.add(0, 0.25, left)
    segments.add(0.25, 2.25, right)
    segments.add(2.25, 2.5, left)
    found = [(start, end, each.attention[0, 0], each.visibility[0, 1]) for start, end, each in segments.finished()]
    assert found == [(0, 1, 0.25, 0.75), (1, 2, 0, 1), (2, 2.5, 0.5, 0.5)]


def test_a_picture_has_one_segment(sal360, tmp_path):
    picture = save(smooth_picture(0), tmp_path / "a.png")
    assert sal360("predict", picture, "--model=equator", "--tiles=6x3", "--out", tmp_path / "out")[0] == 0
    listing = json.loads((tmp_path / "out/a.tiles.json").read_text())
    (segment,) = listing.pop("segments")
    assert (listing, segment["start"], segment["end"]) == ({"columns": 6, "rows": 3}, 0, 0)
    expected = sal360_jax.tiles(np.asarray(Image.open(tmp_path / "out/a.png")), 6, 3)
    assert np.array([segment["attention"], segment["visibility"]]) == pytest.approx(np.array(expected), abs=2e-4)
    assert np.sum(segment["attention"]) == pytest.approx(1)
