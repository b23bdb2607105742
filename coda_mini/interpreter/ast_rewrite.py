"""Runs a jit function as Python, rewritten wherever Triton's compiler reads Python in its own way.

x = 0                 a tensor, by Triton's own rewriting
a and b, not a        elementwise on tensors, with both sides evaluated
for i in range(n)     `i` is a tensor
min(a, b)             `tl.minimum` on tensors
libdevice.tanh(x)     the function of NVIDIA's backend, where Triton has an empty stub
"""

import ast
import functools
import inspect
import linecache
import sys
import textwrap
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import triton.language as tl
from triton.language.core import is_builtin
from triton.language.extra.cuda import libdevice
from triton.runtime import interpreter
from triton.runtime.interpreter import ASTTransformer

_NAMES_IN_TRITONS_REWRITING = "interpreter_semantic", "_InterpreterComparison"  # the second, from 3.9


def as_python(fn: Any) -> Callable[..., Any]:
    """Call this for each launch. It copies the globals, so it follows edited cells and leaves nothing in a notebook."""
    scope = fn.__globals__ | inspect.getclosurevars(fn).nonlocals if fn.__closure__ else dict(fn.__globals__)
    scope |= {name: getattr(interpreter, name, None) for name in _NAMES_IN_TRITONS_REWRITING} | _HELPERS
    defined: dict[str, Any] = {}
    exec(_rewrite(fn), scope, defined)
    return defined[fn.__name__]


class Line(NamedTuple):
    file: str
    number: int
    function: str

    def __str__(self) -> str:
        text = linecache.getline(self.file, self.number).strip()
        return f"`{text}` (line {self.number}, in `{self.function}`)"


def current_line() -> Line:
    """The line of a kernel that is running. Triton's own jit functions, such as `tl.sum`, count as their caller."""
    frame: Any = sys._getframe()
    while "__callee" not in frame.f_globals or frame.f_globals.get("__name__", "").startswith("triton.language"):
        frame = frame.f_back
    return Line(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_qualname.partition(".")[0])


@functools.lru_cache(maxsize=512)
def _rewrite(fn: Callable[..., Any]) -> types.CodeType:
    lines, first_line = inspect.getsourcelines(fn)
    tree = ast.parse(textwrap.dedent("".join(lines)))
    tree.body[0].decorator_list = []  # type: ignore[attr-defined]
    tree = ast.fix_missing_locations(ASTTransformer().visit(_Rewriter().visit(tree)))
    return compile(ast.increment_lineno(tree, first_line - 1), fn.__code__.co_filename, "exec")


class _Rewriter(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        node.func = _call("__callee", node.func, node.func)
        return node

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.targets[0], ast.Tuple) and isinstance(node.value, ast.Tuple):
            node.value.elts = [_call("__assigned", item, item) for item in node.value.elts]
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        self.generic_visit(node)
        if node.value and "constexpr" not in ast.unparse(node.annotation):
            node.value = _call("__assigned", node.value, node.value)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        return _call("__value", node, node.value) if node.attr == "value" and isinstance(node.ctx, ast.Load) else node

    def visit_For(self, node: ast.For) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.iter, ast.Call):
            node.iter.func = _call("__iterator", node.iter, node.iter.func)
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        no_arguments = ast.arguments(posonlyargs=[], args=[], kwonlyargs=[], kw_defaults=[], defaults=[])
        operands = [ast.Lambda(no_arguments, value) for value in node.values]
        return _call("__and_or", node, ast.Constant(isinstance(node.op, ast.And)), *operands)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return _call("__not", node, node.operand) if isinstance(node.op, ast.Not) else node


def _call(helper: str, in_place_of: ast.AST, *arguments: ast.expr) -> ast.Call:
    return ast.copy_location(ast.Call(ast.Name(helper, ast.Load()), list(arguments), []), in_place_of)


def _callee(function: Any) -> Any:
    """What the compiler would call. A kernel may hold one of Triton's functions under any name."""
    if function is min or function is max:
        return functools.partial(_min_or_max, function)
    if not isinstance(function, types.FunctionType | type):
        return function
    if function is tl.condition:  # a hint to the compiler, which Python would take for true for ever
        return lambda arg1, *hints, **named_hints: arg1
    module = function.__module__ or ""
    if module in ("triton.language.core", "triton.language.math"):  # the interpreter has patched the module itself
        is_patched = is_builtin(function) or function.__name__ in ("range", "static_range")
        return getattr(sys.modules[module], function.__name__, function) if is_patched else function
    if module.startswith("triton.language.extra") and module.endswith("libdevice"):
        return functools.partial(_call_libdevice, function.__name__)
    if is_builtin(function):
        return functools.partial(function, _semantic=interpreter.interpreter_semantic)
    return function


def _call_libdevice(name: str, *args: Any, **kwargs: Any) -> Any:
    try:
        return getattr(libdevice, name)(*args, **kwargs, _semantic=interpreter.interpreter_semantic)
    except KeyError as error:  # from its table of signatures
        given = ", ".join(map(str, error.args[0]))
        raise TypeError(
            f"`libdevice.{name}` does not take ({given}). Convert first, as by `.to(tl.float32)`."
        ) from None


def _min_or_max(builtin: Any, *args: Any, **kwargs: Any) -> Any:
    if len(args) > 1 and any(isinstance(x, tl.tensor) for x in args):
        return functools.reduce(tl.minimum if builtin is min else tl.maximum, args)
    return builtin(*args, **kwargs)


def tensor_range(arg1: Any, arg2: Any = None, step: Any = None, *hints: Any, **named_hints: Any) -> Iterator[Any]:
    """`range` and `tl.range`, whose index is a tensor as wide as the widest bound."""
    bounds = (*((0, arg1) if arg2 is None else (arg1, arg2)), 1 if step is None else step)
    indices = range(*bounds)
    semantic = interpreter.interpreter_semantic
    dtype = functools.reduce(semantic.integer_promote_impl, [semantic.to_tensor(x).dtype for x in bounds])
    return (semantic.scalar_constant(i, dtype) for i in indices)


def _and_or(is_and: bool, *operands: Callable[[], Any]) -> Any:
    """Only a constant cuts the evaluation short."""
    tensors = []
    for operand in operands:
        value = operand()
        if isinstance(value, tl.tensor):
            tensors.append(value)
        elif bool(value) != is_and:
            return value
    if len(tensors) < 2:
        return tensors[0] if tensors else value
    return functools.reduce(tl.tensor.__and__ if is_and else tl.tensor.__or__, [x.to(tl.int1) for x in tensors])


def _not(value: Any) -> Any:
    return ~value.to(tl.int1) if isinstance(value, tl.tensor) else not value


_HELPERS = {
    "__callee": _callee,
    "__iterator": lambda function: tensor_range if function is range else function,
    "__assigned": lambda value: interpreter.interpreter_semantic.to_tensor(value, False),
    "__value": lambda constant: constant if isinstance(constant, int | float | str | tl.dtype) else constant.value,
    "__and_or": _and_or,
    "__not": _not,
}
