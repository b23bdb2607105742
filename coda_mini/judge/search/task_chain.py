"""Read a task's CHAIN: one line for each GEMM or small operation, and a last line that returns the results."""

import ast
import inspect
import textwrap
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from coda_mini.judge.search.proposals import ProposerError

REDUCTIONS = {"row_sum": "RowSum", "row_logsumexp": "RowLogSumExp"}
HALVES = ("even", "odd")
BUILTINS = {"coda", "torch", "len", "column", *REDUCTIONS, *HALVES}
RESERVED = {"acc", "candidate", "config", "out", *BUILTINS}
LONGEST = 40  # each line is a move or two, and each move is a verification


class Step(NamedTuple):
    name: str
    kind: str  # Gemm; Tile, if elementwise; RowSum or RowLogSumExp; or PyTorch, for work on vectors between kernels
    code: str  # for a reduction, the tile that it reduces
    label: str  # its name in the task, which stays when a move renames it

    @property
    def reads(self) -> list[str]:
        names = [node for node in ast.walk(ast.parse(self.code)) if isinstance(node, ast.Name)]
        return list(dict.fromkeys(node.id for node in sorted(names, key=lambda node: node.col_offset)))

    @property
    def halves(self) -> set[str]:
        """The tiles whose even or odd columns it takes."""
        return {ast.unparse(call.args[0]) for call in _calls(ast.parse(self.code), HALVES)}


class Chain(NamedTuple):
    inputs: list[str]
    constants: dict[str, float]
    kinds: dict[str, str]  # of each input and each step's value: Tile, Row, Col, Scalar, ColIndex or Weight
    steps: list[Step]
    results: list[str]


def read(task: Mapping[str, Any]) -> Chain:
    """`task` holds the names that the task's file defines."""
    if not all(callable(task.get(name)) for name in ("make_inputs", "reference")):
        raise ProposerError("A task must define `make_inputs(rows)` and `reference(*inputs)`.")
    if not isinstance(task["CHAIN"], str):
        raise ProposerError(f"CHAIN must be a string, one operation a line, not a {type(task['CHAIN']).__name__}.")
    try:
        lines = ast.parse(textwrap.dedent(task["CHAIN"])).body
    except SyntaxError as error:
        raise ProposerError(f"CHAIN cannot be read at `{(error.text or '').strip()}`: {error.msg}.") from None
    if len(lines) > LONGEST:
        raise ProposerError(f"CHAIN has {len(lines)} lines, and the limit is {LONGEST}. Split the task.")
    if len(lines) < 2 or not isinstance(last := lines[-1], ast.Return) or last.value is None:
        raise ProposerError("CHAIN needs at least one operation, and then a last line such as `return y`.")

    kinds = _kinds_of_inputs(task)
    constants = {name: x for name, x in task.items() if name.isupper() and type(x) in (int, float)}
    chain = Chain(list(kinds), constants, kinds | {"column": "ColIndex"}, [], [])
    for line in lines[:-1]:
        try:
            _add_step(chain, line)
        except ProposerError as error:
            raise ProposerError(f"In CHAIN, at `{ast.unparse(line)}`: {error}") from None

    chain.results.extend(map(ast.unparse, last.value.elts if isinstance(last.value, ast.Tuple) else [last.value]))
    made = [step.name for step in chain.steps]
    if unknown := [name for name in chain.results if name not in made]:
        raise ProposerError(f"CHAIN returns `{unknown[0]}`, but it can only return names that its lines define.")
    used = {*chain.results, *(name for step in chain.steps for name in step.reads)}
    if unused := [name for name in made if name not in used]:
        raise ProposerError(f"CHAIN never uses `{unused[0]}`. Return it, or remove its line.")
    return chain._replace(constants={name: x for name, x in constants.items() if name in used})


def _kinds_of_inputs(task: Mapping[str, Any]) -> dict[str, str]:
    """An input runs along the rows if its length follows `rows`."""
    with torch.random.fork_rng(devices=[]):
        few, more = task["make_inputs"](3), task["make_inputs"](5)
    few, more = (x if isinstance(x, tuple | list) else (x,) for x in (few, more))
    names = list(inspect.signature(task["reference"]).parameters)[: len(few)]
    if len(names) < len(few) or RESERVED & set(names):
        raise ProposerError(f"A CHAIN needs `reference` to name each input, and none as {', '.join(sorted(RESERVED))}.")
    kinds = {}
    for name, x, longer in zip(names, few, more, strict=True):
        shape = getattr(x, "shape", ())
        if len(shape) > 2:
            raise ProposerError(f"A CHAIN works on matrices, vectors and numbers, but `{name}` is {list(shape)}.")
        along_rows = shape[:1] != getattr(longer, "shape", ())[:1]
        kinds[name] = ["Scalar", "Row" if along_rows else "Col", "Tile" if along_rows else "Weight"][len(shape)]
    return kinds


def _add_step(chain: Chain, line: ast.stmt) -> None:
    match line:
        case ast.Assign([ast.Name(name)], value):
            if name in chain.kinds or name in chain.constants or name in RESERVED:
                raise ProposerError(f"`{name}` is taken. Give each value a name of its own.")
        case _:
            raise ProposerError("a line has the form `name = expression`.")
    for other in Step(name, "", ast.unparse(value), name).reads:
        if other == "F" and other not in chain.kinds | chain.constants:
            raise ProposerError("a line cannot use `F`. Use a tile function, such as `coda.gelu` or `coda.silu`.")
        if other not in chain.kinds and other not in chain.constants and other not in BUILTINS:
            raise ProposerError(f"`{other}` is not an input of `reference`, an earlier line or a number in CAPITALS.")

    sizes = [call.args[0] for call in _calls(value, ["len"]) if call.args]
    sizes += [node.value for node in ast.walk(value) if isinstance(node, ast.Attribute) and node.attr == "shape"]
    values = {chain.kinds.get(node.id) for node in ast.walk(value) if isinstance(node, ast.Name) and node not in sizes}
    match value:
        case ast.BinOp(ast.Name(a), ast.MatMult(), ast.Attribute(ast.Name(w), "T")) if chain.kinds.get(a) == "Tile":
            if chain.kinds.get(w) != "Weight":
                raise ProposerError(f"`{w}` must be an input matrix whose size does not depend on `rows`.")
            kind, makes = "Gemm", "Tile"
        case ast.Call(ast.Name(function), [tile], []) if function in REDUCTIONS and "Tile" in values:
            kind, makes, value = REDUCTIONS[function], "Row", tile
        case _ if "Tile" in values:
            kind = makes = "Tile"
        case _:
            kind, makes = "PyTorch", next((one for one in ("Row", "Col") if one in values), "Scalar")

    if kind != "Gemm" and ("Weight" in values or any(isinstance(node, ast.MatMult) for node in ast.walk(value))):
        raise ProposerError("a GEMM takes a line of its own, as `y = x @ w.T`.")
    if _calls(value, REDUCTIONS):
        raise ProposerError("a reduction takes one [rows, N] value and a line of its own, as `s = row_sum(x * x)`.")
    if sizes and kind != "PyTorch":
        raise ProposerError("an epilogue cannot ask for a size. Give that a line of its own, as `width = len(gamma)`.")
    if any([chain.kinds.get(ast.unparse(x)) for x in call.args] != ["Tile"] for call in _calls(value, HALVES)):
        raise ProposerError("`even` and `odd` take the name of one [rows, N] value.")
    chain.steps.append(Step(name, kind, ast.unparse(value), name))
    chain.kinds[name] = makes


def _calls(tree: ast.AST, names: Any) -> list[ast.Call]:
    return [node for node in ast.walk(tree) if isinstance(node, ast.Call) and getattr(node.func, "id", "") in names]
