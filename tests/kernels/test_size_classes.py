"""Each default configuration on a GPU, at sizes that reach it, and the kernel between two GEMMs."""

import pytest
import torch

import coda_mini as coda
from coda_mini.kernels.row_scale import row_scale
from tests.epilogue_cases import expected, make_case
from tests.numerics import assert_close

# M, N, K. On an H100: the three skinny tiles, the three small ones, ping-pong, and the staggered tile, alone and paced.
SIZES = [(1, 6000, 528), (19, 2000, 528), (16, 1968, 1040), (50, 12_000, 528), (127, 3088, 528), (100, 1968, 528)]
SIZES += [(520, 3088, 528), (2040, 2032, 4112), (2552, 8208, 4112)]


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["residual", "swiglu-saving", "rmsnorm-backward"])
@pytest.mark.parametrize("size", SIZES, ids=str)
def test_the_default_is_right_and_gives_the_same_bits_again(name, size):
    torch.manual_seed(0)
    epilogue, a, w, inputs = make_case(name, *size, "cuda")
    first, *again = (coda.gemm(a, w, epilogue, **inputs) for _ in range(5))
    assert_close(first, expected(name, a.double() @ w.double().T, inputs), 4e-3)
    assert all(all(map(torch.equal, first, results)) for results in again)


@pytest.mark.gpu
@pytest.mark.parametrize("mainloop", ["hopper"], indirect=True)
@pytest.mark.parametrize("stagger", [0, 1, 5])
def test_a_staggered_tile_is_right_however_few_steps_there_are(stagger, mainloop):
    for K in (16, 64, 128, 320, 336, 1040):
        a, w = (torch.randn(rows, K, device="cuda", dtype=torch.bfloat16) for rows in (4100, 4112))
        got = coda.gemm(a, w, config=coda.Config("hopper", tile_n=256, stagger=stagger))
        assert_close(got, a.double() @ w.double().T, 4e-3)


@pytest.mark.parametrize("shape", [(1, 1), (17, 3, 30), (300, 13), (4, 0)])
def test_the_row_scale_from_any_number_of_partials(shape, device):
    partials = torch.rand(shape, device=device)
    assert_close(row_scale(partials, 48, 1e-2), (partials.double().sum(0) / 48 + 1e-2).rsqrt(), 1e-6)
