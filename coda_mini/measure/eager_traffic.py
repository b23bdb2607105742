"""Launches and bytes of eager PyTorch, derived from the shapes that each operator sees.

Each operator counts as one launch that reads its inputs and writes its outputs, as it would on a GPU.
"""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from coda_mini.measure.tensor_bytes import Row, bytes_of

ALLOCATIONS = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
BOOKKEEPING = {"resize_", "resize_as_", "set_", "record_stream"}
# These take only the shape of their first argument, or overwrite it.
FIRST_UNREAD = {
    *("copy_", "fill_", "zero_", "normal_", "uniform_", "random_", "bernoulli_", "new_zeros", "new_ones", "new_full"),
    *("zeros_like", "ones_like", "full_like", "rand_like", "randn_like", "randint_like"),
}
# These read only the elements of their first argument that they pick.
LOOKUPS = {"embedding", "index", "index_select", "gather", "take", "nll_loss_forward"}
COMPILED_CALL = ("torch._dynamo.eval_frame", "compile_wrapper")  # on the stack of all that torch.compile wraps


class OperatorWatch(TorchDispatchMode):
    """Calls `saw` after each operator, with composite ones such as `linear` taken apart."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # True would import torch.compile's machinery, which takes seconds

    def saw(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
        raise NotImplementedError

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.is_inference_mode_enabled() and _is_composite(op):  # otherwise autograd has taken it apart already
            with self:
                return op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        result = op(*args, **kwargs)
        self.saw(op, args, kwargs, result)
        return result


class Counter(OperatorWatch):
    def __init__(self, rows: list[Row]) -> None:
        super().__init__()
        self.rows = rows
        self.saw_compiled = False

    def saw(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
        for frame in _callers():
            if frame.f_code in _STAND_INS:
                return
            self.saw_compiled |= (frame.f_globals.get("__name__"), frame.f_code.co_name) == COMPILED_CALL
        if row := _row(op, args, kwargs, result):
            self.rows.append(row)


class AsOnGpu(TorchFunctionMode):
    """Some functions are one kernel on a GPU and a chain of operators on a CPU. Count the one kernel."""

    def __init__(self, counter: Counter) -> None:
        super().__init__()
        self.counter = counter

    def __torch_function__(self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        stand_ins: dict[Any, Callable[..., Any]] = {
            F.rms_norm: self.rms_norm,
            torch.rms_norm: self.rms_norm,
            F.dropout: self.dropout,
        }
        return stand_ins.get(function, function)(*args, **(kwargs or {}))

    def rms_norm(self, input: Tensor, normalized_shape: Any, weight: Tensor | None = None, eps: Any = None) -> Tensor:
        # With a weight of another dtype, a GPU takes the long way too.
        if input.is_cuda or not input.numel() or (weight is not None and weight.dtype != input.dtype):
            return torch.rms_norm(input, normalized_shape, weight, eps)
        return _RmsNorm.apply(input.contiguous(), weight, tuple(normalized_shape), eps, self.counter.rows)

    def dropout(self, input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
        if training and not inplace and 0 < p < 1:
            return torch.native_dropout(input, p, True)[0]
        return F.dropout(input, p, training, inplace)


class _RmsNorm(torch.autograd.Function):
    """PyTorch's own CPU arithmetic, counted as the GPU's fused operators."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, gamma: Tensor | None, shape: tuple[int, ...], eps: Any, rows: list[Row]) -> Tensor:
        ctx.save_for_backward(x, gamma)
        ctx.shape, ctx.eps, ctx.rows = shape, eps, rows
        ctx.rstd_bytes = x.shape[: x.dim() - len(shape)].numel() * max(4, x.element_size())
        rows.append(Row("rms_norm", bytes_of(_tensors((x, gamma))), x.nbytes + ctx.rstd_bytes))
        return torch.rms_norm(x, shape, gamma, eps)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        needed = ctx.needs_input_grad[:2]
        leaves: list[Any] = [t if t is None else t.detach().requires_grad_() for t in ctx.saved_tensors]
        x, gamma = leaves
        with torch.enable_grad():
            y = torch.rms_norm(x, ctx.shape, gamma, ctx.eps)
        grads = [
            torch.autograd.grad(y, t, dy, retain_graph=True)[0] if wanted else None
            for t, wanted in zip((x, gamma), needed, strict=True)
        ]
        read = bytes_of(_tensors((dy, x, gamma))) + ctx.rstd_bytes
        ctx.rows.append(Row("rms_norm_backward", read, bytes_of(_tensors(grads))))
        return *grads, None, None, None


_STAND_INS = (_RmsNorm.forward.__code__, _RmsNorm.backward.__code__)


@contextmanager
def compile_switched_off() -> Iterator[None]:
    """Compiled kernels bypass a dispatch mode, and code first met under one is never compiled afterwards."""
    if "torch._dynamo" not in sys.modules:
        yield
        return
    with torch.compiler.set_stance("force_eager"):
        yield


def _row(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> Row | None:
    name = op.overloadpacket.__name__
    if name in ALLOCATIONS | BOOKKEEPING or torch.Tag.inplace_view in op.tags:
        return None
    parameters = op._schema.arguments
    given = dict(zip((p.name for p in parameters), args, strict=False)) | kwargs
    inputs = _tensors([given.get(p.name) for p in parameters[name in FIRST_UNREAD :] if not p.is_out])
    changed = _tensors([given.get(p.name) for p in parameters if p.alias_info and p.alias_info.is_write])
    old = {t.untyped_storage().data_ptr() for t in _tensors(given)}
    new = [t for t in _tensors(result) if t.untyped_storage().data_ptr() not in old]
    written = bytes_of(changed + new)
    if not written:  # a view, or nothing to do
        return None
    read = bytes_of(inputs)
    if name in LOOKUPS:
        picks = (inputs[1] if name == "nll_loss_forward" else _tensors(result)[0]).numel()
        read = min(read, picks * inputs[0].element_size() + bytes_of(inputs[1:]))
    return Row(name.removeprefix("_fused_").lstrip("_"), read, written)


def _tensors(nested: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, Tensor) and leaf.layout == torch.strided]


def _is_composite(op: Any) -> bool:
    """Is it always written in terms of other operators? A few are that only on a device with no kernel for them."""
    has = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, op.name())
    return op.namespace == "aten" and has("CompositeImplicitAutograd") and not has("CPU") and not has("CUDA")


def _callers() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame:
        yield frame
        frame = frame.f_back
