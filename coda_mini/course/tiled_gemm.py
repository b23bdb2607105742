"""The raw Triton GEMM that lessons 05 and 06 build, for the notebooks that go on from there.

It is written to be read. Its offsets have 32 bits and its outputs are contiguous; `coda.gemm` has neither limit.
"""

from typing import Any

import torch
import triton
import triton.language as tl

from coda_mini.gpus import card_of


def tiles_for(a: torch.Tensor) -> dict[str, int]:
    """Tile sizes and launch options that suit the card that `a` is on. The interpreter gets an H100's."""
    card = card_of(a.device)
    # fp32 tiles take twice the shared memory. Before sm_80 Triton uses no tensor cores, and needs more registers.
    side = 64 if card and (a.element_size() > 2 or card.capability < 80) else 128
    # With 4 warps, two programs share an H100's SM whatever the epilogue, so one multiplies while the other stores.
    # Other cards hold the operands in registers too, and need 8 warps to have enough.
    warps = 8 if card and card.capability != 90 else 4
    return {"TILE_M": side, "TILE_N": side, "TILE_K": side // 2, "num_warps": warps, "num_stages": 3}


@triton.jit
def tile_indices(N, TILE_M: tl.constexpr, TILE_N: tl.constexpr):
    """The rows and columns of this program's tile. Tiles go in reading order."""
    across = tl.cdiv(N, TILE_N)
    rows = tl.program_id(0) // across * TILE_M + tl.arange(0, TILE_M)
    cols = tl.program_id(0) % across * TILE_N + tl.arange(0, TILE_N)
    return rows, cols


@triton.jit
def load_tile(ptr, rows, cols, height, width, strides):
    """These rows and columns of a [height, width] matrix, with zeros past its edges."""
    inside = (rows[:, None] < height) & (cols[None, :] < width)
    pointers = ptr + rows[:, None] * strides[0] + cols[None, :] * strides[1]
    return tl.load(pointers, mask=inside, other=0.0)


@triton.jit
def store_tile(ptr, tile, rows, cols, height, width):
    """Write a tile into a contiguous [height, width] matrix, in that matrix's dtype."""
    inside = (rows[:, None] < height) & (cols[None, :] < width)
    tl.store(ptr + rows[:, None] * width + cols[None, :], tile, mask=inside)


@triton.jit
def gemm_kernel(
    a_ptr, w_ptr, epilogue, args, M, N, K, a_strides, w_strides,
    TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr,
):  # fmt: skip
    rows, cols = tile_indices(N, TILE_M, TILE_N)
    acc = tl.zeros((TILE_M, TILE_N), tl.float32)
    for k in range(0, K, TILE_K):
        ks = k + tl.arange(0, TILE_K)
        a = load_tile(a_ptr, rows, ks, M, K, a_strides)
        w = load_tile(w_ptr, cols, ks, N, K, w_strides)
        acc += tl.dot(a, w.T)
    epilogue(acc, rows, cols, M, N, args)


def launch(kernel: Any, a: torch.Tensor, w: torch.Tensor, *args: Any, **tiles: int) -> None:
    """Run one program for each tile of a @ w.T. The kernel also takes *args."""
    (M, K), N = a.shape, len(w)
    if w.shape != (N, K):
        shapes = f"a is {list(a.shape)}, so w must be [N, {K}]"
        raise ValueError(f"{shapes}, but it is {list(w.shape)}.")
    tiles = tiles_for(a) | tiles
    programs = triton.cdiv(M, tiles["TILE_M"]) * triton.cdiv(N, tiles["TILE_N"])
    kernel[(programs,)](a, w, *args, M, N, K, a.stride(), w.stride(), **tiles)


@triton.jit
def just_store(acc, rows, cols, M, N, args):
    store_tile(args[0], acc, rows, cols, M, N)


def matmul(a: torch.Tensor, w: torch.Tensor, **tiles: int) -> torch.Tensor:
    """a @ w.T, with nothing fused."""
    out = a.new_empty(len(a), len(w))
    launch(gemm_kernel, a, w, just_store, (out,), **tiles)
    return out
