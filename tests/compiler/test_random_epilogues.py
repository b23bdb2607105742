"""`gemm`, `apply`, `reference` and plain PyTorch agree. RANDOM_EPILOGUES=3000 makes the slow run longer."""

import os

import pytest
import torch

import coda_mini as coda
from coda_mini.gpus import CARDS, compile_only
from coda_mini.interpreter import launch_trace
from tests.random_epilogues import draw

QUICK, MANY = 60, int(os.environ.get("RANDOM_EPILOGUES", "400"))


def check(seed, device, config=None):
    case = draw(seed, device)
    want = case.in_pytorch(case.a, case.w, case.inputs)
    out, a, w = [torch.float32] * len(want), case.a.float(), case.w.float()
    results = {
        "gemm": coda.gemm(case.a, case.w, case.epilogue, out=out, config=config, **case.inputs),
        "apply": case.epilogue.apply(a @ w.T, **case.inputs),
        "reference": case.epilogue.reference(a, w, **case.inputs),
    }
    for name, got in results.items():
        for x, y in zip(got if isinstance(got, tuple) else [got], want, strict=True):
            message = f"{name}, seed {seed}:\n{case.source}\n"
            torch.testing.assert_close(x.double(), y, rtol=1e-4, atol=1e-3, msg=message.__add__)


def test_they_agree(device):
    for seed in range(QUICK if device == "cpu" else 20):
        check(seed, device)


@pytest.mark.slow
def test_many_more_agree_in_small_tiles():
    for seed in range(QUICK, QUICK + MANY):
        check(seed, "cpu", coda.Config(tile_m=16, tile_n=32, slices=1 + seed % 2))


@pytest.mark.slow
@pytest.mark.parametrize("mainloop", ["hopper", "portable"])
def test_they_compile(mainloop):
    for seed in range(MANY // 40):
        case = draw(seed)
        a, w = (x.new_zeros(len(x), 64, dtype=torch.bfloat16) for x in (case.a, case.w))
        with compile_only(CARDS["sm_90"]), launch_trace.watch() as seen:
            coda.gemm(a, w, case.epilogue, config=coda.Config(mainloop, 64, 32, slices=1), **case.inputs)
        assert seen[0].compiled.asm["cubin"], case.source
