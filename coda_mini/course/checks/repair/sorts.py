"""What each variable of an answer held in one run, so that a pointer is never tried in place of a size."""

import ast
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from types import FrameType
from typing import Any, Literal, NamedTuple

import torch

_WHOLE_NUMBER_FUNCTIONS = {"arange", "argmax", "cdiv", "ceil", "floor", "len", "next_power_of_2", "program_id", "size"}


class Sort(NamedTuple):
    holds: Literal["pointers", "integers", "floats", "booleans", "other", "unknown"]
    is_scalar: bool = False

    @property
    def is_numeric(self) -> bool:
        return self.holds in ("integers", "floats", "unknown")


UNKNOWN, TENSOR, INDICES, SIZE = Sort("unknown"), Sort("floats"), Sort("integers"), Sort("integers", is_scalar=True)


@contextmanager
def recording_sorts(functions: Collection[str]) -> Iterator[dict[str, dict[str, Sort]]]:
    """The sorts of the local variables of the functions with these names, as they stood when each one ended."""
    found: dict[str, dict[str, Sort]] = {name: {} for name in functions}

    def on_event(frame: FrameType, event: str, _: Any) -> None:
        if event == "return" and frame.f_code.co_name in found:
            found[frame.f_code.co_name] |= {name: _sort_of_value(value) for name, value in frame.f_locals.items()}

    if sys.getprofile() is not None:  # as under %prun, whose profiler cannot be put back
        yield found
        return
    sys.setprofile(on_event)
    try:
        yield found
    finally:
        sys.setprofile(None)


def _sort_of_value(value: Any) -> Sort:
    if type(value).__name__ == "constexpr":
        value = value.value
    if isinstance(value, int | float):
        return Sort("booleans" if isinstance(value, bool) else "integers" if isinstance(value, int) else "floats", True)
    if isinstance(value, torch.Tensor):
        is_mask, is_scalar = value.dtype == torch.bool, value.numel() == 1
        return Sort("floats" if value.is_floating_point() else "booleans" if is_mask else "integers", is_scalar)
    if type(value).__name__ == "tensor":  # Triton's
        dtype, is_scalar = value.dtype, not value.shape
        if dtype.is_ptr():
            return Sort("pointers", is_scalar)
        return Sort("floats" if dtype.is_floating() else "booleans" if dtype.is_bool() else "integers", is_scalar)
    return Sort("other")


def sort_of(node: ast.AST, variables: Mapping[str, Sort]) -> Sort:
    """A guess at the sort of an expression. A wrong guess costs only an edit that is not tried, or tried in vain."""
    match node:
        case ast.Name(id=name):
            return variables.get(name, UNKNOWN)
        case ast.Constant(value=value):
            return _sort_of_value(value)
        case ast.UnaryOp(operand=inner) | ast.Attribute(value=inner, attr="T"):
            return sort_of(inner, variables)
        case ast.Subscript(value=ast.Attribute(attr="shape")):
            return SIZE
        case ast.Subscript(value=inner):
            sort = sort_of(inner, variables)
            return UNKNOWN if sort.holds == "other" else sort
        case ast.Compare() | ast.BoolOp():
            return Sort("booleans")
        case ast.BinOp(left=left, right=right):
            sorts = sort_of(left, variables), sort_of(right, variables)
            by_rank = "pointers", "floats", "unknown", "integers", "booleans", "other"
            widest = min((sort.holds for sort in sorts), key=by_rank.index)
            return Sort(widest, all(sort.is_scalar for sort in sorts))
        case ast.Call(func=ast.Attribute(attr=name) | ast.Name(id=name)) if name in _WHOLE_NUMBER_FUNCTIONS:
            return Sort("integers", name not in ("arange", "argmax"))
        case ast.Call() | ast.Attribute() | ast.IfExp():
            return UNKNOWN
    return Sort("other")
