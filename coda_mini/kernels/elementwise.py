"""An epilogue as a kernel of its own: the accumulator comes from memory. This is what fusion saves."""

from typing import Any

import torch
import triton
import triton.language as tl

from coda_mini.gpus import card_of
from coda_mini.kernels.layouts import Value
from coda_mini.kernels.tile_io import At, read_tile
from coda_mini.runtime.arguments import Work
from coda_mini.runtime.config import Config


@triton.jit(do_not_specialize=["M"])
def apply_kernel(
    x: tl.tuple,
    M: int,
    N: int,
    epilogue: Value,
    inputs: tl.tuple,
    outputs: tl.tuple,
    TILE_M: tl.constexpr,
    TILE_N: tl.constexpr,
) -> None:
    across = tl.cdiv(N, TILE_N)
    row, col = tl.program_id(0) // across * TILE_M, tl.program_id(0) % across * TILE_N
    acc = read_tile(x, At(row, col, M, N, tl.zeros((TILE_M, TILE_N), tl.float32)))
    epilogue(At(row, col, M, N, acc), inputs, outputs, 1)


def config_for(x: torch.Tensor) -> Config:
    """Small tiles keep many loads in flight on a GPU. The interpreter pays by the tile."""
    return Config("elementwise", tile_m=16 if card_of(x.device) else 64, tile_n=256, warps=4, stages=1)


def launch(x: torch.Tensor, _: None, work: Work, config: Any) -> None:
    M, N = x.shape
    grid = (triton.cdiv(M, config.tile_m) * triton.cdiv(N, config.tile_n),)
    arguments = (x, *x.stride()), M, N, work.epilogue, work.inputs, work.outputs, config.tile_m, config.tile_n
    apply_kernel[grid](*arguments, num_warps=config.warps, enable_fp_fusion=True)
