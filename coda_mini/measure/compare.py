"""Do two results agree? One number answers: the relative L2 error, ‖got − want‖ / ‖want‖."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

# Two right answers that round at different steps differ by a few units in the last place, and a wrong one by far
# more. float32 gets the allowance of TF32, which is what tensor cores make of it.
TOLERANCES = {torch.bfloat16: 3e-2, torch.float16: 5e-3, torch.float32: 2e-3, torch.float64: 1e-9}
CHUNK = 1 << 24  # elements widened to fp64 at a time: a whole tensor of logits would not fit


class Disagreement(AssertionError):
    """Contestants do not compute the same thing, so their times cannot be compared."""


def tensors_of(result: Any) -> list[Tensor]:
    """The tensors in a result: a tensor, a number, or tuples, lists and dicts of them."""
    if isinstance(result, Tensor):
        return [result.detach()]
    if isinstance(result, int | float):
        return [torch.tensor(result, dtype=torch.float64)]
    if isinstance(result, dict):
        result = [result[key] for key in sorted(result)]
    if isinstance(result, tuple | list):
        return [tensor for item in result for tensor in tensors_of(item)]
    raise TypeError(f"A result must be a tensor or a tuple of tensors, but this one holds {result!r:.60}.")


def tolerance_for(tensors: Iterable[Tensor]) -> float:
    """The error that rounding explains, judged by the coarsest dtype. Integers must match exactly."""
    return max((TOLERANCES.get(t.dtype, 0.25) for t in tensors if t.is_floating_point()), default=0.0)


def relative_error(got: Any, want: Any) -> float:
    """The largest relative L2 error among the outputs. A NaN on either side gives infinity, so it never passes."""
    gots, wants = tensors_of(got), tensors_of(want)
    got_shapes, want_shapes = ([list(t.shape) for t in side] for side in (gots, wants))
    if got_shapes != want_shapes:
        raise Disagreement(f"The outputs have shapes {got_shapes}, where {want_shapes} are needed.")
    return max(map(_error_of_one, gots, wants), default=0.0)


def _error_of_one(got: Tensor, want: Tensor) -> float:
    distance = size = 0.0
    for got_part, want_part in zip(got.flatten().split(CHUNK), want.flatten().split(CHUNK), strict=True):
        g, w = got_part.to(want.device, torch.float64), want_part.double()
        same_infinity = w.isinf() & (g == w)  # a masked logit is -inf on both sides
        distance = math.hypot(distance, (g - w).masked_fill(same_infinity, 0).norm().item())
        size = math.hypot(size, w.masked_fill(same_infinity, 0).norm().item())
    if distance == 0:
        return 0.0
    return distance / size if math.isfinite(distance) and size > 0 else math.inf
