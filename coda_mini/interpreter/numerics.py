"""Arithmetic as a compiled kernel does it, where Triton's interpreter does it otherwise."""

import functools
from typing import Any

import ml_dtypes
import numpy as np
import triton.language as tl
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle, _get_np_dtype

# Triton's interpreter keeps these as unsigned integers, and does arithmetic on the bits.
_NARROW_FLOATS = {
    "bf16": ml_dtypes.bfloat16,
    "fp8e4nv": ml_dtypes.float8_e4m3fn,
    "fp8e5": ml_dtypes.float8_e5m2,
    "fp8e4b8": ml_dtypes.float8_e4m3fnuz,
    "fp8e5b16": ml_dtypes.float8_e5m2fnuz,
}


def numpy_dtype(dtype: Any) -> np.dtype:
    return np.dtype(np.uint64) if dtype.scalar.is_ptr() else _numpy_dtype_named(dtype.scalar.name)


@functools.cache
def _numpy_dtype_named(name: str) -> np.dtype:
    return np.dtype(_NARROW_FLOATS.get(name) or _get_np_dtype(tl.dtype(name)))


def bits(data: np.ndarray) -> np.ndarray:
    return data.view(f"u{data.itemsize}")


def convert_float(data: np.ndarray, target: Any, toward_zero: bool = False) -> np.ndarray:
    """Rounds to the nearest value, with ties to even. To fp8 it saturates, as the hardware's conversion does."""
    dtype = numpy_dtype(target)
    wide = data if data.dtype == np.float64 else data.astype(np.float32, copy=False)
    if target.is_fp8():
        largest = float(ml_dtypes.finfo(dtype).max)
        wide = np.clip(wide, -largest, largest)
    rounded = wide.astype(dtype)
    if toward_zero:
        rounded_away = np.abs(rounded.astype(wide.dtype)) > np.abs(wide)
        return (bits(rounded) - rounded_away).view(dtype)  # one less in the bits is the next float towards zero
    return rounded


class Arithmetic(InterpreterBuilder):
    """Each `create_` method does at once what the compiler's builder would emit an instruction for."""

    def get_bf16(self, value: float) -> Any:
        return TensorHandle(np.array([value], ml_dtypes.bfloat16), tl.bfloat16)

    def get_all_ones_value(self, dtype: Any) -> Any:
        return TensorHandle(~np.zeros(1, numpy_dtype(dtype)), dtype.scalar)  # Triton's -1 overflows an unsigned type

    def cast_impl(self, x: Any, target: Any) -> Any:
        if target.scalar.is_fp8() and x.dtype.is_floating():
            return TensorHandle(convert_float(x.data, target.scalar), target.scalar)
        return TensorHandle(x.data.astype(numpy_dtype(target)), target.scalar)

    def create_fp_to_fp(self, x: Any, target: Any, rounding: Any) -> Any:
        if x.dtype.is_fp8e4b15() or target.scalar.is_fp8e4b15():  # Triton's own format, which numpy cannot hold
            return super().create_fp_to_fp(x, target, rounding)
        toward_zero = getattr(rounding, "name", None) == "RTZ"
        return TensorHandle(convert_float(x.data, target.scalar, toward_zero), target.scalar)

    def binary_op(self, left: Any, right: Any, op: Any) -> Any:
        if left.data.dtype == bool and op in (np.add, np.subtract):
            op = np.logical_xor  # a one-bit integer wraps around
        result = super().binary_op(left, right, op)
        if result.data.dtype == bool:
            result.dtype = tl.int1  # Triton labels `i < n` with the type of `i`, and a tile of that is no mask
        return result

    # Unless asked to propagate a NaN, these return the other operand.

    def create_maxnumf(self, left: Any, right: Any) -> Any:
        return self.binary_op(left, right, np.fmax)

    def create_minnumf(self, left: Any, right: Any) -> Any:
        return self.binary_op(left, right, np.fmin)

    def create_clampf(self, x: Any, low: Any, high: Any, propagate_nan: Any) -> Any:
        larger, smaller = (np.maximum, np.minimum) if propagate_nan == tl.PropagateNan.ALL else (np.fmax, np.fmin)
        return TensorHandle(smaller(larger(x.data, low.data), high.data), x.dtype)

    def create_fma(self, x: Any, y: Any, z: Any) -> Any:
        if not z.dtype.is_floating():
            return super().create_fma(x, y, z)
        product = x.data.astype(np.float64) * y.data.astype(np.float64)  # not rounded, up to fp32
        return TensorHandle((product + z.data.astype(np.float64)).astype(z.data.dtype), z.dtype)

    def create_dot(self, a: Any, b: Any, acc: Any, *precision: Any) -> Any:
        """Always at full precision, where a GPU may round fp32 operands to TF32."""
        dtype = np.float32 if acc.dtype.is_fp16() else acc.data.dtype
        product = np.matmul(a.data.astype(dtype, copy=False), b.data.astype(dtype, copy=False))
        return TensorHandle((product + acc.data).astype(acc.data.dtype, copy=False), acc.dtype)

    def create_dot_scaled(self, *operands: Any) -> Any:
        """Triton's interpreter has this from 3.9, and decodes its narrow operands from their bits."""
        as_bits = [TensorHandle(bits(x.data), x.dtype) if _is_narrow_float(x) else x for x in operands]
        return super().create_dot_scaled(*as_bits)

    def create_histogram(self, x: Any, bins: int, mask: Any) -> Any:
        counted = (x.data >= 0) & (x.data < bins) & (True if mask is None else mask.data)
        return TensorHandle(np.bincount(x.data[counted].astype(np.intp), minlength=bins).astype(np.int32), tl.int32)

    def create_umulhi(self, left: Any, right: Any) -> Any:
        high = super().create_umulhi(*(TensorHandle(bits(x.data), x.dtype) for x in (left, right)))
        return TensorHandle(high.data.view(left.data.dtype), left.dtype)


def _is_narrow_float(operand: Any) -> bool:
    return isinstance(operand, TensorHandle) and operand.dtype.name in _NARROW_FLOATS
