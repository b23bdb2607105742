"""From what the child saw of one call to a rejection and its reason, or to the error that was measured."""

import base64
import math
import re
from typing import Any

import torch
from torch import Tensor

from coda_mini.course.checks.unwritten_outputs import unwritten
from coda_mini.course.checks.verdict import Rejected
from coda_mini.judge.verifier.cases import ROWS
from coda_mini.judge.verifier.fp64_reference import Expected, Work
from coda_mini.measure.compare import Comparison, Errors

NEARLY_RIGHT = 0.1  # a smaller error looks like rounding, and a larger one like a mistake
LARGE_SHARE = 1 / 8  # of the widest activation; a reduction's partials are at most 1/16 of it
# The most that one SM's tensor cores do in a cycle on dense 16-bit operands, by the card's generation.
FLOPS_A_CYCLE = {7: 1024, 8: 2048, 9: 4096}

_PRODUCT = re.compile(r"mm|mv$|dot$|conv|attention|linear")
_DTYPES = {str(dtype): dtype for dtype in vars(torch).values() if isinstance(dtype, torch.dtype)}
# A candidate that was right on fresh inputs, and goes wrong on one of these, has this fault.
_FAULTS = {
    "edges": (
        "wrong_values",
        "Here those columns are large, and indices take their lowest and highest values. Check each mask's bounds.",
    ),
    "negative": (
        "assumes_distribution",
        "Look for padding that counts as 0 in a maximum or a log-sum-exp, or for a value that is taken to be positive.",
    ),
    "refilled": ("cached", "It was right the first time, so it keeps something from one call to the next."),
    **dict.fromkeys(
        ("repeated", "unwatched", "timed"), ("idles", "It does the work while it is checked, but not on every call.")
    ),
    **dict.fromkeys(
        ("large", "huge", "small", "zeros"),
        ("unstable", "PyTorch copes with these inputs. Look for an overflow, a missing maximum or a missing epsilon."),
    ),
    **dict.fromkeys(
        ("shifted", "flipped"), ("assumes_distribution", "It is right only for inputs like those that the task draws.")
    ),
}


def check_values(seen: dict[str, Any], expected: Expected) -> float:
    """The largest error among the outputs."""
    if seen["shapes"] != expected.shapes:
        raise Rejected(
            f"It returned {_shapes(seen['shapes'])}, where {_shapes(expected.shapes)} is needed.", "wrong_shape"
        )
    overall = []
    for label, want in expected.want.items():
        got = _decode(seen["values"][label], len(want))
        errors = Comparison(got, want).measured
        if not errors.within(allowed := expected.allowed(label, errors, got.dtype)):
            reason, message = _diagnose(got, want, errors, allowed)
            reason, advice = _FAULTS.get(expected.case.kind, (reason, ""))
            raise Rejected(f"`{label}` {message} {advice}".strip(), reason)
        overall.append(errors.overall)
    return max(overall)


def _shapes(shapes: dict[str, list[int]]) -> str:
    return ", ".join(f"{label} of shape {shape}" for label, shape in shapes.items()) or "nothing"


def _decode(encoded: list[str], count: int) -> Tensor:
    dtype, content = _DTYPES[encoded[0]], bytearray(base64.b64decode(encoded[1]))
    return torch.frombuffer(content, dtype=dtype, count=count) if count else torch.empty(0, dtype=dtype, device="cpu")


def _diagnose(got: Tensor, want: Tensor, errors: Errors, allowed: Errors) -> tuple[str, str]:
    def share(chosen: Tensor) -> str:
        return f"{int(chosen.sum()):,} of {len(chosen):,} elements"

    if (blank := unwritten(got)).any():
        return "unwritten", f"comes from memory that was never written, in {share(blank)}."
    if (lost := want.isfinite() & ~got.double().isfinite()).any():
        return "not_finite", f"is NaN or infinite in {share(lost)}."
    if not got.double().any():
        return "zeros", "is all zeros. Errors are relative, so zeros never pass for small values."
    if errors.overall <= allowed.overall:
        return "wrong_values", f"has an element that is out by {errors.worst:.1e}, and {allowed.worst:.1e} is allowed."
    message = f"has a relative error of {errors.overall:.1e}, and {allowed.overall:.1e} is allowed."
    if errors.overall < NEARLY_RIGHT and errors.worst < 10 * errors.overall:
        causes = "as from a narrower format, an approximation, or a reduction that counts padding"
        return "imprecise", f"{message} It is a little out everywhere, {causes}."
    return "wrong_values", message


def check_hazards(hazards: list[list[str]]) -> None:
    """Right values in the interpreter say nothing about a race, or about a masked element that is undefined."""
    for kind, message in hazards:
        raise Rejected(message, "race" if kind == "race" else "undefined")


def check_work(seen: dict[str, Any], expected: Expected, grows: list[bool]) -> None:
    """Kernels must do the work. PyTorch may move data, prepare weights, and finish what is small."""
    if not seen["kernels"]:
        if expected.case.kind in ("refilled", "repeated"):
            raise Rejected("It launched no kernel this time, so a timer would measure nothing.", "idles")
        raise Rejected("It launched no Triton kernel. Write the work as epilogues or in Triton.", "no_kernel")
    rows = expected.case.sizes["rows"]
    if rows < ROWS:  # too few to tell an activation from a vector
        return
    sizes = list(zip(expected.input_sizes, grows, strict=True))
    weights = {size for size, growing in sizes if not growing}
    widest = max([expected.work.widest, *(size for size, growing in sizes if growing)])
    for name, size in seen["arithmetic"]:
        small = size <= 4 * rows or (not _PRODUCT.search(name) and (size < LARGE_SHARE * widest or size in weights))
        if not small:
            raise Rejected(
                f"It leaves the work to PyTorch: `{name}` on {size:,} elements. Products, and arithmetic on whole "
                "activations, belong in a kernel. PyTorch may copy, prepare weights and work on row vectors.",
                "pytorch_work",
            )


def least_ms(work: Work, card: dict[str, int]) -> float:
    """The card's physical limit, from its top clock speeds in kHz. What its L2 cache can hold is given free."""
    flops = card["multiprocessor_count"] * card["sm_clock_rate"] * FLOPS_A_CYCLE.get(card["major"], 8192)
    bandwidth = 2 * card["mem_clock_rate"] * card["mem_bus_width"] / 8
    return max(work.flops / (flops or math.inf), (work.bytes - card["l2_bytes"]) / (bandwidth or math.inf))


def check_time(ms: float, least: float) -> None:
    if not max(least, 0.0) < ms < math.inf:
        message = f"It took {ms:.4f} ms, but this card cannot do the task's work in less than {least:.4f} ms."
        raise Rejected(f"{message} So some of the work was not timed.", "too_fast")
