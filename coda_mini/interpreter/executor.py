"""Runs one launch in Triton's interpreter, one program after another."""

import ast
import contextlib
import functools
import inspect
import itertools
import textwrap
import threading
import types
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.jit import JITFunction

from coda_mini.interpreter import launch_trace, numerics
from coda_mini.interpreter.launch_trace import Launch, MissingFeature
from coda_mini.interpreter.memory import Memory

core = tl.core  # the interpreter patches the language modules that it finds among a function's globals
JIT_TYPES = (JITFunction, interpreter.InterpretedFunction)  # the second, if TRITON_INTERPRET is set after all
_NAMES_IN_REWRITTEN_CODE = "interpreter_semantic", "_InterpreterComparison"  # the second, from 3.9
_interpreting = threading.Lock()  # the interpreter's state is global


def interpret(launch: Launch) -> None:
    launch.accesses = [] if launch_trace.watchers else None
    memory = Memory(launch.accesses)
    if not 1 <= len(launch.grid) <= 3:
        raise ValueError(f"A grid has one to three sizes, but {launch.name} was given {launch.grid}.")
    grid = (*launch.grid, 1, 1)[:3]
    annotations = launch.kernel.fn.__annotations__
    with _interpreting, _interpreter_patches(memory), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # numpy warns of overflow and NaN, and a GPU does not
        arguments = {
            name: value if "constexpr" in str(annotations.get(name)) else _to_interpreter(name, value, memory)
            for name, value in launch.arguments.items()
        }
        interpreter.interpreter_builder.set_grid_dim(*grid)
        for z, y, x in itertools.product(*map(range, reversed(grid))):
            memory.program = (x, y, z)
            interpreter.interpreter_builder.set_grid_idx(x, y, z)
            launch.kernel(**arguments)


def _to_interpreter(name: str, value: Any, memory: Memory) -> Any:
    if isinstance(value, tuple):
        items = [_to_interpreter(f"{name}[{i}]", item, memory) for i, item in enumerate(value)]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if isinstance(value, bool | float):
        return interpreter.interpreter_semantic.scalar_constant(value, tl.int1 if type(value) is bool else tl.float32)
    converted = interpreter._implicit_cvt(value)
    for _, tensor in launch_trace.find_tensors(name, value):
        pointer = getattr(converted.handle, "base", converted.handle)  # a descriptor wraps its pointer
        pointer.data[0] = memory.place(name, tensor)
    return converted


@functools.lru_cache(maxsize=512)
def _rewrite(fn: Callable[..., Any]) -> types.CodeType:
    """The function's definition, with assignments that make tensors of numbers, as the compiler's do."""
    lines, first_line = inspect.getsourcelines(fn)
    tree = ast.parse(textwrap.dedent("".join(lines)))
    tree.body[0].decorator_list = []  # type: ignore[attr-defined]
    tree = ast.fix_missing_locations(interpreter.ASTTransformer().visit(tree))
    return compile(ast.increment_lineno(tree, first_line - 1), fn.__code__.co_filename, "exec")


@contextlib.contextmanager
def _interpreter_patches(memory: Memory) -> Iterator[None]:
    @functools.cache
    def plain_function(fn: Any) -> Callable[..., Any]:
        # A copy of the globals for each launch: it follows edited cells, and leaves nothing in the notebook.
        scope = fn.__globals__ | inspect.getclosurevars(fn).nonlocals if fn.__closure__ else dict(fn.__globals__)
        scope |= {name: getattr(interpreter, name, None) for name in _NAMES_IN_REWRITTEN_CODE}
        defined: dict[str, Any] = {}
        exec(_rewrite(fn), scope, defined)
        return defined[fn.__name__]

    def call(kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        return plain_function(kernel.fn)(*args, **kwargs)

    patches = interpreter._patch_lang(interpret)
    try:
        for jit_type in JIT_TYPES:
            patches.set_attr(jit_type, "__call__", call)
        for name, member in list(vars(tl.tensor).items()):
            if isinstance(member, JITFunction):  # such as x.sum()
                patches.set_attr(tl.tensor, name, lambda *args, _member=member, **kwargs: _member(*args, **kwargs))
        patches.set_attr(tl.tensor, "__index__", lambda self: int(self.handle.data.item()))  # for numpy 2.4
        patches.set_attr(tl, "inline_asm_elementwise", _inline_asm)
        _check_bounds(patches.set_attr, memory)
        numerics.repair_bf16(patches.set_attr)
        numerics.repair_comparisons(patches.set_attr)
        yield
    finally:
        patches.restore()


def _inline_asm(asm: str, constraints: str, args: list[Any], *_: Any, **__: Any) -> Any:
    if asm.startswith("rcp.approx"):  # the one instruction that the tile functions spell out
        return 1.0 / args[0]
    raise MissingFeature(f"The CPU interpreter cannot run inline assembly: {asm}")


def _check_bounds(patch: Callable[[Any, str, Any], None], memory: Memory) -> None:
    def guard(method: str, pointer_at: int, mask_at: int | None, write: bool) -> None:
        unguarded = getattr(interpreter.interpreter_builder, method)

        def guarded(*args: Any, **kwargs: Any) -> Any:
            pointer = args[pointer_at]
            mask = np.array(True) if mask_at is None else args[mask_at].data
            itemsize = max(1, pointer.get_element_ty().primitive_bitwidth // 8)
            real = interpreter.TensorHandle(memory.translate(pointer.data, mask, itemsize, write), pointer.dtype)
            return unguarded(*args[:pointer_at], real, *args[pointer_at + 1 :], **kwargs)

        patch(interpreter.InterpreterBuilder, method, staticmethod(guarded))

    guard("create_masked_load", 0, 1, write=False)
    guard("create_masked_store", 0, 2, write=True)
    guard("create_atomic_rmw", 1, 3, write=True)
    guard("create_atomic_cas", 0, None, write=True)
