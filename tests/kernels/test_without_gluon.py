"""Gluon is experimental. Whatever a later Triton does to it, only the Hopper mainloop may be lost."""

import subprocess
import sys

import pytest

CHANGES = {
    "moved": "del gluon.language; sys.modules['triton.experimental.gluon.language'] = None",
    "hopper-moved": "sys.modules['triton.experimental.gluon.language.nvidia.hopper'] = None",
    "renamed": "[vars(tma).pop(name, None) for name in ('async_load', 'async_copy_global_to_shared')]",
}

PROGRAM = """
import sys
from triton.experimental import gluon
from triton.experimental.gluon.language.nvidia.hopper import tma
{change}

import torch
import coda_mini as coda
from coda_mini.interpreter import launch_trace
from coda_mini.gpus import CARDS, compile_only
from tests.epilogue_cases import expected, make_case
from tests.numerics import assert_close

epilogue, a, w, inputs = make_case("residual", 40, 32, 16, dtype=torch.float32)
want = expected("residual", a @ w.T, inputs)
assert_close(coda.gemm(a, w, epilogue, **inputs), want, 1e-5)
assert_close(epilogue.apply(a @ w.T, **inputs), want, 1e-5)
with compile_only(CARDS["sm_90"]), launch_trace.watch() as seen:
    coda.gemm(a.half(), w.half(), epilogue, config=coda.Config("portable", 64, 32), **inputs)
    epilogue.apply(a @ w.T, **inputs)
assert [launch.name for launch in seen if launch.compiled.asm["cubin"]] == ["portable_gemm", "apply_kernel"]
assert "coda_mini.kernels.tma_epilogue" not in sys.modules  # the change did break it
"""


@pytest.mark.parametrize("change", [pytest.param(x, marks=[pytest.mark.slow] * (x != "moved")) for x in CHANGES])
def test_the_portable_mainloop_apply_and_the_interpreter_need_no_gluon(change):
    pytest.importorskip("triton")
    program = PROGRAM.format(change=CHANGES[change])
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
