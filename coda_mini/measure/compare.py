"""Do two results agree? Races, tuning, the exercises' checks and the verifier all ask here.

Two tensors agree when both of these hold:

    overall:        ‖got − want‖ / ‖want‖                 ≤ tolerance
    each element:   |got − want| / (|want| + usual size)  ≤ 5 · tolerance

The first alone would pass a large tensor with one tile missing. The usual size is there because cancellation makes
some elements tiny without making their errors tiny. There is no absolute tolerance, so zeros never pass for small
values.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

# Against a result in fp64. For the 16-bit formats, about five times the error of rounding a right result once.
TOLERANCES = {torch.bfloat16: 8e-3, torch.float16: 1e-3, torch.float32: 2e-5, torch.float64: 1e-6}
# Between two programs that both round, many times and at different steps. float32 gets the allowance of TF32, which
# is what tensor cores make of it.
RACE_TOLERANCES = {torch.bfloat16: 3e-2, torch.float16: 5e-3, torch.float32: 2e-3, torch.float64: 1e-9}
WORST_ELEMENT = 5  # one element may be this many times further out than the whole
CHUNK = 1 << 23  # elements widened to fp64 at a time: a whole tensor of logits would not fit

Chunk = tuple[slice, slice]  # rows and columns


class Disagreement(AssertionError):
    """Contestants do not compute the same thing, so their times cannot be compared."""


class Errors(NamedTuple):
    """The two relative errors of the rule above."""

    overall: float
    worst: float

    @classmethod
    def allowed_by(cls, tolerance: float) -> "Errors":
        return cls(tolerance, WORST_ELEMENT * tolerance)

    def within(self, allowed: "Errors") -> bool:
        return self.overall <= allowed.overall and self.worst <= allowed.worst


@dataclass(frozen=True)
class Comparison:
    """Two tensors of one shape. The verdict is reached in chunks, so they may be as large as memory allows."""

    got: Tensor
    want: Tensor
    tolerance: float = 0.0
    least_scale: float = 0.0  # how large `want` would usually be, where its own elements are too few to say

    @property
    def agrees(self) -> bool:
        return self.measured.within(Errors.allowed_by(self.tolerance))

    @property
    def overall(self) -> float:
        return self.measured.overall

    @cached_property
    def measured(self) -> Errors:
        distance = worst = 0.0
        for chunk in self._chunks():
            difference = self._difference(chunk)
            distance = math.hypot(distance, float(difference.norm()))
            worst = max(worst, float(self._errors(chunk, difference).max()))
        size = self.scale * math.sqrt(self._squares.finite)
        return Errors(distance / size if size else math.inf if distance else 0.0, worst)

    @cached_property
    def scale(self) -> float:
        """The root mean square of the finite elements of `want`."""
        return max(math.sqrt(float(self._squares.by_row.sum()) / max(self._squares.finite, 1)), self.least_scale)

    # These three are as large as the tensors, and are for explaining a small one's disagreement.

    @cached_property
    def difference(self) -> Tensor:
        """got - want: zero where both are the same NaN or infinity, and infinite where only one is."""
        return self._difference(_WHOLE).reshape(self.want.shape)

    @cached_property
    def errors(self) -> Tensor:
        """Each element's error, relative to its own size plus the usual size."""
        return self._errors(_WHOLE, self._difference(_WHOLE)).reshape(self.want.shape)

    @cached_property
    def wrong(self) -> Tensor:
        """Which elements are to blame; none if the tensors agree."""
        outliers = self.errors > WORST_ELEMENT * self.tolerance
        if outliers.any() or self.overall <= self.tolerance:
            return outliers
        return self.difference.abs() > self.tolerance * self.scale

    def _difference(self, chunk: Chunk) -> Tensor:
        got, want = (matrix[chunk].to(self.want.device, torch.float64) for matrix in self._matrices)
        same = (got == want) | (got.isnan() & want.isnan())  # a masked logit is -inf on both sides
        return (got - want).nan_to_num_(math.inf, math.inf, -math.inf).masked_fill_(same, 0.0)

    def _errors(self, chunk: Chunk, difference: Tensor) -> Tensor:
        size = self._matrices[1][chunk].double().nan_to_num(0.0, 0.0, 0.0).abs_() + self._usual_size(chunk)
        return (difference.abs() / size).masked_fill_(difference == 0, 0.0)

    def _usual_size(self, chunk: Chunk) -> Tensor | float:
        """The root mean square of the tensor, or of the element's row or column where that is larger.

        One token or one channel can be far larger than the rest, and its rounding errors are then larger too.
        """
        (rows, columns), (height, width) = chunk, self._matrices[1].shape
        if min(height, width) < 2:
            return self.scale
        of_rows, of_columns = self._squares.by_row[rows, None] / width, self._squares.by_column[columns] / height
        return torch.maximum(of_rows.sqrt(), of_columns.sqrt()).clamp_min_(self.scale)

    @cached_property
    def _squares(self) -> "_SumsOfSquares":
        want = self._matrices[1]
        by_row, by_column = (torch.zeros(size, dtype=torch.float64, device=want.device) for size in want.shape)
        finite = 0
        for rows, columns in self._chunks():
            part = want[rows, columns].double()
            finite += int(part.isfinite().sum())
            squares = part.nan_to_num(0.0, 0.0, 0.0).square_()
            by_row[rows] += squares.sum(1)
            by_column[columns] += squares.sum(0)
        return _SumsOfSquares(by_row, by_column, finite)

    @cached_property
    def _matrices(self) -> tuple[Tensor, Tensor]:
        """`got` and `want` as rows of their last axis. A vector is one row."""
        got, want = (torch.atleast_2d(tensor.detach()).flatten(0, -2) for tensor in (self.got, self.want))
        return got, want

    def _chunks(self) -> Iterator[Chunk]:
        height, width = self._matrices[1].shape
        rows = max(1, CHUNK // max(width, 1))
        for top, left in itertools.product(range(0, height, rows), range(0, width, CHUNK)):
            yield slice(top, top + rows), slice(left, left + CHUNK)


_WHOLE = slice(None), slice(None)


class _SumsOfSquares(NamedTuple):
    by_row: Tensor
    by_column: Tensor
    finite: int  # how many elements went into them


def agree(got: Any, want: Any, tolerance: float, least_scale: float = 0.0) -> bool:
    """Whether one part of a result is right: a tensor within the tolerance, anything else exactly."""
    if not isinstance(want, Tensor):
        if isinstance(want, set | frozenset):
            return isinstance(got, set | frozenset) and got == want
        return type(got) is type(want) and bool(got == want)
    if not isinstance(got, Tensor) or got.shape != want.shape:
        return False
    return Comparison(got, want, tolerance, least_scale).agrees


def rms(values: Tensor) -> float:
    return float(values.square().mean().sqrt()) if values.numel() else 0.0


def tensors_of(result: Any) -> list[Tensor]:
    """The tensors in a result: a tensor, a number, or tuples, lists and dicts of them. Dicts go by sorted key."""
    if isinstance(result, Tensor):
        return [result.detach()]
    if isinstance(result, int | float):
        return [torch.tensor(result, dtype=torch.float64)]
    if isinstance(result, dict):
        result = [result[key] for key in sorted(result)]
    if isinstance(result, tuple | list):
        return [tensor for item in result for tensor in tensors_of(item)]
    raise TypeError(f"A result must be a tensor or a tuple of tensors, but this one holds {result!r:.60}.")


def narrowest(values: Any) -> torch.dtype:
    """The floating-point format with the fewest digits among the tensors in `values`."""
    dtypes = {leaf.dtype for leaf in tree_leaves(values) if isinstance(leaf, Tensor)}
    return next((dtype for dtype in TOLERANCES if dtype in dtypes), torch.float64)


def tolerance_for(inputs: Any, chosen: float | Mapping[torch.dtype, float] | None = None) -> float:
    """The error allowed against fp64: `chosen` if it is a number, or else that of the inputs' narrowest format."""
    if isinstance(chosen, int | float):
        return chosen
    return {**TOLERANCES, **(chosen or {})}[narrowest(inputs)]


def race_tolerance(tensors: Iterable[Tensor]) -> float:
    """The error allowed between two contestants, by the coarsest dtype: 0.25 for fp8, and 0 for integers alone."""
    return max((RACE_TOLERANCES.get(t.dtype, 0.25) for t in tensors if t.is_floating_point()), default=0.0)
