"""Exercises of lesson 05, "A tiled GEMM"."""

import math
from typing import Any

import torch
from torch import Tensor

from coda_mini.course.checks import Kernel, Launcher, exercise

LESSON = "05_a_tiled_gemm"
TILE = 16  # along every axis, so that small cases span several tiles and several steps
UNEQUAL_TILES = {"TILE_M": 32, "TILE_N": 64}  # for a last case: equal sides hide one that is used for another


def _bf16(*shape: int) -> Tensor:
    return torch.randn(shape).bfloat16()


def _tiles(M: int, N: int, TILE_M: int, TILE_N: int) -> int:
    return math.ceil(M / TILE_M) * math.ceil(N / TILE_N)


def _launch_gradient(kernel: Any, dz: Tensor, x: Tensor, TILE_M: int = TILE, TILE_N: int = TILE) -> Tensor:
    (K, M), N = dz.shape, x.shape[1]
    out = dz.new_empty(M, N)
    kernel[(_tiles(M, N, TILE_M, TILE_N),)](dz, x, out, M, N, K, TILE_M, TILE_N, TILE)
    return out


@exercise(
    "weight-gradient",
    lesson=LESSON,
    points=3,
    form=Kernel(_launch_gradient),
    cases=[
        {"M": 32, "N": 32, "K": 32},
        {"M": 16, "N": 48, "K": 32},
        {"M": 40, "N": 70, "K": 41} | UNEQUAL_TILES,
    ],
    inputs=lambda M, N, K: {"dz": _bf16(K, M), "x": _bf16(K, N)},
    hints={
        "out_of_bounds": "Both matrices have one row for each token, so `ks` picks their rows: a row of dz is M long, "
        "and a row of x is N long. Each load needs a mask on both axes, with ks < K among them. Put each "
        "condition in brackets and join them with `&`.",
    },
)
def gradient_kernel(dz: Tensor, x: Tensor) -> Tensor:
    """Complete a weight gradient"""
    return dz.T @ x


@gradient_kernel.mistake("This is the last step's product alone. Each step must add to `acc`, and not replace it.")
def last_step_only(dz: Tensor, x: Tensor, K: int) -> Tensor:
    start = (K - 1) // TILE * TILE
    return dz[start:].T @ x[start:]


@gradient_kernel.mistake(
    "This is dz @ x.T, the lesson's product, which sums along each row. Here the sum runs down the columns, over the "
    "tokens. So `ks` is the row number in both loads, and is the one to multiply by the row's length."
)
def summed_along_rows(dz: Tensor, x: Tensor) -> Tensor:
    return dz @ x.T


@gradient_kernel.mistake(
    "This is dz @ x, so x is loaded rightly and dz is not. In dz, `ks` picks the rows, and `rows` picks the columns."
)
def dz_not_transposed(dz: Tensor, x: Tensor) -> Tensor:
    return dz @ x


@gradient_kernel.mistake(
    "The right pieces were loaded, but went into tl.dot the wrong way round. It needs [TILE_M, TILE_K] on the left, "
    "and a piece of dz is [TILE_K, TILE_M]. Square tiles hide that, so transpose it with `.T`."
)
def piece_not_transposed(dz: Tensor, x: Tensor, M: int, K: int) -> Tensor:
    return dz.view(K // TILE, TILE, M // TILE, TILE).permute(2, 1, 0, 3).reshape(M, K) @ x


def _launch_scores(
    kernel: Any, q: Tensor, keys: Tensor, heads: int, K: int, TILE_M: int = TILE, TILE_N: int = TILE
) -> Tensor:
    M, N = len(q), len(keys)
    out = q.new_empty(heads, M, N)
    kernel[(_tiles(M, N, TILE_M, TILE_N), heads)](q, keys, out, M, N, K, heads * K, TILE_M, TILE_N, TILE)
    return out


def _scores(q: Tensor, keys: Tensor, heads: int, K: int, width: int) -> Tensor:
    """Each head's scores, from the `width` columns that start where the head does."""
    spans = [slice(head * K, head * K + width) for head in range(heads)]
    return torch.stack([q[:, span] @ keys[:, span].T for span in spans])


@exercise(
    "head-scores",
    lesson=LESSON,
    points=3,
    form=Kernel(_launch_scores),
    cases=[
        {"heads": 2, "M": 16, "N": 16, "K": 32},
        {"heads": 2, "M": 16, "N": 32, "K": 24},
        {"heads": 3, "M": 37, "N": 70, "K": 21} | UNEQUAL_TILES,
    ],
    inputs=lambda heads, M, N, K: {"q": _bf16(M, heads * K), "keys": _bf16(N, heads * K)},
)
def scores_kernel(q: Tensor, keys: Tensor, heads: int, K: int) -> Tensor:
    """Mend a kernel for attention scores"""
    return _scores(q, keys, heads, K, K)


@scores_kernel.mistake(
    "Every head but the last has too many terms in its sum, and only when K is not a multiple of TILE_K. Nothing was "
    "read outside the tensor. So which columns does the loop's last step load, and whose are they?"
)
def reads_next_head(q: Tensor, keys: Tensor, heads: int, K: int) -> Tensor:
    return _scores(q, keys, heads, K, math.ceil(K / TILE) * TILE)


@scores_kernel.mistake(
    "Head 0 is right, and the others are all zeros. `ks` counts from the start of the row, not from the start of the "
    "head, so for those heads ks < K is never true. At which column does this head end?"
)
def later_heads_masked(q: Tensor, keys: Tensor, heads: int, K: int) -> Tensor:
    return _scores(q, keys, heads, K, K) * (torch.arange(heads) == 0)[:, None, None]


@scores_kernel.mistake(
    "Now the sum has too few terms: the loop leaves out its last, short step. That step holds some columns of this "
    "head, so take it, and mask the others."
)
def short_step_dropped(q: Tensor, keys: Tensor, heads: int, K: int) -> Tensor:
    return _scores(q, keys, heads, K, K // TILE * TILE)


def _lora_inputs(M: int, N: int, K: int, R: int, transposed: bool = False) -> dict[str, Tensor]:
    return {"a": _bf16(M, K), "w": _bf16(K, N).T if transposed else _bf16(N, K), "t": _bf16(M, R), "up": _bf16(N, R)}


@exercise(
    "lora-layer",
    lesson=LESSON,
    points=4,
    form=Launcher(),
    cases=[
        {"M": 32, "N": 32, "K": 64, "R": 16},
        {"M": 150, "N": 140, "K": 70, "R": 8},
        {"M": 20, "N": 45, "K": 30, "R": 100, "transposed": True},
        {"M": 48, "N": 144, "K": 160, "R": 32},
    ],
    inputs=_lora_inputs,
    hints={
        "not_fused": "Two products and an addition are three launches. Let both products add to one accumulator, in "
        "one kernel, and make the output with `a.new_empty`, which launches nothing.",
        "out_of_bounds": "t is [M, R] and up is [N, R]. So their loads take R, not K, as the width, and their strides "
        "are (R, 1). If the shape above is another tensor's, give `launch` the tensors in the kernel's order.",
    },
)
def lora(a: Tensor, w: Tensor, t: Tensor, up: Tensor) -> Tensor:
    """Write a LoRA layer"""
    return a @ w.T + t @ up.T


@lora.mistake("This is a @ w.T alone. The second product must be added to `acc` before the store.")
def base_only(a: Tensor, w: Tensor) -> Tensor:
    return a @ w.T


@lora.mistake("This is t @ up.T alone. The second loop must carry on from the first's `acc`, and not start from zero.")
def adapter_only(t: Tensor, up: Tensor) -> Tensor:
    return t @ up.T


@lora.mistake("The second product is right only while R fits in one step. It needs a loop of its own, from 0 to R.")
def adapter_cut_short(a: Tensor, w: Tensor, t: Tensor, up: Tensor) -> Tensor:
    from coda_mini.course.tiled_gemm import tiles_for

    step = tiles_for(a)["TILE_K"]
    return lora(a, w, t[:, :step], up[:, :step])


@exercise(
    "tile-loads",
    lesson=LESSON,
    points=2,
    cases=[
        {"M": 512, "N": 1024, "K": 256, "TILE_M": 128, "TILE_N": 128},
        {"M": 512, "N": 2048, "K": 256, "TILE_M": 64, "TILE_N": 256},
        {"M": 200, "N": 300, "K": 100, "TILE_M": 128, "TILE_N": 64},
        {"M": 1, "N": 4096, "K": 4096, "TILE_M": 16, "TILE_N": 128},
    ],
)
def bytes_loaded(M: int, N: int, K: int, TILE_M: int, TILE_N: int) -> int:
    """Count a tiled GEMM's loads"""
    return 2 * K * (M * math.ceil(N / TILE_N) + N * math.ceil(M / TILE_M))


@bytes_loaded.mistake("That is the number of elements. Each takes two bytes.")
def elements_not_bytes(**case: int) -> int:
    return bytes_loaded(**case) // 2


@bytes_loaded.mistake("That counts each element once. But every program loads its own copy of the rows that it needs.")
def each_element_once(M: int, N: int, K: int) -> int:
    return 2 * K * (M + N)


@bytes_loaded.mistake(
    "That is right for whole tiles. At an edge, a short tile is still a program, so round the number of tiles up."
)
def fractions_of_tiles(M: int, N: int, K: int, TILE_M: int, TILE_N: int) -> float:
    return 2 * K * (M * N / TILE_N + N * M / TILE_M)


@bytes_loaded.mistake("That leaves out the short tiles at the edges. `//` rounds down; `triton.cdiv` rounds up.")
def short_tiles_dropped(M: int, N: int, K: int, TILE_M: int, TILE_N: int) -> int:
    return 2 * K * (M * (N // TILE_N) + N * (M // TILE_M))


@bytes_loaded.mistake(
    "That charges a short tile for all its elements, but masked elements load nothing. Count by matrix instead of by "
    "program: how many programs load each row of a? And each row of w?"
)
def masked_lanes_counted(M: int, N: int, K: int, TILE_M: int, TILE_N: int) -> int:
    return 2 * K * (TILE_M + TILE_N) * math.ceil(M / TILE_M) * math.ceil(N / TILE_N)
