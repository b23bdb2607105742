import math

import pytest
import torch

from coda_mini.measure import compare
from coda_mini.measure.compare import RACE_TOLERANCES, TOLERANCES, Comparison, agree, race_tolerance, tolerance_for


@pytest.mark.parametrize("chunk", [1, 5, 13, 30, 1000])
@pytest.mark.parametrize("shape", [(), (17,), (9, 13), (2, 5, 13)])
def test_the_errors_do_not_depend_on_the_chunks(shape, chunk, monkeypatch):
    monkeypatch.setattr(compare, "CHUNK", chunk)
    got, want = torch.randn(2, *shape, dtype=torch.float64)
    usual = want.square().mean()
    if len(shape) > 1:
        by_column = want.square().flatten(0, -2).mean(0)
        usual = usual.maximum(want.square().mean(-1, keepdim=True)).maximum(by_column)
    errors = (got - want).abs() / (want.abs() + usual.sqrt())
    comparison = Comparison(got, want)
    assert comparison.measured == pytest.approx((((got - want).norm() / want.norm()).item(), errors.max().item()))
    torch.testing.assert_close(comparison.errors, errors)


@pytest.mark.parametrize(
    ("got", "want", "error"),
    [
        ([math.nan, 1], [1, 1], math.inf),
        ([math.nan, 1], [math.nan, 1], 0),
        ([math.inf, 1], [1, 1], math.inf),
        ([1, 1], [-math.inf, 1], math.inf),
        ([1], [-math.inf], math.inf),
        ([-math.inf, 3], [-math.inf, 2], 0.5),
        ([0, 0], [0, 0], 0),
        ([1e-9, 0], [0, 0], math.inf),
        ([0, 0], [1e-9, 0], 1),
        ([], [], 0),
    ],
)
def test_special_values(got, want, error):
    comparison = Comparison(torch.tensor(got), torch.tensor(want), 0.1)
    assert comparison.overall == pytest.approx(error)
    assert comparison.agrees == (error == 0) == (not comparison.wrong.any())


def test_one_wrong_element_among_many_is_found():
    want = torch.randn(300, 300)
    got = want.clone()
    got[299, 17] += 1
    comparison = Comparison(got, want, 8e-3)
    assert comparison.overall < 8e-3 and not comparison.agrees
    assert comparison.wrong.nonzero().tolist() == [[299, 17]]


@pytest.mark.parametrize("transposed", [False, True])
def test_one_huge_token_or_channel_may_round_in_proportion(transposed):
    a, w = torch.randn(4000, 32), torch.randn(200, 32)
    a[7] *= 1000
    got, want = a.bfloat16() @ w.bfloat16().T, a.double() @ w.double().T
    assert agree(got.T, want.T, 8e-3) if transposed else agree(got, want, 8e-3)


def test_shapes_are_not_broadcast():
    assert not agree(torch.ones(3, 1), torch.ones(3), 1.0)


def test_the_coarsest_dtype_sets_the_tolerance():
    tensors = [torch.ones(1), torch.ones(1).bfloat16()]
    assert race_tolerance(tensors) == RACE_TOLERANCES[torch.bfloat16]
    assert tolerance_for({"nested": tensors, "eps": 1e-6}) == TOLERANCES[torch.bfloat16]
    assert race_tolerance([torch.arange(3)]) == 0
