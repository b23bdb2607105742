"""An epilogue's graph: what the function made of a symbol for each of its inputs."""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from coda_mini.compiler.dtypes import FLOAT, DType
from coda_mini.compiler.errors import EpilogueError
from coda_mini.compiler.kinds import ColIndex, Kind
from coda_mini.compiler.signature import Signature
from coda_mini.compiler.tracer import Symbol, as_symbol, constant, placeholder

Values = tuple[Symbol, ...]  # one symbol, or two for a pair


class Form(enum.IntEnum):
    """How a call supplies an input."""

    TENSOR = 0
    NUMBER = 1
    ZERO_D = 2  # a 0-d tensor, read on the device
    DEFAULT = 3  # known while tracing, so that `x + 0.0` and `x * 1.0` vanish


class Supplied(NamedTuple):
    """All that the generated code depends on, of one input. Each mix of these gets its own code."""

    form: Form
    dtype: DType = FLOAT


class Graph(NamedTuple):
    acc: Values
    inputs: dict[str, Values]
    forms: tuple[Form, ...]
    outputs: list[Values]


def any_tensors(signature: Signature) -> tuple[Supplied, ...]:
    """What to assume when there is no call to look at."""
    return tuple(Supplied(Form.TENSOR, None if kind.keeps_integers else FLOAT) for kind in signature.inputs.values())


def trace(fn: Callable[..., Any], signature: Signature, supplied: tuple[Supplied, ...]) -> Graph:
    acc = tuple(placeholder(signature.acc, FLOAT) for _ in range(2 if signature.paired else 1))
    inputs = {
        name: _symbols(name, kind, how, signature.defaults.get(name))
        for (name, kind), how in zip(signature.inputs.items(), supplied, strict=True)
    }
    returned = fn(unwrap(acc), **{name: unwrap(values) for name, values in inputs.items()})
    outputs = [tuple(map(as_symbol, values)) for values in split_outputs(signature, returned)]
    return Graph(acc, inputs, tuple(how.form for how in supplied), outputs)


def unwrap(values: tuple[Any, ...]) -> Any:
    """As the function takes it: a pair is a tuple, and any other value is bare."""
    return values[0] if len(values) == 1 else values


def _symbols(name: str, kind: type[Kind], how: Supplied, default: float | None) -> Values:
    if kind is ColIndex:
        return (placeholder(name, torch.int64),)
    if how.form is Form.TENSOR:
        return tuple(placeholder(name, how.dtype) for _ in range(kind.values))
    number = constant(default, FLOAT) if how.form is Form.DEFAULT else placeholder(name, FLOAT)
    return (number,) * kind.values


def split_outputs(signature: Signature, returned: Any) -> list[tuple[Any, ...]]:
    """Match what the function returned to its annotation: one or two values for each output."""
    kinds = signature.outputs
    if returned is None:
        raise EpilogueError("It returns nothing. End it with `return`.")
    results = returned if signature.returns_tuple and isinstance(returned, tuple | list) else (returned,)
    if len(results) != len(kinds):
        promised = ", ".join(kind.__name__ for kind in kinds)
        raise EpilogueError(
            f"Its annotation promises {len(kinds)} outputs ({promised}), but it returns {len(results)}."
        )
    outputs = [tuple(result) if isinstance(result, tuple | list) else (result,) for result in results]
    for number, (kind, values) in enumerate(zip(kinds, outputs, strict=True), start=1):
        if len(values) != kind.values:
            need = "two values, as in `(first, second)`" if kind.values == 2 else "one value"
            raise EpilogueError(
                f"Output {number} is a {kind.__name__}, which is {need}, but it returns {len(values)}. "
                "Several outputs are annotated as in `-> tuple[Tile, RowSum]`."
            )
    return outputs
