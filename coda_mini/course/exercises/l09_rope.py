"""Exercises of lesson 09, "RoPE"."""

import math
from typing import Any

import torch
from torch import Tensor

from coda_mini.course.checks import Epilogue, Formula, Kernel, exercise
from coda_mini.course.exercises.l08_swiglu import neighbours
from coda_mini.course.gemm_cases import operands, run_raw

LESSON = "09_rope"
PATCH_HEAD = 32
Lookup = tuple[Tensor, Tensor]  # a table, and each token's row in it


def _table(length: int, width: int) -> Tensor:
    """Every angle is random, so that no pair turns too slowly for a mistake in it to show."""
    angles = 2 * math.pi * torch.rand(length, width // 2)
    return torch.stack([angles.cos(), angles.sin()], -1).flatten(1)


def _turn(u: Tensor, v: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    return u * cos - v * sin, v * cos + u * sin


def _rope(z: Tensor, entries: Tensor) -> Tensor:
    """Turn each pair of `z` by the (cos, sin) that lies over it."""
    return torch.stack(_turn(*neighbours(z), *neighbours(entries)), -1).flatten(-2)


def _backwards(table: Tensor) -> Tensor:
    return table * table.new_tensor([1, -1]).repeat(table.shape[1] // 2)


def _partial_inputs(M: int, N: int, K: int, rotary: int) -> dict[str, Tensor]:
    return operands(M, N, K) | {"table": _table(M + 8, rotary), "positions": torch.randint(M + 8, (M,))}


def _launch_partial(epilogue: Any, a: Tensor, w: Tensor, table: Tensor, positions: Tensor, head: int) -> Tensor:
    out = a.new_empty(len(a), len(w))
    args: tuple[Any, ...] = table, positions, *table.shape, head, out
    run_raw(epilogue, a, w, *args)
    return out


@exercise(
    "partial-rope",
    lesson=LESSON,
    points=3,
    form=Kernel(_launch_partial),
    cases=[
        {"M": 32, "N": 64, "K": 16, "head": 32, "rotary": 16},
        {"M": 64, "N": 128, "K": 32, "head": 64, "rotary": 16},
        {"M": 45, "N": 72, "K": 33, "head": 24, "rotary": 10},
    ],
    inputs=_partial_inputs,
    hints={"out_of_bounds": "The table is [length, rotary], so its strides are (rotary, 1) and its width is rotary."},
)
def raw_partial_rope(a: Tensor, w: Tensor, table: Tensor, positions: Tensor, head: int, rotary: int) -> Tensor:
    """Complete a partial RoPE"""
    z = (a @ w.T).unflatten(1, (-1, head))
    return torch.cat([_rope(z[..., :rotary], table[positions][:, None]), z[..., rotary:]], -1).flatten(1)


@raw_partial_rope.mistake(
    "The turned features are right, and the others are 0. Past the table's edge load_tile gives cos = sin = 0, which "
    "wipes a pair out. Choose between the turned tile and `acc` with tl.where."
)
def rest_wiped(a: Tensor, w: Tensor, table: Tensor, positions: Tensor, head: int, rotary: int) -> Tensor:
    return raw_partial_rope(a, w, table, positions, head, rotary) * (torch.arange(len(w)) % head < rotary)


@raw_partial_rope.mistake(
    "Only the first head was turned. Every head turns its first `rotary` features, so compare a column's place in its "
    "head, and not the column itself."
)
def first_head_only(a: Tensor, w: Tensor, table: Tensor, positions: Tensor, head: int, rotary: int) -> Tensor:
    return raw_partial_rope(a, w, table, positions, len(w), rotary)


@raw_partial_rope.mistake("The pairs turn the wrong way. (1, 0) must go to (cos, sin): the minus is in the new u.")
def turned_backwards(a: Tensor, w: Tensor, table: Tensor, positions: Tensor, head: int, rotary: int) -> Tensor:
    return raw_partial_rope(a, w, _backwards(table), positions, head, rotary)


@raw_partial_rope.mistake("You looked the angles up by `rows`. A token's row is not its position: use `position`.")
def row_for_position(a: Tensor, w: Tensor, table: Tensor, head: int, rotary: int) -> Tensor:
    return raw_partial_rope(a, w, table, torch.arange(len(a)), head, rotary)


def _reorder(w: Tensor, head: int, front: Tensor) -> Tensor:
    """Put the first rows of each head in the order `front`."""
    return w.unflatten(0, (-1, head))[:, torch.cat([front, torch.arange(len(front), head)])].flatten(0, 1)


def _by_turns(rows: int) -> Tensor:
    return torch.arange(rows).view(2, -1).T.flatten()


@exercise(
    "partial-checkpoint",
    lesson=LESSON,
    points=2,
    cases=[
        {"heads": 2, "head": 12, "rotary": 6},
        {"heads": 3, "head": 8, "rotary": 8},
        {"heads": 5, "head": 80, "rotary": 32},
    ],
    inputs=lambda heads, head, rotary: {"w": torch.randn(heads * head, 4), "head": head, "rotary": rotary},
)
def partial_to_neighbours(w: Tensor, head: int, rotary: int) -> Tensor:
    """Mend a checkpoint's conversion"""
    return _reorder(w, head, _by_turns(rotary))


@partial_to_neighbours.mistake(
    "Row 0 of each head was given row head / 2 as its partner, which this model may not even turn. Of what are the "
    "two halves the halves?"
)
def whole_head(w: Tensor, head: int) -> Tensor:
    return _reorder(w, head, _by_turns(head))


@partial_to_neighbours.mistake(
    "The right rows moved, but the other way: from neighbours to halves. The rows start as [2, rotary / 2], and must "
    "be read off as [rotary / 2, 2]."
)
def the_way_back(w: Tensor, head: int, rotary: int) -> Tensor:
    return _reorder(w, head, _by_turns(rotary).argsort())


@partial_to_neighbours.mistake("The first head is right, and the others are untouched. Each head has its own halves.")
def one_head_converted(w: Tensor, rotary: int) -> Tensor:
    return _reorder(w, len(w), _by_turns(rotary))


def _patch_inputs(M: int, N: int, K: int) -> dict[str, Any]:
    table = _table(14, PATCH_HEAD // 2)
    return operands(M, N, K) | {axis: (table, torch.randint(14, (M,))) for axis in ("down", "across")}


def _by_runs(a: Tensor, w: Tensor, first: Lookup, second: Lookup, run: int) -> Tensor:
    """Turn `run` columns by the first look-up, the next `run` by the second, and so on."""
    entries = [table[positions].repeat(1, len(w) // table.shape[1]) for table, positions in (first, second)]
    return _rope(a @ w.T, torch.where(torch.arange(len(w)) % (2 * run) < run, entries[0], entries[1]))


@exercise(
    "patch-rope",
    lesson=LESSON,
    points=4,
    form=Epilogue(),
    cases=[{"M": 32, "N": 64, "K": 16}, {"M": 64, "N": 128, "K": 48}, {"M": 45, "N": 96, "K": 33}],
    inputs=_patch_inputs,
    hints={
        "wrong_inputs": "The check passes `down` and `across` by name, each as (table, positions), so the epilogue "
        "needs a Table parameter for each. It takes `acc: Pair`, and returns a Pair.",
    },
)
def patch_rope(a: Tensor, w: Tensor, down: Lookup, across: Lookup) -> Tensor:
    """Write RoPE for an image"""
    return _by_runs(a, w, down, across, PATCH_HEAD // 2)


@patch_rope.mistake("The two halves have each other's angles. A head's first 8 pairs turn by `down`.")
def axes_exchanged(a: Tensor, w: Tensor, down: Lookup, across: Lookup) -> Tensor:
    return patch_rope(a, w, across, down)


@patch_rope.mistake(
    "Whole heads take `down` and `across` by turns. With `acc: Pair`, ColIndex counts pairs, and a head of 32 "
    "features has only 16 of them."
)
def counted_columns(a: Tensor, w: Tensor, down: Lookup, across: Lookup) -> Tensor:
    return _by_runs(a, w, down, across, PATCH_HEAD)


@patch_rope.mistake(
    "The first head is right, and the others turn by `across` alone. ColIndex runs on across the heads: find a "
    "pair's place in its head with %."
)
def no_remainder(a: Tensor, w: Tensor, down: Lookup, across: Lookup) -> Tensor:
    first = torch.arange(len(w)) < PATCH_HEAD
    return torch.where(first, patch_rope(a, w, down, across), patch_rope(a, w, across, across))


def _key_inputs(M: int) -> dict[str, Tensor]:
    u, v, old, new = torch.randn(4, M, dtype=torch.float64)
    return {"u": u, "v": v, "cos_old": old.cos(), "sin_old": old.sin(), "cos_new": new.cos(), "sin_new": new.sin()}


@exercise("move-key", lesson=LESSON, points=3, form=Formula(), cases=[{"M": 12}, {"M": 30}], inputs=_key_inputs)
def moved_key(
    u: Tensor, v: Tensor, cos_old: Tensor, sin_old: Tensor, cos_new: Tensor, sin_new: Tensor
) -> tuple[Tensor, Tensor]:
    """Derive the move of a turned key"""
    return _turn(*_turn(u, v, cos_old, -sin_old), cos_new, sin_new)


@moved_key.mistake("That turns the key by the new angle on top of the old one, which (u, v) already has. Undo that.")
def old_turn_kept(u: Tensor, v: Tensor, cos_new: Tensor, sin_new: Tensor) -> tuple[Tensor, Tensor]:
    return _turn(u, v, cos_new, sin_new)


@moved_key.mistake("That turns the key by the old angle a second time. To undo a turn, change the sign of its sine.")
def old_turn_repeated(
    u: Tensor, v: Tensor, cos_old: Tensor, sin_old: Tensor, cos_new: Tensor, sin_new: Tensor
) -> tuple[Tensor, Tensor]:
    return moved_key(u, v, cos_old, -sin_old, cos_new, sin_new)


@moved_key.mistake("That turns the key by old − new. It has to arrive at the new angle, so the turn is new − old.")
def moved_the_other_way(
    u: Tensor, v: Tensor, cos_old: Tensor, sin_old: Tensor, cos_new: Tensor, sin_new: Tensor
) -> tuple[Tensor, Tensor]:
    return moved_key(u, v, cos_new, sin_new, cos_old, sin_old)


@moved_key.mistake(
    "The angles subtract, but their cosines and sines do not. Make two turns, or use the lesson's formulas for the "
    "cosine and the sine of a difference."
)
def entries_subtracted(
    u: Tensor, v: Tensor, cos_old: Tensor, sin_old: Tensor, cos_new: Tensor, sin_new: Tensor
) -> tuple[Tensor, Tensor]:
    return _turn(u, v, cos_new - cos_old, sin_new - sin_old)
