import math

import pytest
import torch

from coda_mini.course.figures import drawing
from coda_mini.course.figures.drawing import Box


def test_cells_are_indexed_like_the_matrix_and_stop_at_its_edge():
    _, axes = drawing.board(9, 4)
    grid = drawing.matrix(axes, 1, 1, (3, 10), cell=0.5, tile=(2, 4))
    assert grid.cells() == Box(1, 1, 5, 1.5)
    assert grid.cells(-1, slice(8, 12)) == Box(5, 2, 1, 0.5)


def test_a_matrix_shows_its_values_in_reading_order():
    _, axes = drawing.board(9, 4)
    drawing.matrix(axes, 0, 0, torch.tensor([[1, -2.5], [1 / 3, -math.inf]]), title="x")
    assert [text.get_text() for text in axes.texts] == ["1", "−2.5", "0.333", "−∞", "x"]


@pytest.mark.parametrize("values", [torch.ones(2, 2, 2), []])
def test_a_matrix_needs_one_or_two_axes(values):
    with pytest.raises(ValueError, match="one or two axes"):
        drawing.matrix(drawing.board(9, 4)[1], 0, 0, values)


@pytest.mark.parametrize(("value", "text"), [(-0.0, "0"), (1234.4, "1234"), (math.nan, "nan"), (2e9, "2e+09")])
def test_number(value, text):
    assert drawing.number(value) == text
