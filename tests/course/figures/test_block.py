import itertools

import pytest
import torch

import coda_mini as coda
from coda_mini.course.figures import block
from coda_mini.course.figures.block_traffic import FUSIONS, kernels

MATRIX = 16_384 * 2048 * 2


def moved(fused):
    return sum(kernel.bytes for row in kernels(fused) for kernel in row)


def test_unfused_bytes_are_what_traffic_counts():
    tokens, d, ffn = 24, 128, 256
    a, x, gamma, w0, w1 = (
        torch.randn(shape).bfloat16() for shape in [(tokens, d), (tokens, d), (d,), (d, d), (2 * ffn, d)]
    )
    with coda.traffic() as counted:
        ((a @ w0.T + x) * gamma) @ w1.T  # `* gamma` moves what a one-kernel norm does
    assert [row.bytes_read + row.bytes_written for row in counted.rows] == [
        kernel.bytes for kernel in kernels((), tokens, d, ffn)[0][:4]
    ]


@pytest.mark.parametrize(
    ("fusion", "matrices"), [("residual", 2 * 2), ("norm", 2 * 1), ("swiglu", 2 * 8), ("rope", 2 * 1.25)]
)
def test_each_fusion_saves_the_trips_that_it_removes(fusion, matrices):
    assert (moved([]) - moved([fusion])) / MATRIX == pytest.approx(matrices, rel=0.04)


def test_one_more_fusion_never_adds_bytes():
    for count in range(len(FUSIONS)):
        for fused in itertools.combinations(FUSIONS, count):
            assert all(moved([*fused, more]) < moved(fused) for more in FUSIONS if more not in fused)


def test_the_switches_take_ten_launches_to_four():
    flow = block.flow()
    assert flow.picture == block.diagram() and "10 launches" in flow.picture.alt
    for control in flow.controls.values():
        control.value = True
    assert "4 launches + 2 tiny" in flow.picture.alt


def test_the_newest_fusion_is_fused_and_stands_out():
    newest, older = block.diagram(["residual"], new="norm"), block.diagram(["residual", "norm"])
    assert newest.alt == older.alt and newest.png != older.png


@pytest.mark.parametrize("draw", [block.diagram, block.flow])
@pytest.mark.parametrize("fused", [["gelu"], "norm"])
def test_an_unknown_fusion_is_refused(draw, fused):
    with pytest.raises(ValueError, match="need a list drawn from"):
        draw(fused)
