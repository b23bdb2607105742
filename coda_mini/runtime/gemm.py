"""From a call to a launch: check it, allocate the outputs, run a kernel, finish the reductions."""

import contextlib
import functools
import hashlib
import importlib
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from coda_mini.compiler.kinds import Kind
from coda_mini.interpreter import launch_trace
from coda_mini.runtime import arguments, launch_cache
from coda_mini.runtime import config as choices
from coda_mini.runtime.arguments import Call, Output, Work
from coda_mini.runtime.config import HOPPER_BAND, Config, choose

if TYPE_CHECKING:
    from coda_mini.runtime.epilogue import Epilogue


def run(
    epilogue: "Epilogue",
    a: Tensor,
    w: Tensor | None,
    inputs: dict[str, Any],
    out: Any = None,
    config: Config | None = None,
    finish: bool = True,
) -> Any:
    """`gemm`, or `apply` if there is no `w`."""
    key, tensors = launch_cache.describe(a, w, inputs, out, config, finish)
    if replay := epilogue.replays().get(key):
        return arguments.pack(replay(tensors))

    arguments.check_operands(a, w)
    call = arguments.bind(epilogue.signature, a, w, inputs)
    targets = arguments.bind_outputs(call, out)
    given = [target for target in targets if isinstance(target, Tensor)]
    _check_runnable(call, given)
    if w is not None and w.shape[1] == 0:  # an empty sum is zero, but a kernel needs an address to read
        call.a, call.w = a.new_zeros(call.M, 1), w.new_zeros(len(w), 1)

    picked = _module("elementwise").config_for(call.a) if call.w is None else choose(call.a, call.w, config).config
    kinds = epilogue.signature.outputs
    outputs = [_output(call, kind, target, picked, finish) for kind, target in zip(kinds, targets, strict=True)]
    buffers = [
        target if output.kind.axes == "MN" and isinstance(target, Tensor) else output.allocate(a)
        for output, target in zip(outputs, targets, strict=True)
    ]
    # A reduction is finished after the launch, and only then copied to a tensor that was given for it.
    copied = [i for i, target in enumerate(targets) if isinstance(target, Tensor) and target is not buffers[i]]
    matrices = [_as_matrix(call, kind, buffer) for kind, buffer in zip(kinds, buffers, strict=True)]
    if given:
        arguments.check_overlap(call, matrices)
        torch.autograd.graph.increment_version(given)  # autograd cannot see a kernel's writes
    if call.M and call.N:
        watching: Any = launch_trace.watch() if key else contextlib.nullcontext()
        try:
            with torch.cuda.device_of(a), watching as seen:
                _launch(call, _work(epilogue, call, matrices), picked, may_shrink=not (config and config.stages))
        except Exception as error:
            if picked.mainloop != "hopper" or (config or choices.preferred).mainloop or _is_out_of_resources(error):
                raise
            return _without_hopper(lambda: run(epilogue, a, w, inputs, out, config, finish), error)
        if key and not copied:
            launch_cache.remember(epilogue.replays(), key, seen[-1], tensors, buffers, outputs)

    results = [output.result(buffer) for output, buffer in zip(outputs, buffers, strict=True)]
    for i in copied:
        results[i] = targets[i].copy_(results[i])
    return arguments.pack(results)


def digest(source: str) -> str:
    return hashlib.sha256(source.encode()).hexdigest()[:16]


def jit(source: str) -> Any:
    """Turn an epilogue's generated source into a jit function. Its module's name keeps it apart in Triton's cache."""
    namespace = {name: _module(name) for name in ("tile_io", "device_math")}
    triton = namespace["tile_io"].triton
    namespace |= {"__name__": f"epilogue_{digest(source)}", "triton": triton, "tl": triton.language}
    name = source.split("def ")[1].split("(")[0]
    return importlib.import_module("coda_mini.interpreter.triton_internals").jit_from_source(source, name, namespace)


@functools.cache
def _module(name: str) -> Any:
    """The modules that need Triton load late, so that epilogues and `reference` work without it."""
    try:
        return importlib.import_module(f"coda_mini.kernels.{name}")
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != "triton":
            raise
        message = "Kernels need Triton, which installs on Linux only. An epilogue's `.reference` works without it."
        raise ModuleNotFoundError(f"No module named 'triton'. {message}", name="triton") from None


def _check_runnable(call: Call, given: list[Tensor]) -> None:
    if not (call.a.is_cuda or call.a.is_cpu):
        raise ValueError(f"Kernels run on CUDA or CPU tensors, but these are on {call.a.device}.")
    if torch.is_grad_enabled():
        for name, x in arguments.tensors_of(call) + [("out", x) for x in given]:
            if x.requires_grad:
                raise RuntimeError(
                    f"`{name}` requires grad, but gemm and apply are not differentiable. "
                    "Call them under torch.no_grad(), or train with coda_mini.functional."
                )
    for name, value in call.inputs.items():
        # On a GPU this would make the host wait, so there the kernel reads NaN instead.
        if isinstance(value, tuple) and call.a.is_cpu and not all(0 <= i < len(value[0]) for [i] in value[1].tolist()):
            raise IndexError(f"The positions of `{name}` must lie in its table, from 0 to {len(value[0]) - 1}.")


def _output(call: Call, kind: type[Kind], target: Any, config: Any, finish: bool) -> Output:
    shape, dtype = call.shape_of(kind), getattr(target, "dtype", target)
    if kind.axes == "MN":
        return Output(kind, shape, dtype, None, finish)
    if kind.axes == "M":
        length, tile = call.N * (2 if call.signature.paired else 1), config.tile_n
    else:
        length, tile = call.M, HOPPER_BAND if config.mainloop == "hopper" else config.tile_m
    return Output(kind, shape, dtype, -(-length // tile), finish)


def _as_matrix(call: Call, kind: type[Kind], buffer: Tensor) -> Tensor:
    if kind.axes != "MN":
        return buffer.view(len(buffer), call.M) if kind.axes == "M" else buffer
    try:
        return buffer if buffer.ndim == 2 else buffer.view(call.M, buffer.shape[-1])
    except RuntimeError:
        raise ValueError(f"`out` has strides {buffer.stride()}, so its leading axes cannot be seen as one.") from None


def _work(epilogue: "Epilogue", call: Call, matrices: list[Tensor]) -> Work:
    kinds = call.signature.outputs
    # A row reduction's partials have a stride of M, and Triton would compile afresh for some values of it.
    outputs = tuple((x,) if kind.axes == "M" else _pointers(x) for kind, x in zip(kinds, matrices, strict=True))
    forms = dict(zip(call.signature.inputs, call.forms, strict=True))
    tiles = [
        x if call.signature.inputs[name].axes == "MN" and forms[name] is arguments.Form.TENSOR else None
        for name, x in call.inputs.items()
    ]
    tiles += [x if kind.axes == "MN" else None for kind, x in zip(kinds, matrices, strict=True)]
    return Work(epilogue.program(call.forms), tuple(map(_pointers, call.inputs.values())), outputs, tiles)


def _pointers(x: Any) -> tuple[Any, ...]:
    """An input as `tile_io` takes it. Always a flat tuple: Triton 3.6 garbles one that mixes values and tuples."""
    if isinstance(x, Tensor):
        return x, *x.stride()
    if isinstance(x, tuple):
        table, positions = x
        return table, float(len(table)), _module("tile_io").tl.constexpr(table.shape[1]), *_pointers(positions)
    return (x,)


def _launch(call: Call, work: Work, config: Any, may_shrink: bool) -> None:
    while True:
        try:
            _module(config.mainloop).launch(call.a, call.w, work, config)
            return
        except Exception as error:
            if not (_is_out_of_resources(error) and may_shrink and config.stages > 2):
                raise
            config = config._replace(stages=config.stages - 1)  # a wide epilogue needs shared memory too


def _is_out_of_resources(error: Exception) -> bool:
    return isinstance(error, _module("tile_io").triton.OutOfResources)


def _without_hopper(again: Callable[[], Any], error: Exception) -> Any:
    """Gluon is experimental, so a later Triton may break the Hopper mainloop. Use the portable one from now on."""
    cause = str(error.__cause__ or error).strip().split("\n")[-1]  # a compiler's message first quotes the source
    choices.hopper_fault = f"Triton {_module('tile_io').triton.__version__} cannot compile the Hopper mainloop"
    try:
        results = again()
    except BaseException:
        choices.hopper_fault = None  # both fail, so the fault is not the mainloop's
        raise
    warnings.warn(
        f"{choices.hopper_fault} ({cause}). gemm uses the slower, portable one.", RuntimeWarning, stacklevel=2
    )
    return results
