"""How quick the library feels on a GPU: a new epilogue's first result, and a warm call's host time."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch

import coda_mini as coda
from coda_mini import epilogues


def microseconds(call: Callable[[], Any]) -> float:
    rounds = []
    for _ in range(20):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(100):  # few enough that the launch queue never fills
            call()
        rounds.append((time.perf_counter() - start) * 1e4)
    return statistics.median(rounds)


def main() -> None:
    a, w, x = torch.randn(3, 2048, 2048, device="cuda", dtype=torch.bfloat16)
    gamma, rstd, z = x[0].clone(), x[0].float(), torch.cat([x, x], 1)
    calls = {
        "no epilogue": lambda: coda.gemm(a, w),
        "swiglu": lambda: coda.gemm(a, w, epilogues.swiglu, rstd=rstd),
        "add_residual": lambda: coda.gemm(a, w, epilogues.add_residual, residual=x, gamma=gamma),
        "swiglu_backward": lambda: coda.gemm(a, w, epilogues.swiglu_backward, z=z),
        "accumulate, in place": lambda: coda.gemm(a, w, epilogues.accumulate, total=x, out=x),
    }
    for name, call in calls.items():
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
        print(f"{name}: first result in {time.perf_counter() - start:.1f} s, then {microseconds(call):.0f} µs a call")
    print(f"PyTorch's a @ w.T: {microseconds(lambda: a @ w.T):.0f} µs a call")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["TRITON_CACHE_DIR"]:  # so that nothing is compiled yet
        main()
