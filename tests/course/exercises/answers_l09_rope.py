import sympy
import torch
import triton
import triton.language as tl

import coda_mini as coda
from coda_mini import ColIndex, Pair, Table
from coda_mini.course.tiled_gemm import load_tile, store_tile


def partial(bug):
    BUG = tl.constexpr(bug)

    @triton.jit
    def raw_partial_rope(acc, rows, cols, M, N, args):
        table_ptr, positions_ptr, length, rotary, head, out_ptr = args
        position = rows if BUG == "rows" else tl.load(positions_ptr + rows, rows < M, other=0)
        first = tl.split(tl.reshape(cols, (cols.shape[0] // 2, 2)))[0]
        place = first if BUG == "no %" else first % head
        stride = head if BUG == "stride" else rotary
        cos = load_tile(table_ptr, position, place, length, rotary, (stride, 1))
        sin = load_tile(table_ptr, position, place + 1, length, rotary, (stride, 1))
        if BUG != "no where":
            cos = tl.where(place[None, :] < rotary, cos, 1.0)
        if BUG == "backwards":
            sin = -sin
        u, v = tl.split(tl.reshape(acc, (acc.shape[0], acc.shape[1] // 2, 2)))
        store_tile(out_ptr, tl.interleave(cos * u - sin * v, sin * u + cos * v), rows, cols, M, N)

    return raw_partial_rope


def converter(bug):
    def partial_to_neighbours(w, head, rotary):
        out, span = w.clone(), head if bug == "as given" else rotary
        for start in range(0, head if bug == "one head" else len(w), head):
            old, new = w[start : start + span], out[start : start + span]
            if bug == "back":
                new[:] = torch.cat([old[0::2], old[1::2]])
            else:
                new[0::2], new[1::2] = old.chunk(2)
        return out

    return partial_to_neighbours


def turn(u, v, cos, sin):
    return u * cos - v * sin, u * sin + v * cos


def choose(condition, acc, first, second):
    return tuple(coda.where(condition, x, y) for x, y in zip(turn(*acc, *first), turn(*acc, *second), strict=True))


@coda.epilogue
def patches(acc: Pair, across: Table, down: Table, j: ColIndex) -> Pair:
    return choose(j // 8 % 2 == 1, acc, across, down)


@coda.epilogue
def exchanged(acc: Pair, down: Table, across: Table, j: ColIndex) -> Pair:
    return choose(j % 16 < 8, acc, across, down)


@coda.epilogue
def in_columns(acc: Pair, down: Table, across: Table, j: ColIndex) -> Pair:
    return choose(j % 32 < 16, acc, down, across)


@coda.epilogue
def unwrapped(acc: Pair, down: Table, across: Table, j: ColIndex) -> Pair:
    return choose(j < 8, acc, down, across)


u, v, cos_old, sin_old, cos_new, sin_new = sympy.symbols("u v cos_old sin_old cos_new sin_new")

ANSWERS = [
    ("partial-rope", partial(""), "passed"),
    ("partial-rope", partial("no where"), "rest_wiped"),
    ("partial-rope", partial("no %"), "first_head_only"),
    ("partial-rope", partial("backwards"), "turned_backwards"),
    ("partial-rope", partial("rows"), "row_for_position"),
    ("partial-rope", partial("stride"), "out_of_bounds"),
    ("partial-checkpoint", converter(""), "passed"),
    ("partial-checkpoint", converter("as given"), "whole_head"),
    ("partial-checkpoint", converter("back"), "the_way_back"),
    ("partial-checkpoint", converter("one head"), "one_head_converted"),
    ("patch-rope", patches, "passed"),
    ("patch-rope", exchanged, "axes_exchanged"),
    ("patch-rope", in_columns, "counted_columns"),
    ("patch-rope", unwrapped, "no_remainder"),
    ("move-key", turn(*turn(u, v, cos_new, sin_new), cos_old, -sin_old), "passed"),
    ("move-key", turn(u, v, cos_new, sin_new), "old_turn_kept"),
    ("move-key", turn(*turn(u, v, cos_old, sin_old), cos_new, sin_new), "old_turn_repeated"),
    ("move-key", turn(*turn(u, v, cos_new, -sin_new), cos_old, sin_old), "moved_the_other_way"),
    ("move-key", turn(u, v, cos_new - cos_old, sin_new - sin_old), "entries_subtracted"),
]
