"""Write an epilogue out as a `@triton.jit` function: read the inputs, do the maths, write the outputs."""

import enum
import re
from collections.abc import Callable
from typing import Any

from coda_mini.compiler.kinds import ColIndex, Kind, Scalar
from coda_mini.compiler.signature import Signature
from coda_mini.compiler.tracer import EpilogueError, Symbol, literal

_RESERVED = re.compile(r"tile|at|i|inputs|outputs|SLICES|tl|triton|tile_io|device_math|float|t\d+|state\d+|\w+_[01]")


class Form(enum.IntEnum):
    """How a call supplies an input. Each mix of forms gets its own code."""

    TENSOR = 0
    NUMBER = 1
    ZERO_D = 2  # a 0-d tensor, read on the device
    DEFAULT = 3  # known while tracing, so that `x + 0.0` and `x * 1.0` vanish


def safe_name(name: str) -> str:
    """A learner's name for something, kept clear of the generated code's own."""
    name = re.sub(r"\W", "_", name.encode("ascii", "backslashreplace").decode())
    return f"{name}_" if _RESERVED.fullmatch(name.rstrip("_")) else name


def write_source(name: str, fn: Callable[..., Any], signature: Signature, forms: tuple[Form, ...]) -> str:
    maths: list[str] = []
    place = "tile_io.slice_of(tile, {}, SLICES)"
    if signature.paired:
        place = f"tile_io.in_pairs({place})"
    before, reads = [f"at = {place.format(0)}"], [f"at = {place.format('i')}"]
    tile_reads: list[str] = []  # these come last: they may wait, and the small loads should be under way by then
    writes, after = ["tile_io.make_room(outputs)"], []

    def bind(lines: list[str], name: str, count: int, expression: str) -> Any:
        names = [safe_name(name)] if count == 1 else [f"{safe_name(name)}_{half}" for half in (0, 1)]
        lines.append(f"{', '.join(names)} = {expression}")
        return Symbol(names[0], maths) if count == 1 else tuple(Symbol(half, maths) for half in names)

    if signature.paired:
        acc = bind(reads, signature.acc, 2, "tile_io.split_pairs(tile_io.slice_of(tile, i, SLICES).acc)")
    else:
        acc = bind(reads, signature.acc, 1, "at.acc")
    values, slot = {}, 0
    for (input_name, kind), form in zip(signature.inputs.items(), forms, strict=True):
        if kind is ColIndex:
            values[input_name] = bind(reads, input_name, 1, f"tile_io.{kind.read}(at)")
            continue
        if form is Form.TENSOR:
            lines = tile_reads if kind.axes == "MN" else reads
            if kind.axes == "M" or kind is Scalar:  # the same for every slice, so read it once
                lines = before
            values[input_name] = bind(lines, input_name, kind.values, f"tile_io.{kind.read}(inputs[{slot}], at)")
        else:
            number = f"inputs[{slot}][0]" if form is Form.NUMBER else f"tile_io.{Scalar.read}(inputs[{slot}], at)"
            value = signature.defaults[input_name] if form is Form.DEFAULT else bind(before, input_name, 1, number)
            values[input_name] = value if kind.values == 1 else (value, value)
        slot += form is not Form.DEFAULT

    for slot, (kind, result) in enumerate(pair_with_kinds(signature, fn(acc, **values))):
        value = ", ".join(map(literal, result))
        if kind.running:
            before.append(f"state{slot} = {kind.running[0]}")
            writes.append(f"state{slot} = tile_io.{kind.running[1]}(state{slot}, {value}, at)")
            after.append(f"tile_io.{kind.write}(outputs[{slot}], state{slot}, at, tile)")
        else:
            writes.append(f"tile_io.{kind.write}(outputs[{slot}], {value}, at)")

    loop = ["for i in tl.static_range(SLICES):", *(f"    {line}" for line in reads + tile_reads + maths + writes)]
    body = (before if len(before) > 1 else []) + loop + after
    header = f"@triton.jit\ndef {safe_name(name)}(tile, inputs, outputs, SLICES: tl.constexpr):\n"
    return header + "".join(f"    {line}\n" for line in body)


def pair_with_kinds(signature: Signature, returned: Any) -> list[tuple[type[Kind], tuple[Any, ...]]]:
    """Match what the function returned to its annotation: for each output, its kind and its one or two values."""
    kinds = signature.outputs
    if returned is None:
        raise EpilogueError("It returns nothing. End it with `return`.")
    results = returned if signature.returns_tuple and isinstance(returned, tuple | list) else (returned,)
    if len(results) != len(kinds):
        promised = ", ".join(kind.__name__ for kind in kinds)
        raise EpilogueError(
            f"Its annotation promises {len(kinds)} outputs ({promised}), but it returns {len(results)}."
        )
    paired = []
    for number, (kind, result) in enumerate(zip(kinds, results, strict=True), start=1):
        values = tuple(result) if isinstance(result, tuple | list) else (result,)
        if len(values) != kind.values:
            need = "two values, as in `(first, second)`" if kind.values == 2 else "one value"
            raise EpilogueError(
                f"Output {number} is a {kind.__name__}, which is {need}, but it returns {len(values)}. "
                "Several outputs are annotated as in `-> tuple[Tile, RowSum]`."
            )
        paired.append((kind, values))
    return paired
