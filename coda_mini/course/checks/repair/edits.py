"""The small edits that undo ordinary slips. None of them knows any exercise, or its solution."""

import ast
import itertools
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from coda_mini.course.checks.repair.program import Definition
from coda_mini.course.checks.repair.sorts import UNKNOWN, Sort, sort_of

LIKELY, POSSIBLE, UNLIKELY = 0, 1, 2  # the order in which edits are tried

SLIPS = {
    "wrong_sign": "A sign is wrong.",
    "wrong_operator": "An operator is wrong.",
    "wrong_comparison": "A comparison is wrong.",
    "wrong_rounding": "A division is rounded the wrong way.",
    "wrong_name": "One value is used in place of another.",
    "wrong_number": "A number is wrong.",
    "wrong_function": "The wrong function is called.",
    "wrong_axis": "Something lies, or is reduced, along the wrong axis.",
    "wrong_kind": "An annotation gives the wrong kind.",
    "wrong_mask": "A mask is missing, or lets the wrong elements through.",
    "wrong_filler": "The elements that a mask leaves out hold the wrong value.",
    "wrong_brackets": "The right steps are taken in the wrong order.",
    "wrong_dtype": "A value has the wrong type.",
    "swapped": "Two things have changed places.",
    "missing_factor": "A factor is missing.",
    "missing_term": "A term is missing.",
    "missing_step": "A step is missing.",
    "extra_step": "There is a step too many.",
    "misplaced_line": "A line is in the wrong place.",
}

_SYMBOLS = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%", ast.Pow: "**",
    ast.MatMult: "@", ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^",
}  # fmt: skip
_CONFUSED_OPERATORS = {
    "+": "- *", "-": "+ /", "*": "/ + @", "/": "* // -", "//": "/ % *", "%": "//", "**": "*", "@": "*", "&": "|",
    "|": "&",
}  # fmt: skip
_CONFUSED_FUNCTIONS = [
    family.split()
    for family in (
        "sqrt rsqrt", "max maximum min minimum", "max amax argmax sum", "min amin argmin", "argmax argmin",
        "amax amin", "sum mean norm", "sum logsumexp", "mean median min max", "exp log exp2", "log log2 log1p",
        "sigmoid tanh silu gelu relu", "abs sign relu", "Abs sign", "sin cos", "cat stack", "floor ceil int round",
        "gcd lcm min", "var std", "softmax log_softmax", "empty zeros", "program_id num_programs", "any all",
    )
]  # fmt: skip
_CONFUSED_KINDS = [["Row", "Col", "Tile", "Scalar"], ["RowSum", "ColSum", "RowLogSumExp", "Tile"], ["Tile", "Pair"]]
_REDUCTIONS = [
    "amax",
    "amin",
    "argmax",
    "argmin",
    "logsumexp",
    "max",
    "mean",
    "min",
    "norm",
    "softmax",
    "std",
    "sum",
    "var",
]
_TAKE_AN_AXIS = [*_REDUCTIONS, "cat", "chunk", "gather", "sort", "stack", "topk", "unbind"]
_LIBRARY = {"kernel": "tl.", "epilogue": "coda.", "pytorch": "torch.", "formula": ""}
_MINUS_INFINITY = "-float('inf')"


class Edit(NamedTuple):
    definition: Definition
    node: ast.stmt | ast.expr
    text: str  # what takes the node's place
    slip: str
    rank: int


Change = tuple[str, str, int]  # the last three of those


def _text(node: ast.AST) -> str:
    """The node's source, safe to use as an operand."""
    is_atom = isinstance(node, ast.Name | ast.Call | ast.Subscript | ast.Attribute | ast.Tuple | ast.Starred)
    return ast.unparse(node) if is_atom else f"({ast.unparse(node)})"


def _called(node: ast.AST | None) -> str:
    match node:
        case ast.Call(func=ast.Attribute(attr=name) | ast.Name(id=name)):
            return name
    return ""


def _symbol(node: ast.AST | None) -> str:
    return _SYMBOLS.get(type(node.op), "") if isinstance(node, ast.BinOp | ast.AugAssign) else ""


def _exchange(text: str, first: str, second: str) -> str:
    return re.sub(rf"(?<![\w.])({first}|{second})\b(?!=)", lambda word: second if word[0] == first else first, text)


class Editor:
    """Lists the edits of one function."""

    def __init__(self, definition: Definition, sorts: Mapping[str, Sort]) -> None:
        self.definition, self.tree = definition, definition.tree
        self.parents = definition.parents
        self.library = _LIBRARY[definition.dialect]
        self.in_kernel = definition.dialect == "kernel"

        self.first_line, self.unread = definition.variables, definition.unread
        constants = [
            name for name in self.first_line if name.isupper() and type(definition.namespace.get(name)) is float
        ]
        self.sorts = dict.fromkeys(constants, Sort("floats", True)) | dict(sorts)

    def edits(self) -> Iterator[Edit]:
        annotations = [argument.annotation for argument in self.tree.args.args] + [self.tree.returns]
        if self.definition.dialect == "epilogue":
            for node in (node for annotation in annotations if annotation for node in ast.walk(annotation)):
                if isinstance(node, ast.expr):
                    yield from (Edit(self.definition, node, *change) for change in self._of_annotation(node))
        for node in (node for statement in self.tree.body for node in ast.walk(statement)):
            if isinstance(node, ast.stmt):
                yield from (Edit(self.definition, node, *change) for change in self._of_statement(node))
            elif isinstance(node, ast.expr) and self._may_edit(node):
                yield from (Edit(self.definition, node, *change) for change in self._of_expression(node))

    def _may_edit(self, node: ast.expr) -> bool:
        parent = self.parents[node]
        is_function = isinstance(parent, ast.Call) and parent.func is node
        is_variable = isinstance(node, ast.Name) and node.id in self.first_line
        is_module = isinstance(parent, ast.Attribute) and isinstance(node, ast.Name) and not is_variable
        is_exponent = isinstance(parent, ast.BinOp) and _symbol(parent) in ("**", "") and parent.right is node
        return not (is_function or is_module or (is_exponent and not isinstance(node, ast.Constant | ast.UnaryOp)))

    def _sort(self, node: ast.AST) -> Sort:
        return sort_of(node, self.sorts)

    def _variables_at(self, node: ast.stmt | ast.expr) -> dict[str, Sort]:
        return {name: self.sorts.get(name, UNKNOWN) for name, line in self.first_line.items() if line < node.lineno}

    # Annotations and statements

    def _of_annotation(self, node: ast.expr) -> Iterator[Change]:
        text = ast.unparse(node)
        kind = text.rpartition(".")[2]
        for other in dict.fromkeys(other for family in _CONFUSED_KINDS if kind in family for other in family):
            yield text.removesuffix(kind) + other, "wrong_kind", LIKELY
        if kind == "Col":
            yield f"Pair[{text}]", "wrong_kind", LIKELY
        if isinstance(node, ast.Tuple):
            yield from self._swaps(node, node.elts)

    def _of_statement(self, node: ast.stmt) -> Iterator[Change]:
        text, indent = ast.unparse(node), "\n" + " " * node.col_offset
        match node:
            case ast.Assign(targets=[ast.Name(id=name)], value=value) if name in self._variables_at(node):
                yield f"{name} += {ast.unparse(value)}", "missing_term", LIKELY
                yield "pass", "extra_step", POSSIBLE
            case ast.AugAssign(target=target, value=value):
                target_text = ast.unparse(target)
                yield f"{target_text} = {target_text} {_symbol(node)} {_text(value)}", "wrong_operator", LIKELY
                for symbol in ["", *_CONFUSED_OPERATORS.get(_symbol(node), "").split()]:
                    yield f"{target_text} {symbol}= {ast.unparse(value)}", "wrong_operator", LIKELY
                yield "pass", "extra_step", POSSIBLE
            case ast.Expr(value=value) if not isinstance(value, ast.Constant):
                yield "pass", "extra_step", POSSIBLE
                if node is self.tree.body[-1] and not self.in_kernel:
                    yield f"return {text}", "missing_step", LIKELY
                if variable := next((name.id for name in ast.walk(node) if self._is_variable(name)), None):
                    yield f"{variable} = {text}", "missing_step", LIKELY  # a result that was thrown away
            case ast.Return() if node is not self.tree.body[-1]:
                yield "pass", "extra_step", LIKELY
            case ast.For(body=body) | ast.While(body=body) if len(body) > 1:
                loop, *_ = text.partition("\n")
                lines = [ast.unparse(statement).replace("\n", indent + "    ") for statement in body]
                inner = indent + "    "
                yield inner.join([loop, *lines[:-1]]) + indent + lines[-1], "misplaced_line", LIKELY
                yield lines[0] + indent + inner.join([loop, *lines[1:]]), "misplaced_line", LIKELY
        if node is self.tree.body[-1] and not isinstance(node, ast.Return) and not self.in_kernel:
            for name in self.first_line:
                yield f"{text.replace(chr(10), indent)}{indent}return {name}", "missing_step", LIKELY
        if isinstance(node, ast.Assign | ast.AugAssign | ast.Return | ast.Expr):
            yield from self._exchanged_variables(node)

    def _is_variable(self, node: ast.AST) -> bool:
        return isinstance(node, ast.Name) and node.id in self.first_line and isinstance(node.ctx, ast.Load)

    def _exchanged_variables(self, statement: ast.stmt) -> Iterator[Change]:
        """Each use of one variable in the line for another, and the other way round."""
        used = dict.fromkeys(ast.unparse(node) for node in ast.walk(statement) if self._is_variable(node))
        for first, second in itertools.combinations(used, 2):
            if self.sorts.get(first) == self.sorts.get(second):
                yield _exchange(ast.unparse(statement), first, second), "swapped", POSSIBLE
        text = ast.unparse(statement)
        if "[:, None]" in text and "[None, :]" in text:
            parts = (part.replace("[None, :]", "[:, None]") for part in text.split("[:, None]"))
            yield "[None, :]".join(parts), "wrong_axis", LIKELY

    # Expressions

    def _of_expression(self, node: ast.expr) -> Iterator[Change]:
        if not isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
            if isinstance(node, ast.Tuple):
                yield from self._swaps(node, node.elts)
            return
        match node:
            case ast.BinOp():
                yield from self._of_operator(node)
            case ast.Call():
                yield from self._of_call(node)
            case ast.Constant(value=bool(value)):
                yield repr(not value), "wrong_number", LIKELY
            case ast.Constant(value=int(value) | float(value)):
                yield from self._of_number(node, value)
            case ast.Name():
                yield from self._other_variables(node)
            case ast.Tuple(elts=items) | ast.List(elts=items):
                is_index = isinstance(self.parents[node], ast.Subscript) and "None" in ast.unparse(node)
                yield from () if is_index else self._swaps(node, items)
            case ast.UnaryOp(op=op, operand=operand):
                yield _text(operand), "wrong_sign" if isinstance(op, ast.USub) else "extra_step", LIKELY
            case ast.Compare(left=left, comparators=[right]):
                for symbol in ("<", "<=", ">", ">=", "==", "!="):
                    yield f"{_text(left)} {symbol} {_text(right)}", "wrong_comparison", LIKELY
            case ast.BoolOp(op=op, values=values):
                yield (" & " if isinstance(op, ast.And) else " | ").join(map(_text, values)), "wrong_operator", LIKELY
            case ast.Subscript(value=value, slice=index):
                has_new_axis = "None" in ast.unparse(index)
                yield _text(value), "wrong_axis" if has_new_axis else "extra_step", LIKELY if has_new_axis else POSSIBLE
                for other in ("[:, None]", "[None, :]") if has_new_axis else ():
                    yield _text(value) + other, "wrong_axis", LIKELY
            case ast.Attribute(value=value, attr="T" | "mT"):
                yield _text(value), "wrong_axis", LIKELY
            case ast.Attribute(value=value, attr="values" | "indices" as field):
                yield f"{_text(value)}.{'indices' if field == 'values' else 'values'}", "wrong_name", LIKELY
            case ast.Attribute(value=value, attr="bfloat16" | "float16" | "int32"):
                yield f"{_text(value)}.float32", "wrong_dtype", LIKELY
        sort = self._sort(node)
        if sort.holds == "booleans" and self.in_kernel and not isinstance(node, ast.Constant):
            yield from self._narrower_masks(node)
        is_discarded = isinstance(self.parents[node], ast.Expr)
        if sort.holds != "other" and not is_discarded and not isinstance(node, ast.Constant | ast.Slice | ast.Starred):
            yield from self._missing_steps(node, sort)
            yield from self._missing_operands(node, sort)

    def _swaps(self, node: ast.expr, items: list[ast.expr]) -> Iterator[Change]:
        for i, j in itertools.combinations(range(len(items)), 2):
            sorts = {self._sort(items[i]).holds, self._sort(items[j]).holds} - {"unknown"}
            if len(sorts) < 2 or len(items) <= 3:
                items[i], items[j] = items[j], items[i]
                text = ast.unparse(node)
                items[i], items[j] = items[j], items[i]
                yield text, "swapped", LIKELY if len(items) <= 3 else POSSIBLE

    def _of_operator(self, node: ast.BinOp) -> Iterator[Change]:
        symbol, left, right = _symbol(node), _text(node.left), _text(node.right)
        for other in _CONFUSED_OPERATORS.get(symbol, "").split():
            is_sign = {symbol, other} == {"+", "-"}
            is_rounding = {symbol, other} == {"/", "//"}
            slip = "wrong_sign" if is_sign else "wrong_rounding" if is_rounding else "wrong_operator"
            yield f"{left} {other} {right}", slip, LIKELY if is_sign or is_rounding else POSSIBLE
        if symbol in ("-", "/", "//", "%", "@"):
            yield f"{right} {symbol} {left}", "swapped", LIKELY
        if symbol in ("/", "//"):
            rounded_up = f"tl.cdiv({left}, {right})" if self.in_kernel else f"math.ceil({left} / {right})"
            yield rounded_up, "wrong_rounding", LIKELY
        if symbol in ("^", "**", "*") and right == "(2)":
            yield f"{left} * {left}", "wrong_operator", LIKELY
        yield left, "extra_step", POSSIBLE
        yield right, "extra_step", POSSIBLE
        for rounded_down in [node.left] if symbol == "+" and right == "(1)" else []:
            if isinstance(rounded_down, ast.BinOp) and _symbol(rounded_down) == "//":
                yield f"math.ceil({_text(rounded_down.left)} / {_text(rounded_down.right)})", "wrong_rounding", LIKELY
        for text in self._regrouped(node):
            yield text, "wrong_brackets", POSSIBLE

    def _regrouped(self, node: ast.BinOp) -> Iterator[str]:
        """The same operands and operators, with the brackets elsewhere."""
        outer = _symbol(node)
        for inner, other, is_left in ((node.left, node.right, True), (node.right, node.left, False)):
            c = _text(other)
            if isinstance(inner, ast.BinOp) and "**" not in (outer, _symbol(inner)):
                a, b, middle = _text(inner.left), _text(inner.right), _symbol(inner)
                if outer == middle and outer in "+*&":
                    continue
                if is_left:
                    yield from (f"{a} {middle} ({b} {outer} {c})", f"({a} {outer} {c}) {middle} {b}")
                    yield f"{b} {outer} {c} {middle} {a}" if middle in "+-" else f"{a} {middle} ({b} {middle} {c})"
                else:
                    yield from (f"({c} {outer} {a}) {middle} {b}", f"{a} {middle} ({c} {outer} {b})")
                    yield f"({c} {outer} {b}) {middle} {a}"
            elif isinstance(inner, ast.Call) and len(inner.args) == 1 and not inner.keywords:
                operands = (_text(inner.args[0]), c) if is_left else (c, _text(inner.args[0]))
                yield f"{ast.unparse(inner.func)}({f' {outer} '.join(operands)})"

    def _of_number(self, node: ast.expr, value: float) -> Iterator[Change]:
        parent = self.parents[node]
        is_axis = getattr(parent, "arg", "") in ("axis", "dim") or _called(parent) in [*_TAKE_AN_AXIS, "program_id"]
        if is_axis and type(value) is int:
            yield from ((str(axis), "wrong_axis", LIKELY) for axis in (0, 1, 2))
            return
        if getattr(parent, "arg", "") == "other" or _called(parent) in ("where", "load", "masked_fill"):
            yield from ((filler, "wrong_filler", LIKELY) for filler in (_MINUS_INFINITY, "0.0", "1.0"))
        for other in dict.fromkeys([value + 1, value - 1, value * 2, value // 2 if value % 2 == 0 else value / 2]):
            yield repr(other), "wrong_number", POSSIBLE
        yield repr(-value), "wrong_sign", POSSIBLE
        usual = [0, 1, 2, 3, 4, 8, 0.5, 20.0] if abs(value) < 1e3 else []
        for other in dict.fromkeys([*usual, value + 2, value - 2]):
            yield repr(other), "wrong_number", UNLIKELY
        yield from self._other_variables(node)

    def _other_variables(self, node: ast.expr) -> Iterator[Change]:
        sort, is_variable = self._sort(node), self._is_variable(node)
        is_undefined = isinstance(node, ast.Name) and not is_variable and node.id not in self.definition.namespace
        parent = self.parents[node]
        if isinstance(node, ast.Constant) and isinstance(parent, ast.BinOp) and _symbol(parent) in ("**", ""):
            return
        for name, other in self._variables_at(node).items():
            is_mixed_arithmetic = sort.is_numeric and other.is_numeric and not self.in_kernel
            if sort == other or UNKNOWN in (sort, other) or is_mixed_arithmetic:
                is_likely = is_undefined or (is_variable and name in self.unread)
                yield name, "wrong_name", LIKELY if is_likely else POSSIBLE if is_variable else UNLIKELY
        for size in self._sizes(node) if sort.holds in ("integers", "unknown") else ():
            yield size, "wrong_name", LIKELY if is_undefined else UNLIKELY
        if isinstance(node, ast.Name) and node.id in self.definition.helpers:
            yield from ((name, "wrong_name", LIKELY) for name in self.definition.helpers)

    def _sizes(self, node: ast.expr) -> list[str]:
        """Sizes that have no variable: those of the function's tensors, or of a kernel's accumulator."""
        tensors = [name for name, sort in self._variables_at(node).items() if sort == Sort("floats")]
        if self.definition.dialect in ("formula", "epilogue"):
            return []
        parameters = [name for name in tensors if self.first_line[name] == 0]
        return [f"{name}.shape[{axis}]" for name in parameters for axis in (1, 0)]

    def _of_call(self, node: ast.Call) -> Iterator[Change]:
        name, function = _called(node), ast.unparse(node.func)
        positional = [ast.unparse(argument) for argument in node.args]
        keywords = [ast.unparse(keyword) for keyword in node.keywords]

        def call(*more: str, function: str = function, keywords: list[str] = keywords) -> str:
            return f"{function}({', '.join([*positional, *keywords, *more])})"

        if name == "float" and "inf" in "".join(positional):
            yield from ((filler, "wrong_filler", LIKELY) for filler in (_MINUS_INFINITY, "0.0"))
            return
        for other in dict.fromkeys(other for family in _CONFUSED_FUNCTIONS if name in family for other in family):
            yield call(function=function.removesuffix(name) + other), "wrong_function", LIKELY
        if name in ("int", "round"):
            yield call(function="math.ceil"), "wrong_rounding", LIKELY
        if name in ("cdiv", "ceil"):
            yield f"({' // '.join(map(_text, node.args))}) // 1", "wrong_rounding", UNLIKELY
        yield from self._swaps(node, node.args)
        for first, second in itertools.combinations(node.keywords, 2):
            first.arg, second.arg = second.arg, first.arg
            text = ast.unparse(node)
            first.arg, second.arg = second.arg, first.arg
            yield from () if name in ("load", "store") else [(text, "swapped", POSSIBLE)]
        for keyword in keywords:
            yield call(keywords=[other for other in keywords if other != keyword]), "extra_step", POSSIBLE

        # Without the call: `x` for `f(x)` or `x.f()`. And with less inside it: `f(a) * b` for `f(a * b)`.
        operands = [node.func.value] if isinstance(node.func, ast.Attribute) else []
        for operand in [*operands, *node.args]:
            is_module = isinstance(operand, ast.Name) and not self._is_variable(operand)
            if self._sort(operand).is_numeric and not is_module and not isinstance(self.parents[node], ast.Expr):
                yield _text(operand), "extra_step", POSSIBLE
        match node.args:
            case [ast.BinOp(left=left, right=right) as inner, *_] if self._sort(inner).is_numeric:
                rest = "".join(f", {argument}" for argument in [*positional[1:], *keywords])
                yield f"{function}({_text(left)}{rest}) {_symbol(inner)} {_text(right)}", "wrong_brackets", POSSIBLE
                yield f"{_text(left)} {_symbol(inner)} {function}({_text(right)}{rest})", "wrong_brackets", POSSIBLE

        axis, keep = ("axis", "keep_dims") if self.in_kernel else ("dim", "keepdim")
        if name in _TAKE_AN_AXIS:
            yield from ((call(f"{axis}={number}"), "wrong_axis", LIKELY) for number in (0, 1))
            yield call(f"{keep}=True"), "wrong_axis", LIKELY
            yield call(f"{axis}=1", f"{keep}=True"), "wrong_axis", POSSIBLE
            yield from () if self.in_kernel else [(f"{call()}.values", "missing_step", LIKELY)]
        if name in ("var", "std"):
            yield call("correction=0"), "wrong_number", LIKELY
        if name == "load" and self.in_kernel:
            yield from ((call(f"other={filler}"), "wrong_filler", LIKELY) for filler in ("0.0", _MINUS_INFINITY))
            yield f"{call()}.to(tl.float32)", "wrong_dtype", LIKELY
        if name in ("load", "store") and self.in_kernel and node.args and not re.search(r"\bmask=", call()):
            masks = [name for name, sort in self._variables_at(node).items() if sort.holds == "booleans"]
            for mask in [*masks, *self._bounds(node, node.args[0])]:
                yield call(f"mask={mask}"), "wrong_mask", LIKELY

    def _bounds(self, at: ast.expr, expression: ast.AST) -> list[str]:
        """`index < size`, for each tile of indices in `expression` and each size."""
        variables = self._variables_at(at)
        sizes = [name for name, sort in variables.items() if sort == Sort("integers", True)]
        indices = [
            ast.unparse(node)
            for node in ast.walk(expression)
            if isinstance(node, ast.Name | ast.Subscript)
            and self._sort(node) == Sort("integers")
            and not isinstance(self.parents[node], ast.Subscript)
            and getattr(node, "id", "") in ("", *variables)
        ]
        return [f"{index} < {size}" for index in dict.fromkeys(indices) for size in sizes]

    def _narrower_masks(self, node: ast.expr) -> Iterator[Change]:
        parent = self.parents[node]
        if isinstance(parent, ast.keyword):
            for bound in self._bounds(node, self.parents[parent]):
                yield f"{_text(node)} & ({bound})", "wrong_mask", LIKELY
        if not isinstance(parent, ast.BinOp | ast.Subscript):
            yield from ((mask, "wrong_mask", POSSIBLE) for mask in self._masks_at(node))

    def _masks_at(self, node: ast.expr) -> list[str]:
        """The masks that are at hand, and those of each tile of indices, lying either way."""
        variables = self._variables_at(node)
        masks = [name for name, sort in variables.items() if sort.holds == "booleans"]
        indices = [name for name, sort in variables.items() if sort == Sort("integers")]
        sizes = [name for name, sort in variables.items() if sort == Sort("integers", True) and len(name) == 1]
        ways = "[None, :]", "[:, None]", ""
        return masks + [f"{index}{way} < {size}" for way in ways for index in indices for size in sizes]

    def _missing_steps(self, node: ast.expr, sort: Sort) -> Iterator[Change]:
        x, parent = _text(node), self.parents[node]
        has_axes = not sort.is_scalar and self.definition.dialect in ("kernel", "pytorch")
        if has_axes and sort.holds != "pointers" and not isinstance(parent, ast.Subscript):
            rank = POSSIBLE if isinstance(node, ast.BinOp) else LIKELY
            yield from ((x + way, "wrong_axis", rank) for way in ("[:, None]", ".T"))
            yield x + "[None, :]", "wrong_axis", POSSIBLE
        if sort.holds == "integers" and not isinstance(parent, ast.Subscript):
            yield from ((f"{x} {step}", "wrong_number", UNLIKELY) for step in ("+ 1", "- 1", "// 2"))
            if isinstance(parent, ast.Call | ast.keyword | ast.Assign) and sort.is_scalar:
                yield f"triton.next_power_of_2({x})", "missing_step", POSSIBLE
        if not sort.is_numeric:
            return
        if self._is_whole_product(node):
            yield f"-{x}", "wrong_sign", POSSIBLE
            yield from ((text, "missing_factor", POSSIBLE) for text in (f"2 * {x}", f"{x} / 2"))
            yield from ((f"{x} {step}", "missing_factor", UNLIKELY) for step in ("* 4", "/ 4", "* 8", "/ 8"))
        if sort.holds == "integers" and self.in_kernel:
            return
        yield from ((text, "missing_step", POSSIBLE) for text in (f"{x} * {x}", f"1 / {x}"))
        yield from ((text, "missing_term", UNLIKELY) for text in (f"1 + {x}", f"1 - {x}", f"{x} - 1"))
        library = "math." if self.definition.dialect == "pytorch" and sort.is_scalar else self.library
        for function in ("sqrt", "rsqrt", "abs", "exp", "log", "relu", "sigmoid", "tanh", "sign", "silu", "gelu"):
            yield f"{library}{function}({x})", "missing_step", POSSIBLE if function in ("sqrt", "abs") else UNLIKELY
        if sort.is_scalar and self.definition.dialect == "pytorch":
            yield from ((f"{function}({x})", "wrong_rounding", POSSIBLE) for function in ("math.ceil", "math.floor"))
        if has_axes and self.in_kernel:
            yield f"tl.maximum({x}, 0.0)", "missing_step", UNLIKELY
            for mask in (
                self._masks_at(node) if _called(parent) in _REDUCTIONS or isinstance(parent, ast.Assign) else ()
            ):
                for filler in ("0.0", _MINUS_INFINITY):
                    yield f"tl.where({mask}, {x}, {filler})", "wrong_mask", UNLIKELY
        elif has_axes:
            yield from ((f"{x}.{cast}()", "wrong_dtype", POSSIBLE) for cast in ("float", "double"))
            yield from ((f"{x}.sum({axis})", "missing_step", UNLIKELY) for axis in ("", 0, 1))

    def _is_whole_product(self, node: ast.expr) -> bool:
        """A factor put on a part of a product would be the same edit as one put on all of it."""
        parent = self.parents[node]
        return _symbol(parent) not in ("*", "/") or (_symbol(parent) == "/" and isinstance(parent, ast.AugAssign))

    def _missing_operands(self, node: ast.expr, sort: Sort) -> Iterator[Change]:
        if sort.holds == "booleans":
            return
        x, is_whole_sum = _text(node), _symbol(self.parents[node]) not in ("+", "-")
        is_address = self.in_kernel and sort.holds in ("pointers", "integers")
        operands = self._variables_at(node) | dict.fromkeys(self._sizes(node), Sort("integers", True))
        pairs = [name for name, other in operands.items() if other.holds == "other"]
        if self.definition.dialect == "epilogue":
            operands |= {f"{name}[{half}]": Sort("floats") for name in pairs for half in (0, 1)}
        is_bare_pointer = sort == Sort("pointers", True) and _called(self.parents[node]) in ("load", "store")
        for name, other in operands.items():
            if not other.is_numeric or (is_address and other.holds == "floats"):
                continue
            rank = LIKELY if name.partition("[")[0] in self.unread or is_bare_pointer else UNLIKELY
            if self._is_whole_product(node) and sort.holds != "pointers":
                for symbol in ("*", "//", "%") if is_address else ("*", "/"):
                    yield f"{x} {symbol} {name}", "missing_factor" if symbol != "%" else "missing_step", rank
                if other == Sort("floats") and self.definition.dialect == "pytorch":
                    yield f"{x} * {name}[:, None]", "missing_factor", rank
            if is_whole_sum and "shape" not in name:
                yield from ((f"{x} {symbol} {name}", "missing_term", rank) for symbol in "+-")
                if sort.holds == "pointers" and other.is_scalar and not is_bare_pointer:
                    for size in (size for size, held in operands.items() if held == other and size != name):
                        yield f"{x} + {name} * {size}", "missing_term", rank
