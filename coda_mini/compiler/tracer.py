"""Symbolic tiles. Run an epilogue on them, and each operation writes down a line of Triton."""

import math
from collections.abc import Callable
from typing import Any, NoReturn


class EpilogueError(TypeError):
    """An epilogue is not an elementwise function that the library can compile."""


ELEMENTWISE = (
    "An epilogue sees one tile at a time, so it must be elementwise: use operators and tile functions such as "
    "coda.exp, coda.maximum and coda.where. For a reduction, return the tile and annotate that output "
    "RowSum, ColSum or RowLogSumExp."
)


def literal(x: Any) -> str:
    """How a tile or a number is spelled in the generated source."""
    if isinstance(x, Symbol):
        return x.name
    if isinstance(x, bool | int):
        return repr(x)
    if isinstance(x, float):
        return repr(float(x)) if math.isfinite(x) else f'float("{x}")'
    if isinstance(x, tuple):
        raise EpilogueError("A Pair is two values. Unpack it first, as in `gate, up = acc`, and work on each.")
    raise EpilogueError(f"An epilogue computes with tiles and numbers, not {type(x).__name__}. Pass it as an input.")


def record(template: str, *operands: Any, mask: bool = False) -> "Symbol":
    """Write `t7 = <template>` into the program that the operands belong to, and return `t7`."""
    expression = template.format(*map(literal, operands))
    lines = next(x.lines for x in operands if isinstance(x, Symbol))
    result = Symbol(f"t{len(lines)}", lines, mask)
    lines.append(f"{result.name} = {expression}")
    return result


def is_mask(x: Any) -> bool:
    return isinstance(x, Symbol) and x.mask


def _arithmetic(template: str, identity: int | None = None, flip: bool = False) -> Callable[[Any, Any], Any]:
    def operator(self: "Symbol", other: Any) -> "Symbol":
        if (self.mask and is_mask(other)) or ((self.mask or is_mask(other)) and "*" not in template):
            raise EpilogueError("A comparison is true or false, not a number. Use &, | and ~, or coda.where.")
        if isinstance(other, int | float) and other == identity and not self.mask:
            return self  # so an input left at a default of 0 or 1 costs nothing
        return record(template, other, self) if flip else record(template, self, other)

    return operator


def _logical(template: str) -> Callable[..., Any]:
    return lambda *operands: record(template, *operands, mask=True)


class Symbol:
    """Stands for a tile while the decorator watches what the function does with it."""

    __array_ufunc__ = None  # makes a numpy number on the left defer to the methods below

    def __init__(self, name: str, lines: list[str], mask: bool = False) -> None:
        self.name, self.lines, self.mask = name, lines, mask

    __add__ = __radd__ = _arithmetic("{} + {}", identity=0)
    __mul__ = __rmul__ = _arithmetic("{} * {}", identity=1)
    __sub__, __rsub__ = _arithmetic("{} - {}", identity=0), _arithmetic("{} - {}", flip=True)
    __truediv__, __rtruediv__ = _arithmetic("{} / {}"), _arithmetic("{} / {}", flip=True)
    __mod__, __floordiv__ = (
        _arithmetic("device_math.remainder({}, {})"),
        _arithmetic("device_math.floor_divide({}, {})"),
    )
    __lt__, __le__, __gt__, __ge__ = map(_logical, ["{} < {}", "{} <= {}", "{} > {}", "{} >= {}"])
    __eq__, __ne__ = _logical("{} == {}"), _logical("{} != {}")

    def __and__(self, other: Any) -> "Symbol":
        return record("{} & {}", self, other, mask=self.mask)

    def __or__(self, other: Any) -> "Symbol":
        return record("{} | {}", self, other, mask=self.mask)

    def __invert__(self) -> "Symbol":
        return record("~{}", self, mask=self.mask)

    def __pos__(self) -> "Symbol":
        return self

    def __neg__(self) -> "Symbol":
        return self * -1

    def __abs__(self) -> "Symbol":
        return record("tl.abs({})", self)

    def __pow__(self, power: Any) -> Any:
        if isinstance(power, Symbol) or abs(power) not in (0.5, *range(1, 9)):
            raise EpilogueError("`**` takes 0.5 or a whole number up to 8. For others, use coda.exp and coda.log.")
        result = record("device_math.sqrt({})", self) if abs(power) == 0.5 else math.prod([self] * int(abs(power)))
        return result if power > 0 else 1.0 / result

    def __rpow__(self, base: float) -> "Symbol":
        return record("device_math.exp({})", self * math.log(base))

    def __matmul__(self, _: Any) -> NoReturn:
        raise EpilogueError(f"The mainloop has already done the matrix product. {ELEMENTWISE}")

    def __bool__(self) -> NoReturn:
        raise EpilogueError(
            "A tile holds many values, so `if`, `and`, `or`, `min` and `max` cannot decide on it. "
            "Use coda.where(condition, x, y), coda.maximum or coda.minimum, and join conditions with & or |."
        )

    def __iter__(self) -> NoReturn:
        raise EpilogueError(f"`{self.name}` is one tile, and cannot be unpacked. For two values, annotate it Pair.")

    def __getitem__(self, _: Any) -> NoReturn:
        raise EpilogueError(
            f"`{self.name}` cannot be indexed. A Row or Col already has the shape to meet the tile, "
            "and neighbouring columns come as two values if you annotate them Pair."
        )

    def __float__(self) -> NoReturn:
        raise EpilogueError(f"`{self.name}` is a tile, not one number, so `math` cannot take it. {ELEMENTWISE}")

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("to", "float", "half", "bfloat16", "dtype"):
            raise EpilogueError(f"A tile has no `.{name}`: it is read as fp32, and converted when it is stored.")
        if name in ("abs", "cos", "erf", "exp", "log", "relu", "rsqrt", "sigmoid", "sin", "sqrt", "tanh"):
            raise EpilogueError(f"A tile has no `.{name}`. Write coda.{name}(x).")
        raise EpilogueError(f"A tile has no `.{name}`. {ELEMENTWISE}")

    def __repr__(self) -> str:
        return f"<tile {self.name}>"
