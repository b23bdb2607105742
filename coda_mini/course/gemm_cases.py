"""The sizes, operands and launch that the exercises on epilogues share."""

from typing import Any

import torch
from torch import Tensor

TILE = 32
# Square first: there a vector on the wrong axis gives values that can be recognised, and not an error about shapes.
CASES = [{"M": 32, "N": 32, "K": 16}, {"M": 64, "N": 96, "K": 48}, {"M": 45, "N": 70, "K": 33}]


def operands(M: int, N: int, K: int, zero_row: int | None = None) -> dict[str, Tensor]:
    """An `a` and a `w` whose product has values near 1, but for a row of zeros, as a padding token gives."""
    a = torch.randn(M, K).bfloat16()
    if zero_row is not None:
        a[zero_row] = 0
    return {"a": a, "w": (torch.randn(N, K) * K**-0.5).bfloat16()}


def shrink_rows(eps: float, *matrices: Tensor) -> None:
    """Makes two rows that need a norm's `eps`: one of zeros, and one whose mean square is about as small as `eps`."""
    for matrix in matrices:
        matrix[2] = 0
        matrix[3] *= eps**0.5 / 3


def run_raw(epilogue: Any, a: Tensor, w: Tensor, *args: Tensor) -> None:
    """Run a jit epilogue at the end of the lessons' own GEMM."""
    from coda_mini.course.tiled_gemm import gemm_kernel, launch

    launch(gemm_kernel, a, w, epilogue, args, TILE_M=TILE, TILE_N=TILE, TILE_K=TILE)
