"""Every use of Triton's private internals. Serves Triton 3.6 to 3.9.

Importing this module takes over `kernel[grid](...)` for CPU tensors, which Triton would refuse.
They run in Triton's interpreter, with repairs: it needs no environment variable, it checks
bounds, and it is right in bf16 and on scalar masks. Under `cards.compile_only` they are compiled instead.
"""

import ast
import contextlib
import copy
import functools
import inspect
import itertools
import linecache
import textwrap
import threading
import types
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import ml_dtypes
import numpy as np
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia import driver
from triton.compiler import ASTSource, make_backend
from triton.runtime import interpreter
from triton.runtime.jit import JITFunction, create_function_from_signature

from coda_mini import gpus
from coda_mini.interpreter import launch_trace
from coda_mini.interpreter.launch_trace import Launch, Memory

core = tl.core  # the interpreter patches the language modules that it finds among a function's globals
_JIT_TYPES = (JITFunction, interpreter.InterpretedFunction)  # the second, if TRITON_INTERPRET is set after all
_run_on_gpu = JITFunction.run
_NAMES_IN_REWRITTEN_CODE = "interpreter_semantic", "_InterpreterComparison"  # the second, from 3.9
_interpreting = threading.Lock()  # the interpreter's state is global


def jit_from_source(source: str, name: str, namespace: dict[str, Any]) -> Any:
    """Run `source`, and return the jit function `name` that it defines. Triton looks for its text in linecache."""
    filename = f"<{namespace['__name__']}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    exec(compile(source, filename, "exec"), namespace)
    return namespace[name]


def relauncher(launch: Launch) -> Callable[[int, tuple[Any, ...]], None]:
    """A function of (stream, arguments) that launches the same binary again, with none of Triton's look-ups."""
    compiled, grid = launch.compiled, (*launch.grid, 1, 1)[:3]
    run, metadata = compiled.run, compiled.packed_metadata
    # This holds on to `compiled`: from 3.8, Triton unloads a binary that nothing refers to.
    return lambda stream, arguments: run(*grid, stream, compiled.function, metadata, None, None, None, *arguments)


class Address:
    """Stands for the tensor of a relaunched TMA descriptor, of which Triton's launcher needs only the address."""

    def __init__(self, address: int) -> None:
        self.data_ptr, self.encoded = address.__int__, None


def _encode_once(encode: Callable[..., Any], descriptor: Any, *how: Any) -> Any:
    """Triton would encode each descriptor for the hardware again at every launch."""
    if type(base := descriptor.base) is not Address:
        return encode(descriptor, *how)
    base.encoded = base.encoded or encode(descriptor, *how)
    return base.encoded


if hasattr(driver, "make_tensordesc_arg"):  # only a short cut, so a later Triton may do without
    driver.make_tensordesc_arg = functools.partial(_encode_once, driver.make_tensordesc_arg)


def _run(kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
    """Stands in for `JITFunction.run`, which every launch goes through."""
    on_gpu = warmup or _needs_gpu((*args, *kwargs.values()))
    if on_gpu and isinstance(kernel, JITFunction):
        compiled = _run_on_gpu(kernel, *args, grid=grid, warmup=warmup, **kwargs)
        if warmup or not launch_trace.watchers:
            return compiled
    elif on_gpu:
        raise RuntimeError("TRITON_INTERPRET is set, so GPU tensors cannot run. Unset it: CPU tensors do not need it.")
    else:
        compiled = _compile(kernel, gpus.stand_in, args, kwargs) if gpus.stand_in else None

    signature = inspect.signature(kernel.fn)
    named = {name: value for name, value in kwargs.items() if name in signature.parameters}  # not num_warps
    try:
        bound = signature.bind(*args, **named)
    except TypeError as error:
        raise TypeError(f"{kernel.fn.__name__}: {error}") from None
    bound.apply_defaults()
    launch = Launch(kernel, tuple(grid(bound.arguments) if callable(grid) else grid), bound.arguments, compiled)
    if not on_gpu and not gpus.stand_in:
        _interpret(launch)
    for watcher in launch_trace.watchers:
        watcher(launch)
    return compiled


def _needs_gpu(values: tuple[Any, ...]) -> bool:
    found = False
    for _, tensor in launch_trace.find_tensors("", values):
        if not getattr(tensor, "is_cpu", False):
            return True
        found = True
    return not found and not gpus.stand_in and triton.backends.backends["nvidia"].driver.is_active()


def _run_autotuned(tuner: Any, *args: Any, **kwargs: Any) -> Any:
    """The interpreter cannot time anything, so on a CPU `@triton.autotune` takes its first configuration."""
    if not _needs_gpu((*args, *kwargs.values())):
        tuner.best_config = tuner.configs[0]
        tuner = copy.copy(tuner)  # the original keeps its choices, for GPU tensors
        tuner.configs = [tuner.best_config]
    return _tune(tuner, *args, **kwargs)


_tune = triton.runtime.Autotuner.run
triton.runtime.Autotuner.run = _run_autotuned
for _jit_type in _JIT_TYPES:
    _jit_type.run = _run


# Compiling with no GPU


def _compile(kernel: Any, card: gpus.Card, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    target = GPUTarget("cuda", card.capability, 32)
    backend = make_backend(target)
    bound, specialization, options = create_function_from_signature(kernel.signature, kernel.params, backend)(
        *args, **kwargs
    )
    options, signature, constants, attrs = kernel._pack_args(backend, kwargs, bound, specialization, options)
    source_type = ASTSource
    if kernel.is_gluon():
        from triton.experimental.gluon._runtime import GluonASTSource  # only a Gluon kernel may depend on Gluon

        source_type = GluonASTSource
    compiled = triton.compile(source_type(kernel, signature, constants, attrs), target, options.__dict__)
    if compiled.metadata.shared > card.shared_bytes:  # as the card would, when it loads the kernel
        raise triton.OutOfResources(compiled.metadata.shared, card.shared_bytes, "shared memory")
    return compiled


# Interpreting


def _interpret(launch: Launch) -> None:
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

    patches = interpreter._patch_lang(_interpret)
    try:
        for jit_type in _JIT_TYPES:
            patches.set_attr(jit_type, "__call__", call)
        for name, member in list(vars(tl.tensor).items()):
            if isinstance(member, JITFunction):  # such as x.sum()
                patches.set_attr(tl.tensor, name, lambda *args, _member=member, **kwargs: _member(*args, **kwargs))
        patches.set_attr(tl.tensor, "__index__", lambda self: int(self.handle.data.item()))  # for numpy 2.4
        patches.set_attr(tl, "inline_asm_elementwise", _inline_asm)
        _check_bounds(patches.set_attr, memory)
        _repair_bf16(patches.set_attr)
        _repair_comparisons(patches.set_attr)
        yield
    finally:
        patches.restore()


def _inline_asm(asm: str, constraints: str, args: list[Any], *_: Any, **__: Any) -> Any:
    if asm.startswith("rcp.approx"):  # the one instruction that the tile functions spell out
        return 1.0 / args[0]
    raise NotImplementedError(f"The CPU interpreter cannot run inline assembly: {asm}")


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


def _repair_bf16(patch: Callable[[Any, str, Any], None]) -> None:
    """The interpreter keeps bf16 as uint16, and does arithmetic on the bits. Give it a real bf16 type."""
    bf16 = np.dtype(ml_dtypes.bfloat16)
    numpy_dtype, convert_float = interpreter._get_np_dtype, interpreter._convert_float
    native_load, native_store = interpreter._interpreter.load, interpreter._interpreter.store

    @functools.cache
    def dtype_of(scalar: Any) -> np.dtype:
        return bf16 if scalar == tl.bfloat16 else numpy_dtype(scalar)

    def get_dtype(dtype: Any) -> np.dtype:
        return np.dtype(np.uint64) if dtype.scalar.is_ptr() else dtype_of(dtype.scalar)

    def convert(data: np.ndarray, source: Any, target: Any, rounding: Any) -> np.ndarray:
        if tl.bfloat16 in (source, target) and not (source.is_fp8() or target.is_fp8()):
            return data.astype(get_dtype(target))
        return convert_float(data, source, target, rounding)

    def bits(data: np.ndarray) -> np.ndarray:  # from 3.9, the C++ behind loads and stores takes only numpy's own types
        return data.view(np.uint16) if data.dtype == bf16 else data

    def load(addresses: np.ndarray, mask: np.ndarray, other: np.ndarray, dtype: np.dtype) -> np.ndarray:
        return native_load(addresses, mask, bits(other), np.dtype(np.uint16) if dtype == bf16 else dtype).view(dtype)

    def store(addresses: np.ndarray, values: np.ndarray, mask: np.ndarray) -> None:
        native_store(addresses, bits(values), mask)

    def constant(value: float) -> Any:
        return interpreter.TensorHandle(np.array([value], bf16), tl.bfloat16)

    def total(reduction: Any, x: Any) -> Any:
        data = x.handle.data  # numpy would add bf16 one term at a time, far worse than a GPU's tree
        wide = data.astype(np.float32) if data.dtype == bf16 else data
        return reduction.to_tensor(wide.sum(reduction.axis, keepdims=reduction.keep_dims), x.dtype)

    patch(interpreter, "_get_np_dtype", get_dtype)
    patch(interpreter, "_convert_float", convert)
    patch(interpreter._interpreter, "load", load)
    patch(interpreter._interpreter, "store", store)
    patch(interpreter.InterpreterBuilder, "get_bf16", staticmethod(constant))
    patch(interpreter.ReduceOps, "sum", total)


def _repair_comparisons(patch: Callable[[Any, str, Any], None]) -> None:
    """The interpreter labels `i < n` with the type of `i`. Spread over a tile, it then stops being a mask."""
    binary_op = interpreter.interpreter_builder.binary_op

    def labelled(left: Any, right: Any, op: Any) -> Any:
        result = binary_op(left, right, op)
        if result.data.dtype == bool:
            result.dtype = tl.int1
        return result

    patch(interpreter.InterpreterBuilder, "binary_op", staticmethod(labelled))
