"""What an edit is, and what the rules that propose edits share. No rule knows any exercise, or its solution."""

import ast
import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from coda_mini.course.checks.repair.program import Definition
from coda_mini.course.checks.repair.sorts import INDICES, SIZE, TENSOR, UNKNOWN, Sort, sort_of

LIKELY, POSSIBLE, UNLIKELY = 0, 1, 2
FILLERS = "0.0", "-float('inf')"  # for the elements that a mask leaves out
REDUCTIONS = {"amax", "amin", "argmax", "argmin", "logsumexp", "max", "mean", "min", "norm", "softmax", "sum", "var"}
TAKE_AN_AXIS = REDUCTIONS | {"cat", "chunk", "gather", "sort", "stack", "std", "topk", "unbind", "unsqueeze"}

# The cause of each sort of edit, and how its hint begins.
SLIPS = {
    "wrong_sign": "A sign is wrong.",
    "wrong_operator": "An operator is wrong.",
    "wrong_comparison": "A comparison is wrong.",
    "wrong_rounding": "A division is rounded the wrong way.",
    "wrong_name": "One value is used in place of another.",
    "wrong_number": "A number is wrong.",
    "wrong_function": "The wrong function is called.",
    "wrong_axis": "An axis is wrong.",
    "wrong_kind": "An annotation gives the wrong kind.",
    "wrong_mask": "A mask is missing, or lets the wrong elements through.",
    "wrong_filler": "The elements that a mask leaves out hold the wrong value.",
    "wrong_brackets": "The right steps are taken in the wrong order.",
    "wrong_dtype": "A value is held in the wrong dtype.",
    "swapped": "Two things have changed places.",
    "missing_factor": "A factor is missing.",
    "missing_term": "A term is missing.",
    "missing_step": "A step is missing.",
    "extra_step": "There is a step too many.",
    "misplaced_line": "A line is in the wrong place.",
}

_SYMBOLS = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%", ast.Pow: "**",
    ast.MatMult: "@", ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^", ast.LShift: "<<", ast.RShift: ">>",
}  # fmt: skip

Code = ast.stmt | ast.expr
Change = tuple[str, str, int]  # an edit's text, slip and rank


class Edit(NamedTuple):
    definition: Definition
    node: Code
    text: str  # what takes the node's place
    slip: str
    rank: int


class Scope:
    """One function of an answer, and what is at hand at each place in it."""

    def __init__(self, definition: Definition, sorts: Mapping[str, Sort]) -> None:
        self.definition, self.parents, self.dialect = definition, definition.parents, definition.dialect
        self.in_kernel = definition.dialect == "kernel"
        self.sorts = dict.fromkeys(definition.constants, Sort("floats", is_scalar=True)) | dict(sorts)

    def sort(self, node: ast.AST) -> Sort:
        return sort_of(node, self.sorts)

    def is_variable(self, node: ast.AST) -> bool:
        return isinstance(node, ast.Name) and node.id in self.definition.variables

    def variables_at(self, node: Code) -> dict[str, Sort]:
        earlier = (name for name, line in self.definition.variables.items() if line < node.lineno)
        return {name: self.sorts.get(name, UNKNOWN) for name in earlier}

    def values_at(self, node: Code) -> dict[str, Sort]:
        """The variables, and what is one step from them: the halves of a pair, and the sizes of a tensor."""
        values = self.variables_at(node)
        for name, sort in list(values.items()):
            if self.dialect == "epilogue" and sort.holds == "other":
                values |= {f"{name}[0]": TENSOR, f"{name}[1]": TENSOR}
            elif self.dialect in ("kernel", "pytorch") and sort == TENSOR and self.definition.variables[name] == 0:
                values |= {f"{name}.shape[1]": SIZE, f"{name}.shape[0]": SIZE}
        return values

    def masks_at(self, node: Code) -> list[str]:
        """The masks that are at hand, and one for each tile of indices and each size, lying either way."""
        variables = self.variables_at(node)
        masks = [name for name, sort in variables.items() if sort.holds == "booleans"]
        indices = [name for name, sort in variables.items() if sort == INDICES]
        sizes = [name for name, sort in variables.items() if sort == SIZE and self.definition.variables[name] == 0]
        ways = "[None, :]", "[:, None]", ""
        return masks + [f"{index}{way} < {size}" for way in ways for index in indices for size in sizes]

    def swaps(self, node: ast.expr, items: list[ast.expr]) -> Iterator[Change]:
        """`node` with each two of its `items` exchanged. In a long list, only neighbours and items of one sort."""
        for i, j in itertools.combinations(range(len(items)), 2):
            sorts = {self.sort(items[i]).holds, self.sort(items[j]).holds} - {"unknown"}
            is_short, are_neighbours = len(items) <= 3, j == i + 1
            if is_short or len(sorts) < 2 or (are_neighbours and not self.in_kernel):
                items[i], items[j] = items[j], items[i]
                text = ast.unparse(node)
                items[i], items[j] = items[j], items[i]
                yield text, "swapped", LIKELY if is_short or not self.in_kernel else POSSIBLE


def operand(node: ast.AST) -> str:
    """The node's source, in brackets if it could need them."""
    is_atom = isinstance(node, ast.Name | ast.Constant | ast.Call | ast.Subscript | ast.Attribute | ast.Tuple)
    return ast.unparse(node) if is_atom else f"({ast.unparse(node)})"


def called(node: ast.AST) -> str:
    """The last name of what a call calls: sum, for `tl.sum(x)`, `x.sum()` and `sum(x)`. Empty for any other node."""
    match node:
        case ast.Call(func=ast.Attribute(attr=name) | ast.Name(id=name)):
            return name
    return ""


def symbol_of(node: ast.AST) -> str:
    return _SYMBOLS[type(node.op)] if isinstance(node, ast.BinOp | ast.AugAssign) else ""


def with_keyword(call: ast.Call, *keywords: str) -> str:
    arguments = [*map(ast.unparse, call.args), *map(ast.unparse, call.keywords), *keywords]
    return f"{ast.unparse(call.func)}({', '.join(arguments)})"
