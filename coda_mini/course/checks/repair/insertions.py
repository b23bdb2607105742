"""Edits for an expression from which something is missing: a mask, an axis, a cast, a function, a factor or a term."""

import ast
from collections.abc import Iterator

from coda_mini.course.checks.repair.edits import (
    FILLERS,
    LIKELY,
    POSSIBLE,
    REDUCTIONS,
    TAKE_AN_AXIS,
    UNLIKELY,
    Change,
    Scope,
    called,
    operand,
    symbol_of,
    with_keyword,
)
from coda_mini.course.checks.repair.sorts import INDICES, SIZE, TENSOR, Sort

_LIBRARIES = {"kernel": "tl.", "epilogue": "coda.", "pytorch": "torch.", "formula": ""}
_FUNCTIONS = {
    "kernel": ["sqrt", "rsqrt", "abs", "exp", "log", "sigmoid"],
    "epilogue": ["sqrt", "rsqrt", "abs", "exp", "log", "sigmoid", "tanh", "relu", "silu", "gelu"],
    "pytorch": ["sqrt", "rsqrt", "abs", "exp", "log", "sigmoid", "tanh", "relu", "sign"],
    "formula": ["sqrt", "Abs", "exp", "log", "sign"],
}


def of_expression(scope: Scope, node: ast.expr) -> Iterator[Change]:
    sort, parent = scope.sort(node), scope.parents[node]
    if isinstance(node, ast.Call):
        yield from _missing_keywords(scope, node)
    is_measured = called(parent) == "len" or getattr(parent, "attr", "") in ("shape", "size", "dtype", "device")
    is_discarded = isinstance(parent, ast.Expr)
    if sort.holds == "other" or is_measured or is_discarded or isinstance(node, ast.Constant | ast.Slice):
        return
    has_axes = not sort.is_scalar and scope.dialect in ("kernel", "pytorch")
    if has_axes and sort.holds != "pointers" and not isinstance(parent, ast.Subscript):
        rank = LIKELY if isinstance(parent, ast.BinOp | ast.Call | ast.Compare) else POSSIBLE
        yield from ((operand(node) + way, "wrong_axis", rank) for way in ("[:, None]", ".T"))
        yield f"{operand(node)}[None, :]", "wrong_axis", POSSIBLE
    if sort.holds == "booleans":
        for bound in _bounds(scope, node, scope.parents[parent]) if getattr(parent, "arg", "") == "mask" else ():
            yield f"{operand(node)} & ({bound})", "wrong_mask", POSSIBLE
        return
    if sort.holds == "integers":
        yield from _on_whole_numbers(scope, node, sort)
    if sort.is_numeric and not (scope.in_kernel and sort.holds == "integers"):
        yield from _on_values(scope, node, sort)
    yield from _missing_operands(scope, node, sort)


def _missing_keywords(scope: Scope, node: ast.Call) -> Iterator[Change]:
    name, given = called(node), {keyword.arg for keyword in node.keywords}
    axis, keep = ("axis", "keep_dims") if scope.in_kernel else ("dim", "keepdim")
    if name in TAKE_AN_AXIS:
        yield from ((with_keyword(node, f"{axis}={number}"), "wrong_axis", LIKELY) for number in (0, 1))
        yield with_keyword(node, f"{keep}=True"), "wrong_axis", LIKELY
        yield with_keyword(node, f"{axis}=1", f"{keep}=True"), "wrong_axis", POSSIBLE
    if name in ("max", "min", "topk", "sort", "median") and not scope.in_kernel:
        yield f"{operand(node)}.values", "missing_step", LIKELY
    if name == "range" and len(node.args) == 2:
        steps = [name for name, sort in scope.variables_at(node).items() if sort == SIZE]
        yield from ((with_keyword(node, step), "missing_step", LIKELY) for step in steps)
    if name in ("var", "std"):
        yield with_keyword(node, "correction=0"), "wrong_number", LIKELY
    if name in ("load", "store") and scope.in_kernel and node.args and "mask" not in given:
        masks = [name for name, sort in scope.variables_at(node).items() if sort.holds == "booleans"]
        for mask in [*masks, *_bounds(scope, node, node.args[0])]:
            yield with_keyword(node, f"mask={mask}"), "wrong_mask", LIKELY
            if name == "load":
                yield from ((with_keyword(node, f"mask={mask}, other={x}"), "wrong_mask", POSSIBLE) for x in FILLERS)
    if name == "load" and scope.in_kernel:
        if "other" not in given:
            yield from ((with_keyword(node, f"other={filler}"), "wrong_filler", LIKELY) for filler in FILLERS)
        yield f"{operand(node)}.to(tl.float32)", "wrong_dtype", LIKELY


def _bounds(scope: Scope, at: ast.expr, access: ast.AST) -> list[str]:
    """`index < size`, for each tile of indices in a load or a store, as it lies there, and for each size."""
    sizes = [name for name, sort in scope.variables_at(at).items() if sort == SIZE]
    tiles = [node for node in ast.walk(access) if isinstance(node, ast.Name | ast.Subscript)]
    indices = [
        tile for tile in tiles if scope.sort(tile) == INDICES and not isinstance(scope.parents[tile], ast.Subscript)
    ]
    return [f"{ast.unparse(index)} < {size}" for index in indices for size in sizes]


def _on_whole_numbers(scope: Scope, node: ast.expr, sort: Sort) -> Iterator[Change]:
    x, rank = operand(node), POSSIBLE if sort.is_scalar else UNLIKELY
    yield from ((f"{x} {step}", "missing_factor", rank) for step in ("// 2", "* 2"))
    yield from ((f"{x} {step}", "missing_term", UNLIKELY) for step in ("+ 1", "- 1"))
    if sort.is_scalar and scope.dialect == "pytorch" and "triton" in scope.definition.namespace:
        yield f"triton.next_power_of_2({x})", "missing_step", POSSIBLE


def _on_values(scope: Scope, node: ast.expr, sort: Sort) -> Iterator[Change]:
    x, parent = operand(node), scope.parents[node]
    is_number = sort.is_scalar and scope.dialect == "pytorch"
    if _is_whole_product(scope, node):
        yield f"-{x}", "wrong_sign", POSSIBLE
        yield from ((text, "missing_factor", POSSIBLE) for text in (f"2 * {x}", f"{x} / 2"))
    if _is_whole_product(scope, node) and is_number:  # bytes for elements or bits, and seconds for milliseconds
        for factor in (4, 8, 1000):
            yield from ((f"{x} {symbol} {factor}", "missing_factor", UNLIKELY) for symbol in "*/")
    yield f"{x} * {x}", "missing_step", POSSIBLE
    yield f"1 / {x}", "missing_step", UNLIKELY
    yield from ((text, "missing_term", UNLIKELY) for text in (f"1 + {x}", f"1 - {x}", f"{x} - 1"))
    if is_number:
        yield from ((f"math.{function}({x})", "wrong_rounding", POSSIBLE) for function in ("ceil", "floor"))
        yield f"math.sqrt({x})", "missing_step", POSSIBLE
        return
    for function in _FUNCTIONS[scope.dialect]:
        rank = POSSIBLE if function in ("sqrt", "abs") else UNLIKELY
        yield f"{_LIBRARIES[scope.dialect]}{function}({x})", "missing_step", rank
    if scope.dialect == "pytorch":
        yield from ((f"{x}.{cast}()", "wrong_dtype", POSSIBLE) for cast in ("float", "double"))
        yield from ((f"{x}.sum({axis})", "missing_step", UNLIKELY) for axis in ("", 0, 1))
    elif scope.dialect == "epilogue":
        for limit in (name for name, held in scope.variables_at(node).items() if held.is_scalar):
            yield from (
                (f"coda.{clamp}", "missing_step", POSSIBLE)
                for clamp in (f"minimum({x}, {limit})", f"maximum({x}, -{limit})")
            )
    elif scope.in_kernel and not sort.is_scalar:
        yield f"tl.maximum({x}, 0.0)", "missing_step", POSSIBLE
        if called(parent) in REDUCTIONS or isinstance(parent, ast.Assign):
            for mask in scope.masks_at(node):
                yield from ((f"tl.where({mask}, {x}, {filler})", "wrong_mask", POSSIBLE) for filler in FILLERS)


def _missing_operands(scope: Scope, node: ast.expr, sort: Sort) -> Iterator[Change]:
    x, parent = operand(node), scope.parents[node]
    is_address = scope.in_kernel and sort.holds in ("pointers", "integers")
    is_bare_pointer = sort == Sort("pointers", is_scalar=True) and not isinstance(parent, ast.BinOp)
    is_whole_sum = symbol_of(parent) not in ("+", "-")
    values = {name: other for name, other in scope.values_at(node).items() if other.is_numeric}
    sizes = [name for name, other in values.items() if other == SIZE and name.isidentifier()]
    for name, other in values.items():
        if is_address and other.holds == "floats":
            continue
        rank = LIKELY if name.partition("[")[0] in scope.definition.unread else UNLIKELY
        if scope.in_kernel and other == Sort("floats", is_scalar=True):  # a kernel has few of these
            rank = min(rank, POSSIBLE)
        if is_address and name in sizes and sort.holds == "integers":  # a stride
            yield f"{x} * {name}", "missing_factor", min(rank, POSSIBLE)
            yield from ((f"{x} {symbol} {name}", "missing_step", rank) for symbol in ("%", "//"))
        elif not is_address and _is_whole_product(scope, node):
            yield from ((f"{x} {symbol} {name}", "missing_factor", rank) for symbol in "*/")
            if other == TENSOR and scope.dialect == "pytorch":
                yield f"{x} * {name}[:, None]", "missing_factor", rank
        if is_whole_sum and "shape" not in name:
            is_under_a_root = called(parent) in ("sqrt", "rsqrt")  # where an eps goes
            yield f"{x} + {name}", "missing_term", rank - (is_bare_pointer or is_under_a_root)
            yield f"{x} - {name}", "missing_term", rank
            is_offset = sort.holds == "pointers" or (is_address and rank == LIKELY)
            for size in sizes if is_offset and name in sizes else ():
                yield f"{x} + {name} * {size}", "missing_term", rank


def _is_whole_product(scope: Scope, node: ast.expr) -> bool:
    """A factor put on a part of a product would be the same edit as one put on all of it."""
    parent = scope.parents[node]
    return not (isinstance(parent, ast.BinOp) and symbol_of(parent) in ("*", "/"))
