"""Tracing: run an epilogue on symbolic tiles, and each operation adds a node to a graph of its arithmetic."""

import itertools
import math
import numbers
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from coda_mini.compiler import dtypes
from coda_mini.compiler.dtypes import FLOAT, DType
from coda_mini.compiler.errors import ELEMENTWISE, EpilogueError

COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_serial = itertools.count()


def _operator(op: str, reflected: bool = False) -> Callable[[Any, Any], Any]:
    return lambda self, other: record(op, other, self) if reflected else record(op, self, other)


class Symbol:
    """Stands for a tile while the function runs: an input, a constant, or an operation on other symbols.

    `ops` adds the tile functions as methods, so that `x.exp()` works as it does on a tensor.
    """

    __array_ufunc__ = None  # makes a numpy number on the left defer to the methods below

    def __init__(self, op: str, operands: tuple["Symbol", ...], dtype: DType, name: str = "", value: Any = None):
        self.op, self.operands, self.value_type = op, operands, dtype
        self.name = name  # of an input
        self.value = value  # of a constant
        self.order = next(_serial)  # a symbol always comes after its operands

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __and__ = __rand__ = _operator("and")
    __or__ = __ror__ = _operator("or")
    __xor__ = __rxor__ = _operator("xor")
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", reflected=True)
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = map(_operator, COMPARISONS)

    def __invert__(self) -> "Symbol":
        return record("invert", self)

    def __pos__(self) -> "Symbol":
        return self

    def __neg__(self) -> "Symbol":
        return 0 - self if self.value_type is torch.uint8 else self * -1

    def __abs__(self) -> "Symbol":
        return record("abs", self)

    def __pow__(self, power: Any) -> Any:
        if not isinstance(power, numbers.Real) or not math.isfinite(power):
            raise EpilogueError("`**` needs a number on one side. For two tiles, write coda.exp(y * coda.log(x)).")
        stays_integer = isinstance(power, numbers.Integral) and int(power) >= 0
        base = self * (1 if stays_integer else 1.0)
        size = abs(float(power))
        if size == 0.5:
            result = record("sqrt", base)
        elif size == int(size):
            result = _whole_power(base, int(size))
        else:
            result = record("power", base, size)
        return 1.0 / result if power < 0 else result

    def __rpow__(self, base: Any) -> "Symbol":
        if not isinstance(base, numbers.Real) or not 0 < float(base) < math.inf:
            raise EpilogueError(f"`**` takes a tile as its exponent only if the base is above 0, and this is {base!r}.")
        may_be_integer = isinstance(base, numbers.Integral) and self.value_type is not FLOAT
        if may_be_integer and self.value_type is not None:
            return record("integer_power", base, self)
        power = constant(1.0, FLOAT) if base == 1 else record("exp", self * math.log(base))
        if may_be_integer:
            power.value_type = None  # only a call can say
        return power

    def __matmul__(self, _: Any) -> NoReturn:
        raise EpilogueError(f"The mainloop has already done the matrix product. {ELEMENTWISE}")

    def __bool__(self) -> NoReturn:
        raise EpilogueError(
            "A tile holds many values, so `if`, `and`, `or`, `min` and `max` cannot decide on it. "
            "Use coda.where(condition, x, y), coda.maximum or coda.minimum, and join conditions with & or |."
        )

    def __iter__(self) -> NoReturn:
        raise EpilogueError(f"{self._label} is one tile, and cannot be unpacked. For two values, annotate it Pair.")

    def __getitem__(self, _: Any) -> NoReturn:
        raise EpilogueError(
            f"{self._label} cannot be indexed. A Row or Col already has the shape to meet the tile, "
            "and neighbouring columns come as two values if you annotate them Pair."
        )

    def __float__(self) -> NoReturn:
        raise EpilogueError(f"{self._label} is a tile, not one number, so `math` cannot take it. {ELEMENTWISE}")

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("to", "float", "half", "bfloat16", "dtype"):
            raise EpilogueError(f"A tile has no `.{name}`: it is read as fp32, and converted when it is stored.")
        raise EpilogueError(f"A tile has no `.{name}`. {ELEMENTWISE}")

    @property
    def _label(self) -> str:
        return f"`{self.name}`" if self.name else "This value"

    def __repr__(self) -> str:
        return f"<tile {self.name or self.op}>"


def placeholder(name: str, dtype: DType) -> Symbol:
    return Symbol("input", (), dtype, name=name)


def constant(value: Any, dtype: DType) -> Symbol:
    return Symbol("constant", (), dtype, value=dtypes.convert_number(value, dtype))


def as_symbol(x: Any) -> Symbol:
    """A tile, or a number as a constant."""
    _check_operand(x)
    return x if isinstance(x, Symbol) else constant(x, dtypes.promote([], [x]))


def record(op: str, *operands: Any) -> Symbol:
    """The result of one operation. Its operands are first converted to one dtype, the one that PyTorch would use."""
    for x in operands:
        _check_operand(x)
    condition: tuple[Symbol, ...] = ()
    if op == "where":
        condition, operands = (as_symbol(operands[0]),), operands[1:]
    tiles = [x for x in operands if isinstance(x, Symbol)]
    if op == "sub" and any(x.value_type is torch.bool and x.op != "input" for x in tiles):
        raise EpilogueError(dtypes.NOT_A_NUMBER)
    dtype = dtypes.promote([x.value_type for x in tiles], [x for x in operands if not isinstance(x, Symbol)])
    op, dtype = dtypes.resolve(op, dtype)
    converted = tuple(_convert(x, dtype) for x in operands)
    if (simpler := _simplify(op, converted, dtype)) is not None:
        return simpler
    return Symbol(op, condition + converted, torch.bool if op in COMPARISONS else dtype)


def in_order(results: list[Symbol]) -> list[Symbol]:
    """The symbols that the results depend on, each after its operands."""
    found: dict[int, Symbol] = {}
    waiting = list(results)
    while waiting:
        symbol = waiting.pop()
        if symbol.order not in found:
            found[symbol.order] = symbol
            waiting += symbol.operands
    return [found[order] for order in sorted(found)]


def _check_operand(x: Any) -> None:
    if isinstance(x, tuple):
        raise EpilogueError("A Pair is two values. Unpack it first, as in `gate, up = acc`, and work on each.")
    if not isinstance(x, Symbol | int | float):
        raise EpilogueError(
            f"An epilogue computes with tiles and numbers, not {type(x).__name__}. Pass it as an input."
        )


def _convert(x: Any, dtype: DType) -> Symbol:
    if not isinstance(x, Symbol):
        return constant(x, dtype)
    if x.op == "constant":
        return constant(x.value, dtype)
    return x if x.value_type in (dtype, None) or dtype is None else Symbol("cast", (x,), dtype)


def _simplify(op: str, operands: tuple[Symbol, ...], dtype: DType) -> Symbol | None:
    """Drop `x + 0`, `x - 0` and `x * 1`, so that an input left at such a default costs nothing."""
    if op in ("remainder", "floor_divide") and operands[1].value == 0 and dtype not in (FLOAT, None):
        raise EpilogueError("It divides integers by zero.")
    if op not in ("add", "sub", "mul"):
        return None
    left, right = operands
    neutral = 1 if op == "mul" else 0
    if right.value == neutral:
        return left
    if left.value == neutral and op != "sub":
        return right
    if op == "mul" and left.value == right.value == 0:  # the product of two defaults
        return constant(left.value * right.value, dtype)
    return None


def _whole_power(base: Symbol, power: int) -> Any:
    if power == 0:
        return constant(1, base.value_type)
    if power <= 8:
        return math.prod([base] * power)
    half = _whole_power(base, power // 2)
    return half * half * (base if power % 2 else 1)
