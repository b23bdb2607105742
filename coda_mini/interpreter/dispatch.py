"""Takes over `kernel[grid](...)`, and sends each launch to the GPU, the interpreter or the cross-compiler.

Triton would refuse CPU tensors. Here they are interpreted, with no environment variable, or under
`gpus.compile_only` they are compiled instead.
"""

import copy
import inspect
from typing import Any

import triton
from triton.language.semantic import TritonSemantic
from triton.runtime import Autotuner, interpreter
from triton.runtime.jit import JITFunction, TensorWrapper

from coda_mini import gpus
from coda_mini.interpreter import launch_trace
from coda_mini.interpreter.cross_compile import compile_for
from coda_mini.interpreter.executor import JIT_TYPES, interpret
from coda_mini.interpreter.launch_trace import Launch

_run_on_gpu, _tune, _prune = JITFunction.run, Autotuner.run, Autotuner.prune_configs

# The private names that are first used during a launch. All others are imported, and so are missed just as early.
_USED_LATER = {
    JITFunction: "_pack_args is_gluon",
    interpreter: "interpreter_builder interpreter_semantic",
    interpreter._LangPatchScope: "set_attr restore",
    interpreter._interpreter: "load store",
    interpreter.InterpreterBuilder: """set_grid_dim set_grid_idx binary_op cast_impl create_fp_to_fp create_fma
        create_masked_load create_masked_store create_atomic_rmw create_atomic_cas""",
    TritonSemantic: "to_tensor scalar_constant integer_promote_impl",
}


def install() -> None:
    """Raises AttributeError, and changes nothing, if this Triton lacks a name that the interpreter needs."""
    for owner, names in _USED_LATER.items():
        for name in names.split():
            getattr(owner, name)
    Autotuner.run = _run_autotuned
    for jit_type in JIT_TYPES:
        jit_type.run = _run


def _run(kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
    """Stands in for `JITFunction.run`, which every launch goes through."""
    if warmup and not _has_gpu():
        return None  # nothing to compile for, as in Triton's own interpreter
    on_gpu = warmup or _needs_gpu((*args, *kwargs.values()))
    if on_gpu and isinstance(kernel, JITFunction):
        compiled = _run_on_gpu(kernel, *args, grid=grid, warmup=warmup, **kwargs)
        if warmup or not launch_trace.watchers:
            return compiled
    elif on_gpu:
        raise RuntimeError("TRITON_INTERPRET is set, so GPU tensors cannot run. Unset it: CPU tensors do not need it.")
    else:
        card = gpus.compile_target.get()
        compiled = compile_for(kernel, card, args, kwargs) if card else None

    signature = inspect.signature(kernel.fn)
    named = {name: value for name, value in kwargs.items() if name in signature.parameters}  # not num_warps
    try:
        bound = signature.bind(*args, **named)
    except TypeError as error:
        raise TypeError(f"{kernel.fn.__name__}: {error}") from None
    bound.apply_defaults()
    launch = Launch(kernel, tuple(grid(bound.arguments) if callable(grid) else grid), bound.arguments, compiled)
    if not on_gpu and not gpus.compile_target.get():
        for hook in kernel.pre_run_hooks:
            hook(*args, **kwargs)
        debug = kwargs.get("debug", getattr(kernel, "debug", False)) or triton.knobs.runtime.debug
        interpret(launch, kwargs.get("num_warps", 4), bool(debug))
    for watcher in launch_trace.watchers:
        watcher(launch)
    return compiled


def _needs_gpu(values: tuple[Any, ...]) -> bool:
    found = False
    for _, tensor in launch_trace.find_tensors("", values):
        if isinstance(tensor, TensorWrapper):  # from `triton.reinterpret`
            tensor = tensor.base
        if not getattr(tensor, "is_cpu", False):
            return True
        found = True
    return not found and not gpus.compile_target.get() and _has_gpu()


def _has_gpu() -> bool:
    return any(backend.driver.is_active() for backend in triton.backends.backends.values())


def _run_autotuned(tuner: Any, *args: Any, **kwargs: Any) -> Any:
    """The interpreter cannot time anything, so on a CPU `@triton.autotune` takes the first choice that pruning left."""
    if _needs_gpu((*args, *kwargs.values())):
        return _tune(tuner, *args, **kwargs)
    untimed = copy.copy(tuner)  # the original keeps its choices, for GPU tensors
    if len(tuner.configs) > 1:
        untimed.nargs = dict(zip(tuner.arg_names, args, strict=False))
        untimed.configs = list(_prune(untimed, kwargs))[:1]
    tuner.best_config = untimed.configs[0]
    return _tune(untimed, *args, **kwargs)
