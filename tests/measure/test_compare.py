import math

import pytest
import torch

from coda_mini.measure import compare
from coda_mini.measure.compare import Disagreement, relative_error, tolerance_for


@pytest.mark.parametrize("seed", range(5))
def test_it_is_the_relative_l2_error_whatever_the_chunks(seed, monkeypatch):
    monkeypatch.setattr(compare, "CHUNK", 7 + seed)
    got, want = torch.randn(2, 9, 13, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    assert relative_error(got.T, want.T) == pytest.approx(((got - want).norm() / want.norm()).item())


def test_a_small_wrong_output_is_not_hidden_by_a_large_right_one():
    large, small = torch.full((1000,), 1e6), torch.ones(2)
    assert relative_error((large, 1.5 * small), [large, small]) == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("got", "want", "error"),
    [
        ([math.nan, 1], [1, 1], math.inf),
        ([math.nan, 1], [math.nan, 1], math.inf),
        ([math.inf, 1], [1, 1], math.inf),
        ([1, 1], [-math.inf, 1], math.inf),
        ([-math.inf, 3], [-math.inf, 2], 0.5),
        ([0, 0], [0, 0], 0),
        ([1e-9, 0], [0, 0], math.inf),
        ([0, 0], [1e-9, 0], 1),
        ([], [], 0),
    ],
)
def test_special_values(got, want, error):
    assert relative_error(torch.tensor(got), torch.tensor(want)) == error


def test_shapes_are_not_broadcast():
    with pytest.raises(Disagreement, match=r"\[\[3, 1\]\], where \[\[3\]\]"):
        relative_error(torch.ones(3, 1), torch.ones(3))


def test_the_coarsest_dtype_sets_the_tolerance():
    assert tolerance_for([torch.ones(1), torch.ones(1).bfloat16()]) == compare.TOLERANCES[torch.bfloat16]
    assert tolerance_for([torch.arange(3)]) == 0
