"""Starting a kernel: its grid, and its arguments in the form that the device code takes."""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from coda_mini.compiler.graph import Form
from coda_mini.compiler.traced_epilogue import CompiledEpilogue
from coda_mini.gpus import card_of
from coda_mini.interpreter.launch_trace import Launch
from coda_mini.kernels.elementwise import apply_kernel
from coda_mini.kernels.portable import portable_gemm
from coda_mini.runtime.arguments import Call
from coda_mini.runtime.config import Mainloop, ResolvedConfig, dot_precision, in_memory_order, is_transposed


class HopperUnavailable(Exception):
    """The library chose the Hopper mainloop, and this Triton failed on it. The failure is its `__cause__`."""


class EpilogueArguments(NamedTuple):
    """The three arguments by which every kernel takes its epilogue."""

    epilogue: Any  # the jit function
    inputs: tuple[Any, ...]  # as `tile_io` takes them
    outputs: tuple[Any, ...]


def launch(
    epilogue: CompiledEpilogue, call: Call, outputs: list[Tensor], config: ResolvedConfig, may_drop_stages: bool
) -> Launch:
    # A row reduction's partials have a stride of M. It is left out, as Triton would compile afresh for some values.
    kinds = call.signature.outputs
    written = tuple((x,) if kind.axes == "M" else _flat(x) for kind, x in zip(kinds, outputs, strict=True))
    fused = EpilogueArguments(epilogue.jit_function(call.supplied), tuple(map(_flat, call.inputs.values())), written)
    with torch.cuda.device_of(call.a):
        while True:
            try:
                if call.w is None:
                    return _launch_elementwise(call.a, fused, config)
                if config.mainloop is Mainloop.HOPPER:
                    return _launch_hopper(call.a, call.w, fused, _tile_tensors(call, outputs), config)
                return _launch_portable(call.a, call.w, fused, config, call.only_if)
            except triton.OutOfResources:
                if not may_drop_stages or config.stages <= 2:
                    raise
                config = config._replace(stages=config.stages - 1)  # a wide epilogue needs shared memory too


def _launch_elementwise(x: Tensor, fused: EpilogueArguments, config: ResolvedConfig) -> Launch:
    M, N = x.shape
    arguments = {"x": _flat(x), "M": M, "N": N, "TILE_M": config.tile_m, "TILE_N": config.tile_n}
    return _start(apply_kernel, config.tiles(M, N), arguments | fused._asdict(), num_warps=config.warps)


def _launch_portable(
    a: Tensor, w: Tensor, fused: EpilogueArguments, config: ResolvedConfig, only_if: Tensor | None
) -> Launch:
    def operand(x: Tensor, tile: int) -> Any:
        x, block = in_memory_order(x, tile, config.tile_k)
        return TensorDescriptor.from_tensor(x, list(block)) if config.tma else (x, *x.stride(), x.shape[1])

    (M, K), N = a.shape, len(w)
    programs = config.tiles(M, N)
    if config.tma and (card := card_of(a.device)):
        programs = config.persistent_programs(M, N, card)  # each stays for many tiles
    arguments = {
        "a": operand(a, config.tile_m),
        "w": operand(w, config.tile_n),
        "M": M,
        "N": N,
        "K": K,
        **fused._asdict(),
        "only_if": only_if,
        "A_TRANSPOSED": is_transposed(a),
        "W_TRANSPOSED": is_transposed(w),
        "TILE_M": config.tile_m,
        "TILE_N": config.tile_n,
        "TILE_K": config.tile_k,
        "SLICES": config.slices,
        "GROUP": config.group,
        "TMA": config.tma,
        "PRECISION": dot_precision(a),
    }
    return _start(portable_gemm, programs, arguments, num_warps=config.warps, num_stages=config.stages)


def _launch_hopper(
    a: Tensor, w: Tensor, fused: EpilogueArguments, tiles: list[Tensor | None], config: ResolvedConfig
) -> Launch:
    try:
        # Importing Gluon may be the very thing that fails.
        from coda_mini.kernels.hopper import hopper_gemm
        from coda_mini.runtime.hopper_arguments import hopper_arguments

        card = card_of(a.device)
        assert card is not None
        programs = config.persistent_programs(len(a), len(w), card)
        arguments = hopper_arguments(a, w, tiles, len(fused.inputs), config, card)
        return _start(hopper_gemm, programs, arguments | fused._asdict(), num_warps=config.warps)
    except Exception as error:
        if config.mainloop_was_asked_for or isinstance(error, triton.OutOfResources):
            raise
        raise HopperUnavailable(f"Triton {triton.__version__} cannot compile the Hopper mainloop") from error


def _start(kernel: Any, programs: int, arguments: dict[str, Any], **options: int) -> Launch:
    in_order = {name: arguments[name] for name in kernel.arg_names}
    # With CPU tensors, `interpreter.dispatch` takes this launch over.
    # enable_fp_fusion makes a * b + c one instruction. Triton 3.9 warns that this will stop being the default.
    compiled = kernel[(programs,)](*in_order.values(), **options, enable_fp_fusion=True)
    return Launch(kernel, (programs,), in_order, compiled)


def _flat(x: Any) -> tuple[Any, ...]:
    """A value as `tile_io` takes it. Always a flat tuple: Triton 3.6 garbles one that mixes values and tuples."""
    if isinstance(x, Tensor):
        return x, *x.stride()
    if isinstance(x, tuple):
        table, positions = x
        length = float(len(table))  # Triton would compile afresh for an integer that is 1, or a multiple of 16
        return table, length, tl.constexpr(table.shape[1]), *_flat(positions)
    return (x,)


def _tile_tensors(call: Call, outputs: list[Tensor]) -> list[Tensor | None]:
    """For each input and then each output: its matrix if that is as large as the result, or else None."""
    kinds = call.signature.inputs
    forms = {name: how.form for name, how in zip(kinds, call.supplied, strict=True)}
    read = [x if kinds[name].axes == "MN" and forms[name] is Form.TENSOR else None for name, x in call.inputs.items()]
    written = [x if kind.axes == "MN" else None for kind, x in zip(call.signature.outputs, outputs, strict=True)]
    return read + written
