"""Edits for a whole line that is wrong, misplaced or one too many, and for an epilogue's annotations."""

import ast
import itertools
import re
from collections.abc import Iterator

from coda_mini.course.checks.repair.edits import LIKELY, POSSIBLE, Change, Scope, operand, symbol_of

_CONFUSED_KINDS = [["Row", "Col", "Tile", "Scalar"], ["RowSum", "ColSum", "RowLogSumExp", "Tile"], ["Tile", "Pair"]]


def of_annotation(scope: Scope, node: ast.expr) -> Iterator[Change]:
    text = ast.unparse(node)
    kind = text.rpartition(".")[2]
    for other in (other for family in _CONFUSED_KINDS if kind in family for other in family):
        yield text.removesuffix(kind) + other, "wrong_kind", LIKELY
    if kind == "Col":
        yield f"Pair[{text}]", "wrong_kind", LIKELY
    if isinstance(node, ast.Tuple):
        yield from scope.swaps(node, node.elts)


def of_statement(scope: Scope, node: ast.stmt) -> Iterator[Change]:
    text, new_line = ast.unparse(node), "\n" + " " * node.col_offset
    is_last = node is scope.definition.tree.body[-1]
    match node:
        case ast.Assign(targets=[ast.Name(id=name)], value=value) if name in scope.variables_at(node):
            yield f"{name} += {ast.unparse(value)}", "missing_term", LIKELY
            yield "pass", "extra_step", POSSIBLE
        case ast.AugAssign(target=target, value=value):
            name = ast.unparse(target)
            yield f"{name} = {name} {symbol_of(node)} {operand(value)}", "wrong_operator", LIKELY  # not in place
            for symbol in ("", "+", "-", "*", "/"):
                yield f"{name} {symbol}= {ast.unparse(value)}", "wrong_operator", LIKELY
            yield "pass", "extra_step", POSSIBLE
        case ast.Expr(value=value) if not isinstance(value, ast.Constant):
            yield "pass", "extra_step", POSSIBLE
            for name in _variables_read(scope, node):  # a result that was thrown away
                yield f"{name} = {text}", "missing_step", POSSIBLE
            if is_last and not scope.in_kernel:
                yield f"return {text}", "missing_step", LIKELY
        case ast.Return() if not is_last:
            yield "pass", "extra_step", LIKELY
        case ast.For(body=body) | ast.While(body=body) if len(body) > 1:
            loop, in_loop = text.partition("\n")[0], new_line + "    "
            lines = [ast.unparse(statement).replace("\n", in_loop) for statement in body]
            if ".append(" not in lines[-1]:
                yield in_loop.join([loop, *lines[:-1]]) + new_line + lines[-1], "misplaced_line", LIKELY
            yield lines[0] + new_line + in_loop.join([loop, *lines[1:]]), "misplaced_line", LIKELY
    if is_last and not isinstance(node, ast.Return) and not scope.in_kernel:
        for name in scope.definition.variables:
            yield text.replace("\n", new_line) + f"{new_line}return {name}", "missing_step", LIKELY
    if isinstance(node, ast.Assign | ast.AugAssign | ast.Return | ast.Expr):
        yield from _exchanges(scope, node)


def _variables_read(scope: Scope, node: ast.stmt) -> list[str]:
    names = [name for name in ast.walk(node) if isinstance(name, ast.Name) and isinstance(name.ctx, ast.Load)]
    return list(dict.fromkeys(name.id for name in names if scope.is_variable(name)))


def _exchanges(scope: Scope, node: ast.stmt) -> Iterator[Change]:
    """Two variables, or the two ways for a vector to lie, each in the other's place throughout the line."""
    text = ast.unparse(node)
    for first, second in itertools.combinations(_variables_read(scope, node), 2):
        if scope.sorts.get(first) == scope.sorts.get(second):
            yield _exchange(text, first, second, rf"(?<![\w.])({first}|{second})\b(?!=)"), "swapped", POSSIBLE
    yield _exchange(text, "[:, None]", "[None, :]", r"\[:, None]|\[None, :]"), "wrong_axis", POSSIBLE


def _exchange(text: str, first: str, second: str, either: str) -> str:
    return re.sub(either, lambda found: second if found[0] == first else first, text)
