"""The three things that differ between plain Triton and Gluon, so that `tile_io` can serve both.

A layout says which thread holds which elements of a tile. Plain Triton's compiler picks them. In
Gluon every value names its own, and values must have the same one to meet in an expression.
"""

import contextlib
from typing import TYPE_CHECKING, Any

import triton
import triton.language as tl

# Gluon is experimental, and may move. Only the Hopper mainloop reaches the branches that use it.
with contextlib.suppress(ImportError):
    from triton.experimental.gluon import language as gl

if TYPE_CHECKING:
    Value = Any
else:

    class Value:
        """`Any`, for a jit function: Triton evaluates annotations, and admits only classes marked like this."""

        __triton_builtin__ = True


@triton.jit
def iota(like: tl.tensor, axis: tl.constexpr) -> tl.tensor:
    """0, 1, 2, ... along one axis of `like`."""
    if hasattr(like.type, "layout"):
        return gl.arange(0, like.shape[axis], gl.SliceLayout(1 - axis, like.type.layout))
    else:
        return tl.arange(0, like.shape[axis])


@triton.jit
def relayout(x: tl.tensor, like: tl.tensor) -> tl.tensor:
    """`x`, spread over the threads as `like` is."""
    if hasattr(like.type, "layout"):
        return gl.convert_layout(x, like.type.layout)
    else:
        return x


@triton.constexpr_function
def _sixteen_bytes_a_thread(columns: int, bits: int) -> object:
    each = min(128 // max(bits, 8), columns)
    across = min(32, columns // each)
    return gl.BlockedLayout([1, each], [32 // across, across], [4, 1], [1, 0])


@triton.jit
def coalesce(x: tl.tensor, pointer: tl.tensor) -> tl.tensor:
    """`x`, spread so that neighbouring threads touch neighbouring memory behind `pointer`."""
    if hasattr(x.type, "layout"):
        return gl.convert_layout(x, _sixteen_bytes_a_thread(x.shape[1], pointer.dtype.element_ty.primitive_bitwidth))
    else:
        return x
