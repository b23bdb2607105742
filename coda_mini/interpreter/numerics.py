"""Arithmetic in which Triton's interpreter differs from a compiled kernel."""

import functools
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
import triton.language as tl
from triton.runtime import interpreter


def repair_bf16(patch: Callable[[Any, str, Any], None]) -> None:
    """The interpreter keeps bf16 as uint16, and does arithmetic on the bits. Give it a real bf16 type."""
    bf16 = np.dtype(ml_dtypes.bfloat16)
    numpy_dtype, convert_float = interpreter._get_np_dtype, interpreter._convert_float
    native_load, native_store = interpreter._interpreter.load, interpreter._interpreter.store

    @functools.cache
    def dtype_of(scalar: Any) -> np.dtype:
        return bf16 if scalar == tl.bfloat16 else numpy_dtype(scalar)

    def get_dtype(dtype: Any) -> np.dtype:
        return np.dtype(np.uint64) if dtype.scalar.is_ptr() else dtype_of(dtype.scalar)

    def convert(data: np.ndarray, source: Any, target: Any, rounding: Any) -> np.ndarray:
        if tl.bfloat16 in (source, target) and not (source.is_fp8() or target.is_fp8()):
            return data.astype(get_dtype(target))
        return convert_float(data, source, target, rounding)

    def bits(data: np.ndarray) -> np.ndarray:  # from 3.9, the C++ behind loads and stores takes only numpy's own types
        return data.view(np.uint16) if data.dtype == bf16 else data

    def load(addresses: np.ndarray, mask: np.ndarray, other: np.ndarray, dtype: np.dtype) -> np.ndarray:
        return native_load(addresses, mask, bits(other), np.dtype(np.uint16) if dtype == bf16 else dtype).view(dtype)

    def store(addresses: np.ndarray, values: np.ndarray, mask: np.ndarray) -> None:
        native_store(addresses, bits(values), mask)

    def constant(value: float) -> Any:
        return interpreter.TensorHandle(np.array([value], bf16), tl.bfloat16)

    def total(reduction: Any, x: Any) -> Any:
        data = x.handle.data  # numpy would add bf16 one term at a time, far worse than a GPU's tree
        wide = data.astype(np.float32) if data.dtype == bf16 else data
        return reduction.to_tensor(wide.sum(reduction.axis, keepdims=reduction.keep_dims), x.dtype)

    patch(interpreter, "_get_np_dtype", get_dtype)
    patch(interpreter, "_convert_float", convert)
    patch(interpreter._interpreter, "load", load)
    patch(interpreter._interpreter, "store", store)
    patch(interpreter.InterpreterBuilder, "get_bf16", staticmethod(constant))
    patch(interpreter.ReduceOps, "sum", total)


def repair_comparisons(patch: Callable[[Any, str, Any], None]) -> None:
    """The interpreter labels `i < n` with the type of `i`. Spread over a tile, it then stops being a mask."""
    binary_op = interpreter.interpreter_builder.binary_op

    def labelled(left: Any, right: Any, op: Any) -> Any:
        result = binary_op(left, right, op)
        if result.data.dtype == bool:
            result.dtype = tl.int1
        return result

    patch(interpreter.InterpreterBuilder, "binary_op", staticmethod(labelled))
