"""NVIDIA's libdevice and single instructions of inline assembly, in numpy. Floats are worked in fp64, then rounded."""

import functools
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from coda_mini.interpreter.launch_trace import MissingFeature
from coda_mini.interpreter.numerics import bits

Function = Callable[..., Any]


def _special(name: str) -> Function:
    def function(x: np.ndarray) -> np.ndarray:
        import torch

        return getattr(torch.special, name)(torch.tensor(x, device="cpu")).numpy()

    return function


def _each(function: Function) -> Function:
    return np.vectorize(function, otypes=[object])


def _round(x: np.ndarray) -> np.ndarray:
    """Ties go away from zero."""
    return np.where(np.abs(x - np.trunc(x)) == 0.5, np.trunc(x) + np.sign(x), np.rint(x))


def _norm(*sides: np.ndarray) -> np.ndarray:
    return functools.reduce(np.hypot, sides)


def _gamma(x: np.ndarray) -> np.ndarray:
    sign = np.where((x < 0) & (np.floor(x) % 2 == 1), -1.0, 1.0)
    return np.where((x < 0) & (x == np.floor(x)), np.nan, sign * np.exp(_special("gammaln")(x)))


_SAME_NAME_IN_NUMPY = """sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh exp exp2 expm1 log log2 log10
    log1p sqrt cbrt floor ceil trunc rint fabs abs fmod hypot copysign signbit isnan isinf isfinite"""

# By the symbol, less its "__nv_" and any mark of its operands' type.
_FUNCTIONS: dict[str, Function] = {
    **{name: getattr(np, name) for name in _SAME_NAME_IN_NUMPY.split()},
    **{name: _special(name) for name in ("erf", "erfc", "erfcx", "erfinv")},
    **{name: _special(f"bessel_{name}") for name in ("j0", "j1", "y0", "y1")},
    "cyl_bessel_i0": _special("i0"),
    "cyl_bessel_i1": _special("i1"),
    "normcdf": lambda x: _special("erfc")(-x / math.sqrt(2)) / 2,
    "normcdfinv": _special("ndtri"),
    "erfcinv": lambda x: -_special("ndtri")(x / 2) / math.sqrt(2),
    "lgamma": _special("gammaln"),
    "tgamma": _gamma,
    "pow": np.power,
    "powi": np.power,
    "exp10": lambda x: 10.0**x,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "rcbrt": lambda x: 1 / np.cbrt(x),
    "sinpi": lambda x: np.sin(np.pi * np.fmod(x, 2)),
    "cospi": lambda x: np.cos(np.pi * np.fmod(x, 2)),
    "norm3d": _norm,
    "norm4d": _norm,
    **dict.fromkeys(("rhypot", "rnorm3d", "rnorm4d"), lambda *sides: 1 / _norm(*sides)),
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "divide": np.divide,
    "rcp": np.reciprocal,
    "fma": lambda x, y, z: x * y + z,
    "fdim": lambda x, y: np.maximum(x - y, 0),
    "remainder": lambda x, y: x - y * np.rint(x / y),
    "saturate": lambda x: np.fmin(np.fmax(x, 0), 1),
    "round": _round,
    "nearbyint": np.rint,
    "ldexp": np.ldexp,
    "scalbn": np.ldexp,
    "logb": lambda x: np.floor(np.log2(np.abs(x))),
    "ilogb": lambda x: np.floor(np.log2(np.abs(x))),
    "finite": np.isfinite,
    "popc": lambda x: np.bitwise_count(bits(x)),
    "clz": lambda x: 8 * x.itemsize - _each(int.bit_length)(bits(x)),
    "ffs": lambda x: _each(int.bit_length)(bits(x & -x)),
    "mulhi": lambda x, y: (x.astype(object) * y.astype(object)) >> 8 * x.itemsize,
}
_TYPE_MARKS = ("", ""), ("", "f"), ("", "d"), ("f", ""), ("d", ""), ("u", ""), ("", "ll"), ("ll", ""), ("ll", "f")
_BY_SYMBOL = {f"{before}{name}{after}": f for before, after in _TYPE_MARKS[::-1] for name, f in _FUNCTIONS.items()}
_BY_SYMBOL["fdividef"] = np.divide
_ROUNDINGS: dict[str, Function] = {"rn": np.rint, "rz": np.trunc, "rd": np.floor, "ru": np.ceil}


def call(symbol: str, operands: list[np.ndarray], dtype: np.dtype) -> np.ndarray:
    """The result of the function that libdevice links as `symbol`, such as `__nv_tanhf`."""
    name = symbol.removeprefix("__nv_").removeprefix("fast_")
    if "_as_" in name:  # float_as_int
        return operands[0].view(dtype)
    if name.startswith("nextafter"):
        return np.nextafter(operands[0], operands[1])
    if conversion := re.fullmatch(r"(?:float|double)2u?(?:int|ll)_(r[nzdu])", name):
        function = _ROUNDINGS[conversion[1]]
    elif re.fullmatch(r"\w+2(float|double)_rn", name):
        return operands[0].astype(dtype)
    elif name.removesuffix("_rn") in _BY_SYMBOL:  # to nearest is how everything here rounds
        function = _BY_SYMBOL[name.removesuffix("_rn")]
    else:
        raise MissingFeature(f"The CPU interpreter lacks the library function `{symbol}`.")
    result = np.asarray(function(*(x.astype(np.float64) if x.dtype.kind == "f" else x for x in operands)))
    if result.dtype.kind == "f" and dtype.kind in "iu":  # saturates, and takes NaN to 0
        limits = np.iinfo(dtype)
        inside = np.clip(np.nan_to_num(result), limits.min, None)
        return np.where(result >= limits.max, dtype.type(limits.max), inside.astype(dtype))
    return result.astype(dtype)


def instruction(assembly: str, operands: list[np.ndarray], dtype: np.dtype) -> np.ndarray:
    """The result of one of the hardware's approximate functions, such as `rcp.approx.ftz.f32 $0, $1;`."""
    found = re.fullmatch(r"\s*(rcp|r?sqrt|sin|cos|tanh|ex2|lg2)\.approx(\.ftz)?\.f32\s+\$0,\s*\$1;\s*", assembly)
    if not found:
        raise MissingFeature(f"The CPU interpreter lacks inline assembly, and cannot run `{assembly.strip()}`.")
    return call({"ex2": "exp2", "lg2": "log2"}.get(found[1], found[1]), operands, dtype)
