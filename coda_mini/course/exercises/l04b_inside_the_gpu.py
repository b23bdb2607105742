"""Exercises of lesson 04b, "Inside the GPU"."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from coda_mini.course.checks import Kernel, exercise

LESSON = "04b_inside_the_gpu"
SECTOR = 32  # bytes


def _grid(out: Tensor, TILE_M: int, TILE_N: int) -> tuple[int, int]:
    return math.ceil(out.shape[0] / TILE_M), math.ceil(out.shape[1] / TILE_N)


def _view(x: Tensor, layout: str) -> Tensor:
    """The values of `x`, lying in memory as a transposed or sliced tensor's would."""
    if layout == "transposed":
        return x.T.contiguous().T
    if layout == "every other column":
        return torch.stack([x, x + 1], dim=2).flatten(1)[:, ::2]
    return x


def _launch_copy(kernel: Any, x: Tensor, layout: str, TILE_M: int, TILE_N: int) -> Tensor:
    view, out = _view(x, layout), torch.empty(x.shape)
    kernel[_grid(out, TILE_M, TILE_N)](view, out, *x.shape, *view.stride(), TILE_M, TILE_N)
    return out


@exercise(
    "strided-copy",
    lesson=LESSON,
    points=2,
    form=Kernel(_launch_copy),
    cases=[
        {"M": 16, "N": 16, "layout": "contiguous", "TILE_M": 8, "TILE_N": 8},
        {"M": 16, "N": 16, "layout": "transposed", "TILE_M": 8, "TILE_N": 8},
        {"M": 13, "N": 21, "layout": "contiguous", "TILE_M": 4, "TILE_N": 8},
        {"M": 21, "N": 6, "layout": "transposed", "TILE_M": 8, "TILE_N": 4},
        {"M": 9, "N": 19, "layout": "every other column", "TILE_M": 4, "TILE_N": 16},
    ],
    inputs=lambda M, N: {"x": torch.randn(M, N)},
    hints={
        "one_tile": "Only the first tile is right. The rows must depend on tl.program_id(0), and the columns on "
        "tl.program_id(1).",
    },
)
def copy_kernel(x: Tensor) -> Tensor:
    """Copy a matrix with any strides"""
    return x


@copy_kernel.mistake(
    "The elements come out in the order in which they lie in memory, so the load and the store use the same offsets. "
    "Only `out` is contiguous. The load needs the two strides, and the store needs N and 1."
)
def same_offsets_twice(x: Tensor, layout: str) -> Tensor:
    return _view(x, layout).as_strided(x.shape, (x.shape[1], 1))


@copy_kernel.mistake(
    "The result is transposed. A row number is multiplied by `row_stride`, and a column number by `col_stride`."
)
def strides_swapped(x: Tensor) -> Tensor:
    return x.T


def _launch_pad(kernel: Any, x: Tensor, pad: int, M: int, N: int, TILE_M: int, TILE_N: int) -> Tensor:
    out = torch.empty(M + 2 * pad, N + 2 * pad)
    kernel[_grid(out, TILE_M, TILE_N)](x, out, M, N, pad, TILE_M, TILE_N)
    return out


@exercise(
    "pad-with-zeros",
    lesson=LESSON,
    points=2,
    form=Kernel(_launch_pad),
    cases=[
        {"M": 6, "N": 6, "pad": 1, "TILE_M": 4, "TILE_N": 4},
        {"M": 5, "N": 13, "pad": 2, "TILE_M": 4, "TILE_N": 8},
        {"M": 11, "N": 2, "pad": 3, "TILE_M": 8, "TILE_N": 4},
        {"M": 3, "N": 7, "pad": 0, "TILE_M": 2, "TILE_N": 4},
    ],
    inputs=lambda M, N, pad: {"x": torch.randn(M, N), "pad": pad},
    hints={
        "out_of_bounds": "In the border, a row or a column of x is negative, or too large. The load's mask needs "
        "four conditions: a lower and an upper limit for each axis.",
        "unwritten": "The border was never written. The store must cover all of `out`, so it cannot share the "
        "load's mask.",
    },
)
def pad_kernel(x: Tensor, pad: int) -> Tensor:
    """Mend a kernel that pads a matrix with zeros"""
    return F.pad(x, (pad,) * 4)


@pad_kernel.mistake(
    "The left and right borders hold numbers from x. Column -1 of a row has the same offset as the last column of "
    "the row above, so a test of the offset cannot tell them apart. Test the row and the column separately."
)
def offset_masked(x: Tensor, pad: int, M: int, N: int) -> Tensor:
    offsets = torch.arange(-pad, M + pad)[:, None] * N + torch.arange(-pad, N + pad)
    return x.flatten()[offsets.clamp(0, M * N - 1)] * ((offsets >= 0) & (offsets < M * N))


def _launch_rescale(kernel: Any, x: Tensor, M: int, d: int, TILE: int) -> Tensor:
    out = torch.empty_like(x)
    kernel[(M,)](x, out, d, TILE)
    return out


@exercise(
    "rescale-long-rows",
    lesson=LESSON,
    points=4,
    form=Kernel(_launch_rescale),
    cases=[
        {"M": 3, "d": 16, "TILE": 16},
        {"M": 4, "d": 64, "TILE": 16},
        {"M": 3, "d": 50, "TILE": 16, "mean": 8},
        {"M": 3, "d": 50, "TILE": 16, "mean": -8},
        {"M": 2, "d": 5, "TILE": 32},
        {"M": 2, "d": 1000, "TILE": 128, "dtype": torch.bfloat16},
    ],
    inputs=lambda M, d, mean=0, dtype=torch.float32: {"x": (torch.randn(M, d) + mean).to(dtype)},
    hints={
        "unwritten": "Part of each row was never written. The row is longer than the tile, so the stores need a loop "
        "of their own, after the loop that finds the minimum and the maximum.",
    },
)
def rescale_kernel(x: Tensor) -> Tensor:
    """Rescale rows that are too long for one tile"""
    return _rescaled(x, x)


def _rescaled(x: Tensor, seen: Tensor) -> Tensor:
    """Rescale each row of `x` by the smallest and largest values in that row of `seen`."""
    low, high = seen.amin(1, keepdim=True), seen.amax(1, keepdim=True)
    return (x - low) / (high - low)


@rescale_kernel.mistake(
    "Each tile was rescaled by its own minimum and maximum. No output can be written until the whole row has been "
    "seen: find both in one loop, and store in a second."
)
def each_tile_alone(x: Tensor, TILE: int) -> Tensor:
    return torch.cat([_rescaled(tile, tile) for tile in x.split(TILE, dim=1)], dim=1)


@rescale_kernel.mistake(
    "The minimum and maximum are those of the row's last tile. Each step must merge its own with the ones found so "
    "far, with tl.minimum and tl.maximum."
)
def last_tile_only(x: Tensor, TILE: int) -> Tensor:
    return _rescaled(x, x.split(TILE, dim=1)[-1])


@rescale_kernel.mistake(
    "A 0 that is not in the row has won the minimum or the maximum. It is a starting value, or a masked element. "
    "Both must be the identity element: +inf for a minimum, and -inf for a maximum."
)
def zero_takes_part(x: Tensor) -> Tensor:
    return _rescaled(x, F.pad(x, (0, 1)))


@exercise(
    "transpose-sectors",
    lesson=LESSON,
    points=2,
    cases=[
        {"TILE_M": 32, "TILE_N": 32, "element_size": 4},
        {"TILE_M": 32, "TILE_N": 64, "element_size": 2},
        {"TILE_M": 1, "TILE_N": 1024, "element_size": 4},
        {"TILE_M": 8, "TILE_N": 128, "element_size": 2},
        {"TILE_M": 64, "TILE_N": 16, "element_size": 1},
        {"TILE_M": 4, "TILE_N": 2, "element_size": 4},
    ],
    hints={"wrong_order": "Return the load's sectors first. The load reads TILE_M runs, of TILE_N elements each."},
)
def transpose_sectors(TILE_M: int, TILE_N: int, element_size: int) -> tuple[int, int]:
    """Count the sectors that a tile touches"""
    return TILE_M * math.ceil(TILE_N * element_size / SECTOR), TILE_N * math.ceil(TILE_M * element_size / SECTOR)


@transpose_sectors.mistake(
    "This is the tile's bytes ÷ 32, which assumes that every sector is full. A run that is shorter than a sector "
    "still costs a whole one. Round up for each run, and then multiply by the number of runs."
)
def every_sector_full(TILE_M: int, TILE_N: int, element_size: int) -> tuple[int, int]:
    sectors = TILE_M * TILE_N * element_size // SECTOR
    return sectors, sectors


@transpose_sectors.mistake("A sector holds 32 bytes. That is eight elements only in fp32: use `element_size`.")
def always_fp32(TILE_M: int, TILE_N: int) -> tuple[int, int]:
    return transpose_sectors(TILE_M, TILE_N, 4)
