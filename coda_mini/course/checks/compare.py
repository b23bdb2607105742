"""Whether a result agrees with its fp64 specification, overall and in its worst element."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from coda_mini.course.checks.values import Named, tensors_in

# For the 16-bit formats, about five times the error of rounding a right result once.
TOLERANCES = {torch.bfloat16: 8e-3, torch.float16: 1e-3, torch.float32: 2e-5, torch.float64: 1e-6}
WORST_ELEMENT = 5  # one element may be this many times further out than the whole


def tolerance_for(inputs: Named, chosen: float | Mapping[torch.dtype, float] | None = None) -> float:
    """The relative error allowed: `chosen` if it is a number, or else that of the narrowest float among the inputs."""
    if isinstance(chosen, int | float):
        return chosen
    return {**TOLERANCES, **(chosen or {})}[narrowest(inputs)]


def narrowest(values: Any) -> torch.dtype:
    """The floating-point format with the fewest digits among the tensors in `values`."""
    dtypes = {tensor.dtype for tensor in tensors_in(values)}
    return next((dtype for dtype in TOLERANCES if dtype in dtypes), torch.float64)


def rms(values: torch.Tensor) -> float:
    return float(values.square().mean().sqrt()) if values.numel() else 0.0


@dataclass(frozen=True)
class Comparison:
    """Two tensors of one shape. There is no absolute tolerance, so zeros never pass for small values."""

    got: torch.Tensor
    want: torch.Tensor
    tolerance: float
    least_scale: float = 0.0  # how large `want` would usually be, where its own elements are too few to say

    @cached_property
    def scale(self) -> float:
        return max(rms(self.want[self.want.isfinite()].double()), self.least_scale)

    @cached_property
    def difference(self) -> torch.Tensor:
        """got - want: zero where both are the same NaN or infinity, and infinite where only one is."""
        got, want = self.got.double(), self.want.double()
        same = (got == want) | (got.isnan() & want.isnan())
        return torch.where(same, 0.0, (got - want).nan_to_num(torch.inf, torch.inf, -torch.inf))

    @cached_property
    def errors(self) -> torch.Tensor:
        """Each element's error, relative to its own size plus the usual size: cancellation makes some tiny."""
        size = self.want.double().nan_to_num(0.0, 0.0, 0.0).abs() + self.scale
        return torch.where(self.difference == 0, 0.0, self.difference.abs() / size)

    @property
    def overall(self) -> float:
        """The relative L2 error."""
        error = rms(self.difference)
        return error / self.scale if self.scale else (torch.inf if error else 0.0)

    @cached_property
    def wrong(self) -> torch.Tensor:
        """Which elements are to blame; none if the tensors agree."""
        outliers = self.errors > WORST_ELEMENT * self.tolerance
        if outliers.any() or self.overall <= self.tolerance:
            return outliers
        return self.difference.abs() > self.tolerance * self.scale

    @property
    def agrees(self) -> bool:
        return not self.wrong.any()


def agree(got: Any, want: Any, tolerance: float, least_scale: float = 0.0) -> bool:
    """Whether one part of a result is right: a tensor within the tolerance, anything else exactly."""
    if not isinstance(want, torch.Tensor):
        if isinstance(want, set | frozenset):
            return isinstance(got, set | frozenset) and got == want
        return type(got) is type(want) and bool(got == want)
    if not isinstance(got, torch.Tensor) or got.shape != want.shape:
        return False
    return Comparison(got, want, tolerance, least_scale).agrees
