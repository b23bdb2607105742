"""Causes that show in the pattern of an error, whatever the exercise. A pattern that is not clear names nothing."""

import torch

from coda_mini.course.checks.error_map import Tile, as_matrix
from coda_mini.course.checks.unwritten_outputs import unwritten
from coda_mini.measure.compare import Comparison, agree

Diagnosis = tuple[str, str]  # cause, hint
ENOUGH = 8  # fewer elements than this can fall into a pattern by chance

TRANSPOSED = "transposed", "The values are right, but transposed. Rows and columns have changed places somewhere."


def find_pattern(comparison: Comparison, tile: Tile | None) -> Diagnosis:
    """The first clear pattern in a failed comparison, or two empty strings."""
    return (
        _never_written(comparison, tile)
        or _not_finite(comparison)
        or _rearranged(comparison)
        or _by_tile(comparison, tile)
        or _clamped(comparison)
        or _rescaled(comparison)
        or _shifted(comparison)
        or _rounded(comparison)
        or ("", "")
    )


def _regions(shape: torch.Size, tile: Tile) -> tuple[torch.Tensor, torch.Tensor]:
    """Which elements lie in the first tile, and which in a tile that the edge cuts short."""
    rows, columns = torch.arange(shape[0])[:, None], torch.arange(shape[1])[None, :]
    first = (rows < tile[0]) & (columns < tile[1])
    # Along an axis that one tile covers, every tile is short, so being short tells no tile from another.
    whole = [size - size % step if size > step else size for size, step in zip(shape, tile, strict=True)]
    return first, (rows >= whole[0]) | (columns >= whole[1])


def _never_written(comparison: Comparison, tile: Tile | None) -> Diagnosis | None:
    missing = as_matrix(unwritten(comparison.got))
    if not missing.any():
        return None
    if missing.all():
        return "unwritten", (
            "Nothing was written to the output. Is there a store, does it go to the tensor that is returned, "
            "and does the grid hold at least one program?"
        )
    if tile:
        first, edge = _regions(missing.shape, tile)
        if torch.equal(missing, ~first) and not torch.equal(missing, edge):
            return "one_tile", (
                "Only the first tile was written. Either the grid has one program, or every program works on the "
                "same place: the offsets must depend on tl.program_id."
            )
        if torch.equal(missing, edge):
            return "edge_tile", (
                "The whole tiles were written, and the short ones at the edge were not. Does the grid round up? "
                "`n // TILE` drops the last tile; `triton.cdiv(n, TILE)` keeps it."
            )
    return "unwritten", (
        "Part of the output was never written. Between them, the programs must cover every element: "
        "check the grid, the offsets of the store and its mask."
    )


def _not_finite(comparison: Comparison) -> Diagnosis | None:
    got, want = comparison.got, comparison.want
    strays = got[~got.isfinite() & comparison.wrong]
    if torch.isin(strays, want[want.isinf()].to(got.dtype)).all():  # none, or an infinity that is meant to be written
        infinite = want[want.isinf()]
        if len(strays):
            return "misplaced_infinity", (
                f"The wrong elements are set to {float(infinite[0])}. Look at the condition that chooses them, and at "
                "which way round its two values stand."
            )
        if len(infinite) and (want.isinf() | ~comparison.wrong).all():
            return "misplaced_infinity", (
                f"The only wrong elements are those that should be {float(infinite[0])}. They need that very value, "
                "not a large number, and the condition must choose them all."
            )
        return None
    return "nan", (
        "NaN and infinity come from 0 / 0, inf - inf, the root or log of a negative number, or a value too large for "
        "its format: fp16 ends at 65,504, and exp overflows fp32 beyond 88."
    )


def _rearranged(comparison: Comparison) -> Diagnosis | None:
    got, want, tolerance = comparison.got, comparison.want, comparison.tolerance
    if got.numel() < ENOUGH:
        return None
    if got.ndim >= 2 and agree(got.mT, want, tolerance):
        return TRANSPOSED
    if got.shape[-1] % 2 == 0 and agree(got.unflatten(-1, (-1, 2)).flip(-1).flatten(-2), want, tolerance):
        return "swapped_pair", "The values are right, but the two columns of each pair have changed places."
    return None


def _by_tile(comparison: Comparison, tile: Tile | None) -> Diagnosis | None:
    if tile is None:
        return None
    wrong = as_matrix(comparison.wrong)
    first, edge = _regions(wrong.shape, tile)
    if wrong[first].any() or first.sum() < ENOUGH:
        return None
    if not wrong[~edge].any() and (~edge & ~first).any() and wrong[edge].double().mean() > 0.25:
        return "edge_tile", (
            "Every whole tile is right. Only tiles that the edge cuts short are wrong, so look at the masks, "
            "and at the value (`other=`) that a masked load gives to the elements past the edge."
        )
    if wrong[~first].double().mean() > 0.9 and (~edge & ~first).any():
        return "one_tile", (
            "The first tile is right and the others are not. The first program's id is 0, which hides a missing or "
            "wrong offset: does every load and store move with tl.program_id as it should?"
        )
    return None


def _rescaled(comparison: Comparison) -> Diagnosis | None:
    got, want = as_matrix(comparison.got).double(), as_matrix(comparison.want).double()
    if got.numel() < ENOUGH:
        return None
    if not got.any():
        return "zeros", "Every value is zero. Is the result ever computed, and stored in what you return?"

    def factors(*dims: int) -> torch.Tensor | None:
        """The best factors that are constant along `dims`, if they explain the error, and with room to spare."""
        factor = (got * want).sum(dims, keepdim=True) / want.square().sum(dims, keepdim=True)
        fit = Comparison(got, want * factor, comparison.tolerance)
        clear = got.numel() >= ENOUGH * factor.numel() and fit.agrees and 4 * fit.overall < comparison.overall
        return factor if clear else None

    if (factor := factors(0, 1)) is not None:
        return "constant_factor", f"Every value is {float(factor):.5g} times what it should be. Look for a constant."
    for axis, dim in (("row", 1), ("column", 0)):
        # Where many are right as they are, or wiped out, the fit says nothing about a scale.
        if (factor := factors(dim)) is not None and ((factor - 1).abs() < 0.01).double().mean() < 0.25:
            return f"{axis}_factor", (
                f"Each {axis} is right but for one factor ({float(factor.min()):.4g} to {float(factor.max()):.4g}). "
                f"So the fault is in a number that a whole {axis} shares: a scale that is missing, or a sum over "
                "the wrong elements."
            )
    return None


def _shifted(comparison: Comparison) -> Diagnosis | None:
    difference = as_matrix(comparison.difference)
    if comparison.wrong.double().mean() < 0.6:
        return None
    for axis, dims in (("", (0, 1)), ("row", (1,)), ("column", (0,))):
        shift = difference.mean(dims, keepdim=True)
        fit = Comparison(as_matrix(comparison.got) - shift, as_matrix(comparison.want), comparison.tolerance)
        if difference.numel() >= ENOUGH * shift.numel() and fit.agrees and 4 * fit.overall < comparison.overall:
            if not axis:
                return (
                    "constant_offset",
                    f"Every value is off by {float(shift):+.5g}. Look for a term that is constant.",
                )
            return f"{axis}_offset", (
                f"Each {axis} is right but for one number that is added to all of it ({float(shift.min()):.4g} to "
                f"{float(shift.max()):.4g}). So the fault is in a term that a whole {axis} shares."
            )
    return None


def _clamped(comparison: Comparison) -> Diagnosis | None:
    got, want = comparison.got[comparison.wrong], comparison.want[comparison.wrong]
    if len(got) < ENOUGH or comparison.wrong.all() or len(got.unique()) > 1 or len(want.unique()) < ENOUGH:
        return None
    limit, side = float(got[0]), "above" if (want > got).all() else "below"
    beyond = comparison.want > limit if side == "above" else comparison.want < limit
    if (beyond | ~comparison.wrong).all() and (comparison.got[beyond] == limit).all():
        return "clamped", (
            f"Every value that should be {side} {limit:g} is {limit:g}. Something limits the values, such as a clamp "
            "or a ReLU, and the result itself must not be limited."
        )
    return None


def _rounded(comparison: Comparison) -> Diagnosis | None:
    got, difference = comparison.got.flatten(), comparison.difference.flatten()
    if comparison.overall > 0.03 or got.numel() < ENOUGH or not got.is_floating_point():
        return None
    narrow = [dtype for dtype in (torch.bfloat16, torch.float16) if torch.equal(got.to(dtype).to(got.dtype), got)]
    rounded_at_the_end = bool(narrow) and comparison.overall < torch.finfo(narrow[0]).eps / 2
    # A wrong formula moves like values alike. Rounding pushes each its own way, and spares almost none.
    sign = difference[comparison.want.flatten().argsort()].sign()
    noise = got.numel() >= 256 and abs(float((sign[1:] * sign[:-1]).mean())) < 0.15
    widespread = float((comparison.errors.flatten() > comparison.overall / 10).double().mean()) > 0.6
    if not (rounded_at_the_end or (noise and widespread)):
        return None
    return "low_precision", (
        "The errors are small and scattered, as rounding errors are. Keep sums and every value on the way in fp32, "
        "and round once, when you store."
    )
