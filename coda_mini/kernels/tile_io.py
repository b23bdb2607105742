"""How each kind is read and written: every pointer, mask and reduction that an epilogue is spared.

Both mainloops share this code. A tensor arrives as `(pointer, row stride, column stride)`. The
Hopper mainloop may add a fourth item, a stage, and then that tensor's tiles go through `tma_epilogue`.
"""

import contextlib
from typing import Any, NamedTuple

import triton
import triton.language as tl

from coda_mini.kernels import device_math
from coda_mini.kernels.layouts import coalesce, iota, relayout

# Only the Hopper mainloop stages tensors. The portable one must outlive a Triton whose Gluon has changed.
with contextlib.suppress(ImportError, AttributeError):
    from coda_mini.kernels import tma_epilogue

STAGE = tl.constexpr(3)  # where a tensor has its stage, if it has one
INF = tl.constexpr(float("inf"))


class At(NamedTuple):
    """Which part of the [M, N] result is in hand."""

    row: Any
    col: Any
    M: Any
    N: Any
    acc: Any  # that part of the accumulator. Whatever is read or written there takes its shape and layout


# Places


@triton.jit
def tile_origin(tile: int, M: int, N: int, TILE_M: tl.constexpr, TILE_N: tl.constexpr, GROUP: tl.constexpr) -> tl.tuple:
    """Walk GROUP rows of tiles at a time, so that programs which run together share their operands in L2."""
    per_group = GROUP * tl.cdiv(N, TILE_N)
    first = tile // per_group * GROUP
    height = tl.minimum(tl.cdiv(M, TILE_M) - first, GROUP)
    return (first + tile % per_group % height) * TILE_M, tile % per_group // height * TILE_N


@triton.jit
def halves(x: tl.tensor, PIECES: tl.constexpr) -> tl.tuple:
    """`x` as PIECES strips, from left to right. A tile cannot be indexed, only split in two."""
    if PIECES == 1:
        return (x,)
    else:
        left, right = tl.split(tl.permute(tl.reshape(x, (x.shape[0], 2, x.shape[1] // 2)), (0, 2, 1)))
        return halves(left, PIECES // 2) + halves(right, PIECES // 2)


@triton.jit
def slice_of(tile: At, i: tl.constexpr, SLICES: tl.constexpr) -> At:
    """One of SLICES strips of the accumulator. A narrow strip keeps the epilogue's values in registers."""
    strip = halves(tile.acc, SLICES)[i]
    return At(tile.row, tile.col + i * strip.shape[1], tile.M, tile.N, strip)


@triton.jit
def split_pairs(x: tl.tensor) -> tl.tuple:
    return tl.split(tl.reshape(x, (x.shape[0], x.shape[1] // 2, 2)))


@triton.jit
def join_pairs(first: tl.tensor, second: tl.tensor) -> tl.tensor:
    return tl.reshape(tl.join(first, second), (first.shape[0], 2 * first.shape[1]))


@triton.jit
def in_pairs(at: At) -> At:
    """The same place, with columns counted in pairs."""
    return At(at.row, at.col // 2, at.M, at.N // 2, split_pairs(at.acc)[0])


@triton.jit
def doubled(at: At) -> At:
    """The same place in a tensor that has two columns for each of ours."""
    return At(at.row, 2 * at.col, at.M, 2 * at.N, join_pairs(at.acc, at.acc))


@triton.jit
def coalesced(at: At, pointer: tl.tensor) -> At:
    """The same place, spread over the threads as suits the memory behind `pointer`."""
    return At(at.row, at.col, at.M, at.N, coalesce(at.acc, pointer))


@triton.jit
def rows(at: At) -> tl.tensor:
    return at.row + iota(at.acc, 0)


@triton.jit
def cols(at: At) -> tl.tensor:
    return at.col + iota(at.acc, 1)


@triton.jit
def addresses(tensor: tl.tuple, at: At) -> tl.tuple:
    pointer, row_stride, col_stride = tensor
    at = coalesced(at, pointer)
    i, j = rows(at)[:, None], cols(at)[None, :]
    # In 64 bits: the logits of a large vocabulary have more than 2³¹ elements.
    return pointer + i.to(tl.int64) * row_stride + j.to(tl.int64) * col_stride, (i < at.M) & (j < at.N)


@triton.jit
def every_other(tensor: tl.tuple, first: tl.constexpr) -> tl.tuple:
    pointer, row_stride, col_stride = tensor
    return pointer + first * col_stride, row_stride, 2 * col_stride


# Reading


@triton.jit
def widen(x: tl.tensor) -> tl.tensor:
    if x.dtype.is_floating():
        return x.to(tl.float32)
    else:
        return x


@triton.jit
def read_tile(tensor: tl.tuple, at: At) -> tl.tensor:
    if len(tensor) > STAGE:
        return tma_epilogue.read(tensor[STAGE], at.row, at.col, at.acc).to(tl.float32)
    else:
        pointers, inside = addresses(tensor, at)
        return relayout(tl.load(pointers, inside), at.acc).to(tl.float32)


@triton.jit
def as_pair(x: tl.tensor, at: At) -> tl.tuple:
    """The even and the odd columns of `x`, each ready to meet the values at `at`."""
    first, second = split_pairs(x)
    return relayout(first, at.acc), relayout(second, at.acc)


@triton.jit
def read_tile_pair(tensor: tl.tuple, at: At) -> tl.tuple:
    return as_pair(read_tile(tensor, doubled(at)), at)


@triton.jit
def read_row(tensor: tl.tuple, at: At) -> tl.tensor:
    pointer, row_stride, _ = tensor
    return widen(tl.load(pointer + rows(at).to(tl.int64) * row_stride, rows(at) < at.M))[:, None]


@triton.jit
def read_col(tensor: tl.tuple, at: At) -> tl.tensor:
    pointer, _, col_stride = tensor
    return widen(tl.load(pointer + cols(at).to(tl.int64) * col_stride, cols(at) < at.N))[None, :]


@triton.jit
def read_col_pair(tensor: tl.tuple, at: At) -> tl.tuple:
    return read_col(every_other(tensor, 0), at), read_col(every_other(tensor, 1), at)


@triton.jit
def read_scalar(tensor: tl.tuple, at: At) -> tl.tensor:
    return tl.load(tensor[0]).to(tl.float32)


@triton.jit
def read_col_index(at: At) -> tl.tensor:
    return cols(at)[None, :].to(tl.int64)  # as `torch.arange`. The compiler narrows it again where it can


@triton.jit
def fetch_table(lookup: tl.tuple, first: At, SLICES: tl.constexpr) -> tl.tuple:
    """The entries for every slice of a tile, from `first` on. The loads are in flight together, so we wait once."""
    table, length, width, positions = lookup[0], lookup[1], lookup[2], lookup[3:]
    at = coalesced(doubled(first), table)
    SLICE_WIDTH: tl.constexpr = at.acc.shape[1]
    position = read_row(positions, at).to(tl.int64)
    known = (rows(at) < at.M)[:, None] & (position >= 0) & (position < length)
    slices = ()  # type: tl.tuple
    for i in tl.static_range(SLICES):
        column = (cols(at) + i * SLICE_WIDTH) % width
        # A position outside the table reads NaN, never a plausible angle.
        entries = tl.load(table + position * width + column[None, :], known, float("nan"))
        for earlier in tl.static_range(i):
            # Every head has the same entries. The compiler knows `width`, so it drops a load that repeats another.
            whole_heads_apart = (i - earlier) * SLICE_WIDTH % width == 0
            entries = tl.where(whole_heads_apart, slices[earlier], entries)
        slices = slices + (entries,)
    return slices


@triton.jit
def read_table(entries: tl.tensor, at: At) -> tl.tuple:
    return as_pair(relayout(entries, doubled(at).acc).to(tl.float32), at)


# Writing


@triton.jit
def fill(x: tl.tensor, at: At) -> tl.tensor:
    """A result may be a number, a row or a column. Spread it over the tile."""
    return tl.broadcast(tl.cast(x, tl.float32), at.acc)[0]


@triton.jit
def as_stored(x: tl.tensor, tensor: tl.tuple) -> tl.tensor:
    return device_math.round_to(x, tensor[0].dtype.element_ty).to(tl.float32)


@triton.jit
def make_room(outputs: tl.tuple) -> None:
    """Wait until TMA has taken the last slice out of any staged output's buffer."""
    for i in tl.static_range(len(outputs)):
        if len(outputs[i]) > STAGE:
            tma_epilogue.wait_for_stores()


@triton.jit
def write_tile(tensor: tl.tuple, x: tl.tensor, at: At) -> None:
    narrow = device_math.round_to(fill(x, at), tensor[0].dtype.element_ty)
    if len(tensor) > STAGE:
        tma_epilogue.write(tensor[STAGE], narrow, at.row, at.col)
    else:
        pointers, inside = addresses(tensor, at)
        tl.store(pointers, relayout(narrow, pointers), inside)


@triton.jit
def write_tile_pair(tensor: tl.tuple, first: tl.tensor, second: tl.tensor, at: At) -> None:
    write_tile(tensor, join_pairs(fill(first, at), fill(second, at)), doubled(at))


@triton.jit
def write_col_sum(partials: tl.tuple, x: tl.tensor, at: At) -> None:
    pointer, tile_stride, col_stride = partials
    total = tl.sum(tl.where((rows(at) < at.M)[:, None], fill(x, at), 0.0), 0)
    pointer += tl.cast(at.row // at.acc.shape[0], tl.int64) * tile_stride
    # On Hopper, the lower band of a tile may lie wholly past the last row, and then it has no partial.
    tl.store(pointer + cols(at) * col_stride, total, (cols(at) < at.N) & (at.row < at.M))


@triton.jit
def write_col_sum_pair(partials: tl.tuple, first: tl.tensor, second: tl.tensor, at: At) -> None:
    write_col_sum(every_other(partials, 0), first, at)
    write_col_sum(every_other(partials, 1), second, at)


# A row reduction keeps a running state from slice to slice, and writes one partial for the tile.


@triton.jit
def write_row_partial(partials: tl.tuple, partial: tl.tensor, at: At, tile: At) -> None:
    slot = tl.cast(tile.col // tile.acc.shape[1], tl.int64)
    tl.store(partials[0] + slot * at.M + rows(at), partial, rows(at) < at.M)


@triton.jit
def add_row_sum(total: tl.tensor, x: tl.tensor, at: At) -> tl.tensor:
    return total + tl.sum(tl.where((cols(at) < at.N)[None, :], fill(x, at), 0.0), 1)


@triton.jit
def add_row_max(maximum: tl.tensor, x: tl.tensor, at: At) -> tl.tensor:
    x = tl.where((cols(at) < at.N)[None, :], fill(x, at), -INF)
    return device_math.maximum(maximum, tl.reduce(x, 1, device_math.maximum))  # tl.max would drop a NaN


@triton.jit
def add_row_log_sum_exp(state: tl.tuple, x: tl.tensor, at: At) -> tl.tuple:
    """The state is (the largest value so far, the sum of exp(value - that))."""
    x = tl.where((cols(at) < at.N)[None, :], fill(x, at), -INF)
    maximum = tl.maximum(state[0], tl.max(x, 1))
    shift = tl.where(tl.abs(maximum) == INF, 0.0, maximum)  # inf - inf would be NaN
    return maximum, state[1] * device_math.exp(state[0] - shift) + tl.sum(device_math.exp(x - shift[:, None]), 1)


@triton.jit
def write_row_log_sum_exp(partials: tl.tuple, state: tl.tuple, at: At, tile: At) -> None:
    write_row_partial(partials, state[0] + tl.log(state[1]), at, tile)


# Groups of G neighbouring columns. G and a slice's width are powers of two, so either the slice holds whole groups,
# or it lies inside one. A piece is the part of a group that one slice holds. G divides N, so none straddles the edge.


@triton.jit
def as_pieces(x: tl.tensor, G: tl.constexpr) -> tl.tensor:
    """[rows, columns] as [rows, pieces, the columns of a piece]."""
    WIDTH: tl.constexpr = min(G, x.shape[1])
    return tl.reshape(x, (x.shape[0], x.shape[1] // WIDTH, WIDTH))


@triton.jit
def piece_addresses(tensor: tl.tuple, like: tl.tensor, at: At, G: tl.constexpr) -> tl.tuple:
    """Where each piece's group lies in an [M, N / G] tensor. `like` is any [rows, pieces] value."""
    pointer, row_stride, group_stride = tensor
    i = (at.row + iota(like, 0))[:, None]
    group = (at.col // G + iota(like, 1))[None, :]
    return pointer + i.to(tl.int64) * row_stride + group.to(tl.int64) * group_stride, (i < at.M) & (group < at.N // G)


@triton.jit
def read_groups(tensor: tl.tuple, at: At, G: tl.constexpr) -> tl.tensor:
    """One load for each piece, repeated over its columns."""
    pieces = as_pieces(at.acc, G)
    pointers, inside = piece_addresses(tensor, tl.sum(pieces, 2), at, G)  # the sum gives its layout, and is never run
    repeated = tl.broadcast(widen(tl.load(pointers, inside))[:, :, None], pieces)[0]
    return relayout(tl.reshape(repeated, at.acc.shape), at.acc)


@triton.jit
def write_pieces(partials: tl.tuple, reduced: tl.tensor, at: At, G: tl.constexpr) -> None:
    """A group that is wider than a slice has one partial for each of its slices."""
    pointers, inside = piece_addresses(partials, reduced, at, G)
    slot = tl.cast(at.col % G // at.acc.shape[1], tl.int64)
    tl.store(pointers + slot * at.M * partials[1], reduced, inside)


@triton.jit
def write_group_sums(partials: tl.tuple, x: tl.tensor, at: At, G: tl.constexpr) -> None:
    write_pieces(partials, tl.sum(as_pieces(fill(x, at), G), 2), at, G)


@triton.jit
def write_group_maxima(partials: tl.tuple, x: tl.tensor, at: At, G: tl.constexpr) -> None:
    write_pieces(partials, tl.reduce(as_pieces(fill(x, at), G), 2, device_math.maximum), at, G)
