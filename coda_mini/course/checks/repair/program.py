"""An answer as source text, from which edited copies are built. The learner's own objects are never changed."""

import ast
import inspect
import linecache
import math
import textwrap
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import torch

import coda_mini
from coda_mini.course.checks.learner_code import is_learners, names_used, plain_function

Dialect = Literal["kernel", "epilogue", "pytorch", "formula"]

# An answer that uses anything else might wait for a person or write a file, and is not run a thousand times.
_PURE_MODULES = "coda_mini collections functools heapq itertools math numpy operator statistics sympy torch triton"
_IMPURE_NAMES = {"breakpoint", "display", "eval", "exec", "input", "open", "save", "set_trace", "show", "sleep"}
_FORMULA_FUNCTIONS = "Abs", "cos", "erf", "exp", "log", "rsqrt", "sign", "sin", "sqrt", "tanh"


class NotEditable(Exception):
    """The answer has no source, or may do more than compute."""


@dataclass(eq=False)
class Definition:
    """One of the learner's functions."""

    source: str  # as `ast.unparse` writes it, so each simple statement is one line
    dialect: Dialect
    namespace: Mapping[str, Any]
    original: Any
    helpers: dict[str, "Definition"] = field(default_factory=dict)  # by the names under which it calls them

    @cached_property
    def tree(self) -> ast.FunctionDef:
        return ast.parse(self.source).body[0]  # type: ignore[return-value]

    @cached_property
    def parents(self) -> dict[ast.AST, ast.AST]:
        return {child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)}

    @cached_property
    def texts(self) -> dict[ast.AST, str]:
        return {node: ast.unparse(node) for node in ast.walk(self.tree)}

    @cached_property
    def constants(self) -> list[str]:
        """The notebook's own, such as EPS."""
        return [name for name, value in self.namespace.items() if name.isupper() and type(value) is float]

    @cached_property
    def variables(self) -> dict[str, int]:
        """Its parameters, its variables and the notebook's constants, each with the line that first sets it."""
        lines = dict.fromkeys([*self.constants, *(argument.arg for argument in self.tree.args.args)], 0)
        assigned = [node for node in self.texts if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
        for name in sorted(assigned, key=lambda name: name.lineno):
            lines.setdefault(name.id, name.lineno)
        return lines

    @cached_property
    def unread(self) -> set[str]:
        """A variable that is never read is the likeliest to be missing somewhere."""
        read = {node.id for node in self.texts if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
        return set(self.variables) - read - {"_"}

    @property
    def name(self) -> str:
        return self.tree.name

    def with_helpers(self) -> list["Definition"]:
        found = [self, *(inner for helper in self.helpers.values() for inner in helper.with_helpers())]
        return list(dict.fromkeys(found))

    def build(self, edited: Mapping["Definition", str], deadline: float) -> Any:
        """A copy of the function, in which `edited` gives some definitions new source. Loops end at `deadline`."""
        if self.original is not None and not any(definition in edited for definition in self.with_helpers()):
            return self.original
        helpers = {name: helper.build(edited, deadline) for name, helper in self.helpers.items()}
        namespace = {**_libraries(self.dialect), **self.namespace, **helpers, "_in_time": _timer(deadline)}
        source, filename = _with_timed_loops(edited.get(self, self.source)), f"<edited {self.name}>"
        linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)  # for Triton
        exec(compile(source, filename, "exec"), namespace)
        return namespace[self.name]


@dataclass(frozen=True)
class Program:
    """An answer is one function, or a tuple of them."""

    roots: list[Definition]
    is_tuple: bool = False

    @property
    def definitions(self) -> list[Definition]:
        return list(dict.fromkeys(definition for root in self.roots for definition in root.with_helpers()))

    def build(self, edited: Mapping[Definition, str], deadline: float) -> Any:
        built = tuple(root.build(edited, deadline) for root in self.roots)
        return built if self.is_tuple else built[0]


def read_functions(answer: Any) -> Program:
    is_tuple = isinstance(answer, tuple | list)
    known: dict[Any, Definition] = {}
    return Program([_read(part, known, callers=()) for part in (answer if is_tuple else [answer])], is_tuple)


def read_formula(formula: Any, name: str, symbols: Iterable[str]) -> Program:
    """Sympy's expressions, as a function of the symbols."""

    def on_tensors(function: str) -> Callable[[Any], Any]:
        return lambda x: getattr(torch, function.lower())(torch.as_tensor(x, dtype=torch.float64))

    namespace = {function: on_tensors(function) for function in _FORMULA_FUNCTIONS} | {"pi": math.pi, "E": math.e}
    try:
        source = ast.unparse(ast.parse(f"def {name}({', '.join(symbols)}): return {formula}"))
    except SyntaxError:
        raise NotEditable from None
    return Program([Definition(source, "formula", namespace, original=None)])


def _read(value: Any, known: dict[Any, Definition], callers: tuple[Any, ...]) -> Definition:
    function = plain_function(value)
    if function is None or not is_learners(function) or function in callers:
        raise NotEditable
    if function in known:
        return known[function]
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
        namespace = function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
    except (OSError, SyntaxError, ValueError):
        raise NotEditable from None
    if not isinstance(tree, ast.FunctionDef) or tree.name != function.__name__:  # a lambda
        raise NotEditable
    used = {name: namespace[name] for name in names_used(function) if name in namespace}
    if _may_have_effects(tree, used.values()):
        raise NotEditable

    dialect: Dialect = "epilogue" if hasattr(value, "reference") else "kernel" if hasattr(value, "fn") else "pytorch"
    definition = known[function] = Definition(ast.unparse(tree), dialect, namespace, value)
    for name, helper in used.items():
        if is_learners(helper) and plain_function(helper) is not function:
            definition.helpers[name] = _read(helper, known, (*callers, function))
    return definition


def _may_have_effects(tree: ast.FunctionDef, used: Iterable[Any]) -> bool:
    modules = [value.__name__ for value in used if inspect.ismodule(value)]
    for node in ast.walk(tree):
        match node:
            case ast.Name(id=name) | ast.Attribute(attr=name) if name in _IMPURE_NAMES:
                return True
            case ast.ImportFrom(module=str(module)):
                modules.append(module)
            case ast.Import(names=aliases):
                modules += [alias.name for alias in aliases]
    return any(module.partition(".")[0] not in _PURE_MODULES.split() for module in modules)


def _libraries(dialect: Dialect) -> dict[str, Any]:
    """What an edit may call, whether or not the notebook has imported it."""
    libraries = {"math": math, "torch": torch, "coda": coda_mini}
    if dialect == "epilogue":
        libraries |= {kind: getattr(coda_mini, kind) for kind in coda_mini.__all__ if kind[0].isupper()}
    return libraries


def _timer(deadline: float) -> Callable[[], bool]:
    def in_time() -> bool:
        if time.thread_time() > deadline:
            raise TimeoutError
        return True

    return in_time


def _with_timed_loops(source: str) -> str:
    """An edit can make a loop endless, so every turn of one first looks at the clock."""
    if "for " not in source and "while " not in source:
        return source
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.For | ast.While):
            node.body.insert(0, ast.parse("_in_time()").body[0])
        elif isinstance(node, ast.comprehension):
            node.ifs.insert(0, ast.parse("_in_time()", mode="eval").body)
    return ast.unparse(tree)
