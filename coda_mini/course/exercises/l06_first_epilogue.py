"""Exercises of lesson 06, "The first epilogue"."""

import math
import random
from typing import Any

import torch
from torch import Tensor

from coda_mini.course.checks import Epilogue, Kernel, Value, exercise
from coda_mini.course.gemm_cases import CASES, operands, run_raw

LESSON = "06_the_first_epilogue"


def _distance_inputs(M: int, N: int, K: int) -> dict[str, Tensor]:
    a, w = torch.randn(M, K).bfloat16(), torch.randn(N, K).bfloat16()
    return {"a": a, "w": w, "a_sq": a.float().square().sum(1), "w_sq": w.float().square().sum(1)}


def _launch_distances(epilogue: Any, a: Tensor, w: Tensor, a_sq: Tensor, w_sq: Tensor) -> Tensor:
    out = a.new_empty(len(a), len(w))
    run_raw(epilogue, a, w, a_sq, w_sq, out)
    return out


@exercise(
    "squared-distances",
    lesson=LESSON,
    points=2,
    form=Kernel(_launch_distances),
    cases=CASES,
    inputs=_distance_inputs,
    hints={
        "out_of_bounds": "a_sq has M values, one for each row, so load it at `rows` with the mask rows < M. "
        "w_sq has N, so load it at `cols` with the mask cols < N.",
    },
)
def raw_distances(a: Tensor, w: Tensor, a_sq: Tensor, w_sq: Tensor) -> Tensor:
    """Complete an epilogue for distances"""
    return a_sq[:, None] + w_sq - 2 * a @ w.T


@raw_distances.mistake(
    "a_sq was added along the columns. A bare vector broadcasts as if it were laid flat, but there is one a_sq for "
    "each row, so stand it upright with `[:, None]`."
)
def a_sq_laid_flat(a: Tensor, w: Tensor, a_sq: Tensor, w_sq: Tensor) -> Tensor:
    return a_sq + w_sq - 2 * a @ w.T


@raw_distances.mistake(
    "The two vectors are on each other's axes. Row m of the tile comes from a[m], and column n from w[n]. "
    "`[:, None]` gives one value for each row, and `[None, :]` one for each column."
)
def axes_swapped(a: Tensor, w: Tensor, a_sq: Tensor, w_sq: Tensor) -> Tensor:
    return a_sq[None, :] + w_sq[:, None] - 2 * a @ w.T


@raw_distances.mistake("The loads are right. Multiply out (a − w)² again: how many times does a · w occur?")
def product_counted_once(a: Tensor, w: Tensor, a_sq: Tensor, w_sq: Tensor) -> Tensor:
    return raw_distances(a, w, a_sq, w_sq) + a @ w.T


def _branch_inputs(M: int, N: int, K: int) -> dict[str, Tensor]:
    keep = (torch.randperm(M) % 4 > 0) / 0.75
    return operands(M, N, K) | {"residual": torch.randn(M, N).bfloat16(), "keep": keep, "layer_scale": torch.rand(N)}


@exercise("stochastic-depth", lesson=LESSON, points=2, form=Epilogue(), cases=CASES, inputs=_branch_inputs)
def add_branch(a: Tensor, w: Tensor, residual: Tensor, keep: Tensor, layer_scale: Tensor) -> Tensor:
    """Mend stochastic depth"""
    return residual + keep[:, None] * layer_scale * (a @ w.T)


@add_branch.mistake(
    "Whole features were dropped, where whole tokens should be. The line of maths is right. What else decides which "
    "way a vector lies across the tile?"
)
def keep_by_column(a: Tensor, w: Tensor, residual: Tensor, keep: Tensor, layer_scale: Tensor) -> Tensor:
    return residual + keep * layer_scale * (a @ w.T)


@add_branch.mistake(
    "The tokens are now dropped rightly, but layer_scale has moved to the rows with them. It has one value for each "
    "feature, and features are columns."
)
def scale_by_row(a: Tensor, w: Tensor, residual: Tensor, keep: Tensor, layer_scale: Tensor) -> Tensor:
    return residual + (keep * layer_scale)[:, None] * (a @ w.T)


@add_branch.mistake(
    "Both vectors are on the wrong axis. A kind names what each value belongs to: a Row input has one value for each "
    "row, and a Col input one for each column."
)
def kinds_swapped(a: Tensor, w: Tensor, residual: Tensor, keep: Tensor, layer_scale: Tensor) -> Tensor:
    return residual + keep * layer_scale[:, None] * (a @ w.T)


def _alibi_inputs(M: int, N: int, K: int) -> dict[str, Any]:
    numbers = {"scale": random.randint(3, 7) / 10, "slope": random.randint(5, 15) / 100}
    return operands(M, N, K) | {"position": torch.randint(N, (M,))} | numbers


def _ago(position: Tensor, w: Tensor) -> Tensor:
    """How many places before each query each key stands."""
    return position[:, None] - torch.arange(len(w))


@exercise(
    "alibi-scores",
    lesson=LESSON,
    points=4,
    form=Epilogue(),
    cases=CASES,
    inputs=_alibi_inputs,
    hints={
        "wrong_inputs": "The check passes `position`, `scale` and `slope` by name, so the epilogue needs a parameter "
        "for each, with its kind. The keys' numbers are not passed: ask for them with a parameter of kind ColIndex.",
    },
)
def alibi(a: Tensor, w: Tensor, position: Tensor, scale: float, slope: float) -> Tensor:
    """Write masked attention scores"""
    ago = _ago(position, w)
    return (scale * a @ w.T - slope * ago).masked_fill(ago < 0, -math.inf)


@alibi.mistake("Only the key at the query's own position is wrong. A token may look at itself: that distance is 0.")
def own_position_masked(a: Tensor, w: Tensor, position: Tensor, scale: float, slope: float) -> Tensor:
    return alibi(a, w, position, scale, slope).masked_fill(_ago(position, w) == 0, -math.inf)


@alibi.mistake("The mask is right, but distant keys are rewarded. The penalty, slope × distance, is subtracted.")
def distance_rewarded(a: Tensor, w: Tensor, position: Tensor, scale: float, slope: float) -> Tensor:
    return alibi(a, w, position, scale, -slope)


@alibi.mistake(
    "Later keys have a score of 0, which a softmax would turn into a weight of exp(0) = 1. They need -float('inf')."
)
def masked_with_zero(a: Tensor, w: Tensor, position: Tensor, scale: float, slope: float) -> Tensor:
    return alibi(a, w, position, scale, slope).nan_to_num(neginf=0.0)


@alibi.mistake("The scores are right, but later keys have them too. Choose between two values with `coda.where`.")
def not_masked(a: Tensor, w: Tensor, position: Tensor, scale: float, slope: float) -> Tensor:
    return scale * a @ w.T - slope * _ago(position, w)


@alibi.mistake("`position` lies along the columns. There is one for each query, and the queries are the rows.")
def position_by_column(a: Tensor, w: Tensor, position: Tensor, scale: float, slope: float) -> Tensor:
    ago = position - torch.arange(len(w))
    return (scale * a @ w.T - slope * ago).masked_fill(ago < 0, -math.inf)


@exercise(
    "chain-bytes",
    lesson=LESSON,
    points=2,
    form=Value(),
    tolerance=0.01,
    hints={"": "List each launch's reads and its write. Each is 2 bytes an element, but for the mask, which is 1."},
)
def bytes_each() -> dict[str, int]:
    """Estimate the bytes of a chain"""
    # Unfused: the GEMM's store, then bias and ReLU, the mask, and the residual, each with its loads and its store.
    return {"unfused": 2 + (2 + 2) + (2 + 1 + 2) + (2 + 2 + 2), "fused": 1 + 2 + 2, "training": 1 + 2 + 2 + 2}


@bytes_each.mistake("The fused counts are right. Unfused, the GEMM must first store y, for the next kernel to load.")
def product_never_stored() -> dict[str, int]:
    return bytes_each() | {"unfused": bytes_each()["unfused"] - 2}


@bytes_each.mistake(
    "The unfused count is right. Fusion removes only what one kernel passed to the next. The mask and the residual "
    "come from elsewhere, so the epilogue must still load them."
)
def inputs_are_free() -> dict[str, int]:
    return bytes_each() | {"fused": 2, "training": 4}


@bytes_each.mistake("That is one too many. An element of the mask takes one byte, not two.")
def mask_of_two_bytes() -> dict[str, int]:
    return {name: count + 1 for name, count in bytes_each().items()}


@bytes_each.mistake("Only `training` is wrong. y is stored for later, but the epilogue still has it, so loads nothing.")
def product_read_back() -> dict[str, int]:
    return bytes_each() | {"training": bytes_each()["training"] + 2}
