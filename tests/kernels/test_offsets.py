"""Offsets past 2³¹, with no GPU. The memory between a tensor's elements is never touched, so it costs nothing."""

import pytest
import torch

import coda_mini as coda
from coda_mini import Col, Row, Tile
from tests.numerics import TOLERANCE, assert_close, randn

FAR = 2**30  # fits in 32 bits, as a stride; twice it does not


def spread(x, axis):
    """A copy of `x` whose elements lie FAR apart along `axis`."""
    strides = [FAR if i == axis else 1 for i in range(x.ndim)]
    try:
        return torch.empty_strided(x.shape, strides, dtype=x.dtype).copy_(x)
    except RuntimeError:
        pytest.skip("needs 4 GiB of address space")


@coda.epilogue
def affine(acc, x: Tile, r: Row, c: Col) -> Tile:
    return acc * r + x + c


@pytest.mark.parametrize(
    ("name", "axis"), [(name, axis) for name in ("a", "w", "x", "out") for axis in (0, 1)] + [("r", 0), ("c", 0)]
)
def test_a_tensor_that_spans_more_than_2_to_the_31_elements(name, axis):
    given = {key: randn(3, 3).half() for key in ("a", "w", "x", "out")} | {key: randn(3).half() for key in "rc"}
    want = given["a"].double() @ given["w"].double().T * given["r"][:, None] + given["x"] + given["c"]
    given[name] = spread(given[name], axis)
    assert_close(coda.gemm(given.pop("a"), given.pop("w"), affine, **given), want, TOLERANCE[torch.float16])
