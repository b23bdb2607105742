"""Which code is the learner's, whether it is finished, and where in it an error arose."""

import inspect
import sys
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from coda_mini.course.blanks import has_blank

_LIBRARIES = {"coda_mini", "triton", "torch", "numpy", "sympy", *sys.stdlib_module_names}


def plain_function(value: Any) -> FunctionType | None:
    """The Python function inside a jit function, an epilogue or a decorator's wrapper."""
    if inspect.ismodule(value) or inspect.isclass(value):
        return None
    while hasattr(type(value), "__getitem__") and hasattr(value, "fn"):  # a jit function, perhaps under autotune
        value = value.fn
    function = inspect.unwrap(value) if callable(value) else None
    return function if isinstance(function, FunctionType) else None


def is_learners(value: Any) -> bool:
    function = plain_function(value)
    return function is not None and _is_learners_module(function.__module__)


def _is_learners_module(name: str | None) -> bool:
    return (name or "").partition(".")[0] not in _LIBRARIES


def functions_with_blanks(answer: Any) -> Iterator[tuple[str, str]]:
    """The name and source of the answer, and of each function that it uses, in which a stub's `...` still stands."""
    for function in _functions_behind(answer, set()):
        try:
            source = inspect.getsource(function)
        except OSError:
            continue
        if has_blank(source):
            yield function.__name__, source


def holds_ellipsis(value: Any) -> bool:
    if isinstance(value, Mapping):
        value = list(value.values())
    return value is ... or (isinstance(value, tuple | list | set) and any(map(holds_ellipsis, value)))


def _functions_behind(value: Any, seen: set[FunctionType]) -> Iterator[FunctionType]:
    """The learner's functions that `value` is or names: the blank of a launcher is often in its kernel."""
    if isinstance(value, tuple | list):
        parts = list(value)
    elif inspect.isclass(value) and _is_learners_module(value.__module__):
        parts = list(vars(value).values())
    elif (function := plain_function(value)) and is_learners(function) and function not in seen:
        seen.add(function)
        yield function
        parts = [function.__globals__.get(name) for name in names_used(function)]
    else:
        parts = []
    for part in parts:
        yield from _functions_behind(part, seen)


def names_used(function: FunctionType) -> list[str]:
    """The names that a function may look up outside itself, those in its lambdas and comprehensions included."""

    def names_in(code: CodeType) -> list[str]:
        inner = (name for constant in code.co_consts if isinstance(constant, CodeType) for name in names_in(constant))
        return [*code.co_names, *code.co_freevars, *inner]

    return names_in(function.__code__)


def root_cause(error: BaseException) -> BaseException:
    """The error itself, without the layers that Triton's interpreter and compiler wrap around it."""
    while error.__cause__ is not None and type(error).__module__.startswith("triton"):
        error = error.__cause__
    return error


def blamed_line(error: BaseException) -> str:
    """The last line of the learner's own code that ran before `error`, quoted with its function's name."""
    for layer in (root_cause(error), error):
        frames = list(traceback.walk_tb(layer.__traceback__))
        for frame, number in reversed(frames):
            code = frame.f_code
            installed = "site-packages" in Path(code.co_filename).parts
            if _is_learners_module(frame.f_globals.get("__name__")) and not installed:
                line = traceback.FrameSummary(code.co_filename, number, code.co_name).line
                return f"In {code.co_name}:\n    {line}" if line else ""
    return ""
