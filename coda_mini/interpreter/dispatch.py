"""Takes over `kernel[grid](...)`, and sends each launch to the GPU, the interpreter or the cross-compiler.

Triton would refuse CPU tensors. Here they are interpreted, with no environment variable, or under
`gpus.compile_only` they are compiled instead.
"""

import copy
import inspect
from typing import Any

import triton
from triton.runtime.jit import JITFunction

from coda_mini import gpus
from coda_mini.interpreter import launch_trace
from coda_mini.interpreter.cross_compile import compile_for
from coda_mini.interpreter.executor import JIT_TYPES, interpret
from coda_mini.interpreter.launch_trace import Launch

_run_on_gpu = JITFunction.run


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
        compiled = compile_for(kernel, gpus.compile_target.get(), args, kwargs) if gpus.compile_target.get() else None

    signature = inspect.signature(kernel.fn)
    named = {name: value for name, value in kwargs.items() if name in signature.parameters}  # not num_warps
    try:
        bound = signature.bind(*args, **named)
    except TypeError as error:
        raise TypeError(f"{kernel.fn.__name__}: {error}") from None
    bound.apply_defaults()
    launch = Launch(kernel, tuple(grid(bound.arguments) if callable(grid) else grid), bound.arguments, compiled)
    if not on_gpu and not gpus.compile_target.get():
        interpret(launch)
    for watcher in launch_trace.watchers:
        watcher(launch)
    return compiled


def _needs_gpu(values: tuple[Any, ...]) -> bool:
    found = False
    for _, tensor in launch_trace.find_tensors("", values):
        if not getattr(tensor, "is_cpu", False):
            return True
        found = True
    return not found and not gpus.compile_target.get() and triton.backends.backends["nvidia"].driver.is_active()


def _run_autotuned(tuner: Any, *args: Any, **kwargs: Any) -> Any:
    """The interpreter cannot time anything, so on a CPU `@triton.autotune` takes its first configuration."""
    if not _needs_gpu((*args, *kwargs.values())):
        tuner.best_config = tuner.configs[0]
        tuner = copy.copy(tuner)  # the original keeps its choices, for GPU tensors
        tuner.configs = [tuner.best_config]
    return _tune(tuner, *args, **kwargs)


_tune = triton.runtime.Autotuner.run
triton.runtime.Autotuner.run = _run_autotuned
for _jit_type in JIT_TYPES:
    _jit_type.run = _run
