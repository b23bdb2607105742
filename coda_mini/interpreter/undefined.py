"""Follows undefined elements through a kernel's operations.

A masked load with no `other` leaves its masked elements undefined. The interpreter fills in 0, and gives the value a
shadow of the same shape: its origins. An origin is 0 for a defined element, and otherwise numbers the load to blame.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import TensorHandle

ORIGIN = np.int16

# Operations that only move elements about.
_MOVES = {"reshape", "trans", "expand_dims", "broadcast", "cat", "join", "split", "splat", "unsplat"}


def origins_of(value: Any) -> np.ndarray | None:
    """None if every element is defined."""
    return getattr(value, "origins", None) if isinstance(value, TensorHandle) else None


def mark(value: Any, origins: Any) -> None:
    if origins is not None and origins.any():
        value.origins = np.broadcast_to(origins, value.data.shape)


def following(name: str, operation: Callable[..., Any]) -> Callable[..., Any]:
    """The builder's operation of that name, made to pass its operands' origins on to its result."""

    @functools.wraps(operation)
    def followed(builder: Any, *operands: Any, **options: Any) -> Any:
        result = operation(builder, *operands, **options)
        if all(origins_of(x) is None for x in _flat(operands)):
            return result
        if name in _MOVES:
            moved = operation(builder, *(_as_value(x) if isinstance(x, TensorHandle) else x for x in operands))
            for value, origins in zip(_flat([result]), _flat([moved]), strict=True):
                mark(value, origins.data)
        elif isinstance(result, TensorHandle):
            mark(result, _RULES.get(name, _elementwise)(*operands))
        return result

    return followed


def flip(tritons_flip: Callable[..., Any], x: Any, *args: Any, **kwargs: Any) -> Any:
    """`tl.flip` swaps elements by XOR, which would mix their origins. So these are flipped as values of their own."""
    flipped = tritons_flip(x, *args, **kwargs)
    if origins_of(x.handle) is not None:
        origins = tl.tensor(_as_value(x.handle), x.type.with_element_ty(tl.int16))
        mark(flipped.handle, tritons_flip(origins, *args, **kwargs).handle.data)
    return flipped


def _as_value(value: Any) -> Any:
    return TensorHandle(_dense(value), tl.int16)


def _flat(operands: Any) -> list[Any]:
    return [x for operand in operands for x in (operand if isinstance(operand, list | tuple) else (operand,))]


def _dense(value: Any) -> np.ndarray:
    origins = origins_of(value)
    return np.zeros(value.data.shape, ORIGIN) if origins is None else origins


def _elementwise(*operands: Any) -> np.ndarray:
    """Even a product with 0.0 stays undefined, since the other factor may be a NaN."""
    return functools.reduce(np.maximum, [x.origins for x in _flat(operands) if origins_of(x) is not None])


def _is_surely(value: Any, constant: Any) -> np.ndarray:
    return (value.data == constant) & (_dense(value) == 0)


def _unless_zero(left: Any, right: Any) -> np.ndarray:
    """For `&` and an integer product, so that `inside & (x > 0)` is defined wherever `inside` is false."""
    return np.where(_is_surely(left, 0) | _is_surely(right, 0), 0, _elementwise(left, right))


def _unless_all_ones(left: Any, right: Any) -> np.ndarray:
    ones = ~np.zeros((), left.data.dtype)
    return np.where(_is_surely(left, ones) | _is_surely(right, ones), 0, _elementwise(left, right))


def _select(condition: Any, if_true: Any, if_false: Any) -> np.ndarray:
    return np.maximum(_dense(condition), np.where(condition.data, _dense(if_true), _dense(if_false)))


def _dot(a: Any, b: Any, acc: Any, *precision: Any) -> np.ndarray:
    """An undefined element of `a` spoils its row of the result, and one of `b` its column."""
    in_a, in_b = _dense(a), _dense(b)
    if a.dtype.is_int():  # integers have no NaN, so zeros in the other operand do cancel it
        in_a = np.where(_is_surely(b, 0).all(-1, keepdims=True).mT, 0, in_a)
        in_b = np.where(_is_surely(a, 0).all(-2, keepdims=True).mT, 0, in_b)
    return np.maximum(np.maximum(in_a.max(-1, keepdims=True), in_b.max(-2, keepdims=True)), _dense(acc))


def _dot_scaled(a: Any, a_scale: Any, a_format: Any, b: Any, b_scale: Any, *rest: Any) -> np.ndarray:
    rows = [_dense(x).max(-1)[..., :, None] for x in (a, a_scale) if x is not None]
    columns = [_dense(x).max(axis)[..., None, :] for x, axis in ((b, -2), (b_scale, -1)) if x is not None]
    return functools.reduce(np.maximum, [*rows, *columns, _dense(rest[-1])])


def _gather(source: Any, indices: Any, axis: int) -> np.ndarray:
    return np.maximum(np.take_along_axis(_dense(source), indices.data, axis), _dense(indices))


def _histogram(values: Any, bins: int, mask: Any) -> np.ndarray:
    counted = _dense(values) if mask is None else np.maximum(np.where(mask.data, _dense(values), 0), _dense(mask))
    return counted.max()


_RULES: dict[str, Callable[..., np.ndarray]] = {
    "and": _unless_zero,
    "mul": _unless_zero,
    "or": _unless_all_ones,
    "select": _select,
    "dot": _dot,
    "dot_scaled": _dot_scaled,
    "gather": _gather,
    "histogram": _histogram,
}
