"""A notebook's code as a list of top-level statements, with the names that each defines and uses.

Running them one at a time means that a line which only works elsewhere, such as `from google.colab import drive`,
does not take the rest of its cell with it.
"""

import ast
import re
import symtable
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from IPython.core.inputtransformer2 import TransformerManager

from coda_mini.course.blanks import has_blank

# Magics that only wrap ordinary code.
_WRAPPERS = re.compile(r"\A\s*%%(?:time|capture|prun)\b.*|^%time[ \t]+", re.MULTILINE)
_DEFINITION = re.compile(r"^(?:(?:def|class)[ \t]+(\w+)|(\w+)[ \t]*=(?!=))", re.MULTILINE)
_MUTATORS = {"add", "append", "clear", "discard", "extend", "insert", "pop", "remove", "update"}
_UNPARSABLE = (SyntaxError, ValueError, RecursionError, MemoryError)
_MOST_REREAD = 400_000  # characters: IPython reads the whole cell again for each magic


@dataclass(frozen=True, eq=False)
class Statement:
    cell: int  # counted from 1, over cells of every type
    source: str
    defines: frozenset[str]  # or changes
    uses: frozenset[str]
    blank: bool = False
    binds: frozenset[str] = frozenset()  # those of `defines` that it gives a new value, and does not only change


def split(cells: Iterable[tuple[int, str]]) -> list[Statement]:
    with warnings.catch_warnings(action="ignore"):  # a learner's invalid escape is not the instructor's concern
        return [statement for number, source in cells for statement in _split_cell(number, source)]


def _split_cell(number: int, source: str) -> list[Statement]:
    try:
        code = _as_python(source)
        spans: list[tuple[int, int, list[ast.stmt]]] = []
        for node in ast.parse(code).body:
            first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            nodes: list[ast.stmt] = []
            if spans and first <= spans[-1][1]:  # `a; b`
                first, _, nodes = spans.pop()
            nodes.append(node)
            spans.append((first, node.end_lineno or first, nodes))
        lines = code.split("\n")
        return [_describe(number, "\n".join(lines[first - 1 : last]), nodes) for first, last, nodes in spans]
    except _UNPARSABLE:
        # The kernel will give the error. What the cell was meant to define says whose it is.
        names = frozenset(function or variable for function, variable in _DEFINITION.findall(source))
        return [Statement(number, source, names, frozenset(), binds=names)]


def _as_python(source: str) -> str:
    try:
        ast.parse(source)
    except SyntaxError:
        if len(re.findall(r"(?m)(?:^|=)[ \t]*[%!?]|\?$", source)) * len(source) <= _MOST_REREAD:
            try:
                return TransformerManager().transform_cell(_WRAPPERS.sub("", source))
            except Exception:  # its tokenizer raises many kinds on broken code
                return source
    return source


def _describe(cell: int, source: str, nodes: list[ast.stmt]) -> Statement:
    defines = frozenset(name for node in nodes for name in _defined(node))
    table = symtable.symtable(source, "cell", "exec")
    bound = {symbol.get_name() for symbol in table.get_symbols() if symbol.is_assigned() or symbol.is_imported()}
    return Statement(cell, source, defines, frozenset(_globals_used(table)), has_blank(source), defines & bound)


def _defined(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            yield name
        case ast.alias(name=name, asname=asname):
            yield asname or name.partition(".")[0]
        case (
            ast.Name(id=name, ctx=ast.Store())
            | ast.Subscript(value=ast.Name(id=name), ctx=ast.Store())
            | ast.Attribute(value=ast.Name(id=name), ctx=ast.Store())
        ):
            yield name
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=ast.Name(id=name), attr=method))) if method in _MUTATORS:
            yield name
        case ast.Lambda() | ast.comprehension():
            pass
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _defined(child)


def _globals_used(table: symtable.SymbolTable) -> Iterator[str]:
    yield from (symbol.get_name() for symbol in table.get_symbols() if symbol.is_global() and symbol.is_referenced())
    for inner in table.get_children():
        yield from _globals_used(inner)


def before_check(id: str, statements: Sequence[Statement], cells: Sequence[tuple[int, str]]) -> int:
    """How many statements come before the notebook's last check of an exercise. 0 if it has none."""
    call = re.compile(rf"""\bcheck\(\s*["']{re.escape(id)}["']""")
    calls = [index for index, statement in enumerate(statements) if call.search(statement.source)]
    if calls:
        return calls[-1]
    # A check may be commented out. A handout that keeps its checks private has a comment in the place of each.
    comments = [number for number, source in cells if call.search(source) or f'checks "{id}"' in source]
    return sum(statement.cell <= comments[-1] for statement in statements) if comments else 0


def needed_for(name: str, statements: Sequence[Statement]) -> list[Statement]:
    """The statements that define `name`, or anything that those use, in the notebook's order."""
    definers: dict[str, list[Statement]] = {}
    for statement in statements:
        for defined in statement.defines:
            definers.setdefault(defined, []).append(statement)
    needed, waiting = set(), [name]
    while waiting:
        for statement in definers.pop(waiting.pop(), []):
            needed.add(statement)
            waiting += statement.uses
    return [statement for statement in statements if statement in needed]
