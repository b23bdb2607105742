"""An epilogue as a kernel of its own: the accumulator comes from memory. This is what fusion saves."""

import triton
import triton.language as tl

from coda_mini.kernels.layouts import Value
from coda_mini.kernels.tile_io import At, read_tile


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
