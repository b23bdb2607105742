"""Write an epilogue out as a `@triton.jit` function: read the inputs, do the arithmetic, write the outputs.

    def add_bias(acc, bias: Col) -> Tile:
        return acc + bias

becomes

    @triton.jit
    def add_bias(tile, inputs, outputs, SLICES: tl.constexpr):
        for i in tl.static_range(SLICES):
            at = tile_io.slice_of(tile, i, SLICES)
            acc = at.acc
            bias = tile_io.read_col(inputs[0], at)
            t0 = acc + bias
            tile_io.make_room(outputs)
            tile_io.write_tile(outputs[0], t0, at)
"""

import math
import re

import torch

from coda_mini.compiler.dtypes import FLOAT
from coda_mini.compiler.graph import Form, Graph
from coda_mini.compiler.kinds import ColIndex, Kind, Scalar, Table
from coda_mini.compiler.signature import Signature
from coda_mini.compiler.tracer import Symbol, in_order

_RESERVED = re.compile(
    r"tile|at|i|inputs|outputs|SLICES|tl|triton|tile_io|device_math|float|(t|state|entries)\d+|\w+_[01]"
)
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^"}
_OPERATORS |= {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
# Any other operation is a call to its namesake in `device_math`.
_SPELLINGS = {op: f"{{}} {sign} {{}}" for op, sign in _OPERATORS.items()} | {
    "invert": "~{}",
    "relu": "device_math.maximum({}, {zero})",
    "clamp_min": "device_math.maximum({}, {})",
    "clamp_max": "device_math.minimum({}, {})",
    "cast": "{}.to({dtype})",
    "as_stored": "tile_io.as_stored({}, outputs[0])",
}


def write_source(name: str, signature: Signature, graph: Graph) -> str:
    place = "tile_io.slice_of(tile, {}, SLICES)"
    if signature.paired:
        place = f"tile_io.in_pairs({place})"
    spelled: dict[int, str] = {}  # each symbol's name in the source, by its `order`
    before, reads = _read_inputs(signature, graph, spelled)
    arithmetic = _compute([x for values in graph.outputs for x in values], spelled)

    writes, after = ["tile_io.make_room(outputs)"], []
    for slot, (kind, values) in enumerate(zip(signature.outputs, graph.outputs, strict=True)):
        value = ", ".join(spelled[x.order] for x in values)
        if kind.running:  # a row reduction carries a state from slice to slice
            initial_state, add_slice = kind.running
            before.append(f"state{slot} = {initial_state}")
            writes.append(f"state{slot} = tile_io.{add_slice}(state{slot}, {value}, at)")
            after.append(f"tile_io.{kind.write}(outputs[{slot}], state{slot}, at, tile)")
        else:
            writes.append(f"tile_io.{kind.write}(outputs[{slot}], {value}, {_at(kind)})")

    if before:
        before.insert(0, f"at = {place.format(0)}")
    each_slice = [f"at = {place.format('i')}", *reads, *arithmetic, *writes]
    body = [*before, "for i in tl.static_range(SLICES):", *(f"    {line}" for line in each_slice), *after]
    header = f"@triton.jit\ndef {_safe_name(name)}(tile, inputs, outputs, SLICES: tl.constexpr):\n"
    return header + "".join(f"    {line}\n" for line in body)


def _read_inputs(signature: Signature, graph: Graph, spelled: dict[int, str]) -> tuple[list[str], list[str]]:
    """The lines that run once for the tile, and those that run for each slice of it."""

    def assign(name: str, symbols: tuple[Symbol, ...], expression: str) -> str:
        is_pair = len({x.order for x in symbols}) == 2  # a number for a Pair is one symbol, twice
        names = [f"{_safe_name(name)}_{half}" for half in (0, 1)] if is_pair else [_safe_name(name)]
        spelled.update(zip((x.order for x in symbols), names, strict=False))
        return f"{', '.join(names)} = {expression}"

    acc = "tile_io.split_pairs(tile_io.slice_of(tile, i, SLICES).acc)" if signature.paired else "at.acc"
    once: list[str] = []
    each_slice = [assign(signature.acc, graph.acc, acc)]
    whole_tiles: list[str] = []  # these come last: they may wait, and the small loads should be under way by then
    slot = 0
    for (name, kind), form in zip(signature.inputs.items(), graph.forms, strict=True):
        symbols = graph.inputs[name]
        if kind is ColIndex:
            each_slice.append(assign(name, symbols, f"tile_io.{kind.read}(at)"))
        elif form is not Form.DEFAULT:
            if form is Form.NUMBER:
                once.append(assign(name, symbols, f"inputs[{slot}][0]"))
            elif form is Form.ZERO_D or kind is Scalar:
                once.append(assign(name, symbols, f"tile_io.{Scalar.read}(inputs[{slot}], at)"))
            elif kind is Table:
                once.append(f"entries{slot} = tile_io.fetch_table(inputs[{slot}], at, SLICES)")
                each_slice.append(assign(name, symbols, f"tile_io.{kind.read}(entries{slot}[i], at)"))
            else:
                lines = {"M": once, "MN": whole_tiles}.get(kind.axes, each_slice)
                lines.append(assign(name, symbols, f"tile_io.{kind.read}(inputs[{slot}], {_at(kind)})"))
            slot += 1
    return once, each_slice + whole_tiles


def _at(kind: type[Kind]) -> str:
    """The last arguments of a kind's function in `tile_io`: the place, and the group size if it has one."""
    return f"at, {kind.group}" if kind.axes == "MG" else "at"


def _compute(results: list[Symbol], spelled: dict[int, str]) -> list[str]:
    """A line for each operation that a result needs. One that repeats an earlier line reuses its name."""
    names: dict[str, str] = {}  # by expression
    for symbol in in_order(results):
        if symbol.op == "constant":
            spelled[symbol.order] = _literal(symbol)
        elif symbol.op != "input":
            operands = [_operand(symbol, x, spelled) for x in symbol.operands]
            spelling = _SPELLINGS.get(symbol.op) or f"device_math.{symbol.op}({', '.join(['{}'] * len(operands))})"
            zero = "0.0" if symbol.value_type in (FLOAT, None) else f"tl.cast(0, {_dtype(symbol)})"
            expression = spelling.format(*operands, dtype=_dtype(symbol), zero=zero)
            spelled[symbol.order] = names.setdefault(expression, f"t{len(names)}")
    return [f"{name} = {expression}" for expression, name in names.items()]


def _operand(user: Symbol, x: Symbol, spelled: dict[int, str]) -> str:
    """A constant is written bare wherever Triton would give it the right dtype by itself."""
    if x.op != "constant" or x.value_type is None:
        return spelled[x.order]
    meets_a_tile = any(other.op != "constant" for other in user.operands)
    if x.value_type is FLOAT:
        is_bare = meets_a_tile and _is_normal_in_fp32(x.value)
    else:
        is_bare = meets_a_tile and user.op in _OPERATORS and x.value_type.is_signed
    return spelled[x.order] if is_bare else f"tl.cast({spelled[x.order]}, {_dtype(x)})"


def _is_normal_in_fp32(x: float) -> bool:
    """Triton would take any other finite number for fp64."""
    return x == 0 or not math.isfinite(x) or torch.finfo(FLOAT).tiny <= abs(x) <= torch.finfo(FLOAT).max


def _literal(x: Symbol) -> str:
    return repr(x.value) if math.isfinite(x.value) else f'float("{x.value}")'


def _dtype(x: Symbol) -> str:
    return "tl.int1" if x.value_type is torch.bool else str(x.value_type).replace("torch.", "tl.")


def _safe_name(name: str) -> str:
    """A learner's name for something, kept clear of the generated code's own."""
    name = re.sub(r"\W", "_", name.encode("ascii", "backslashreplace").decode())
    return f"{name}_" if _RESERVED.fullmatch(name.rstrip("_")) else name
