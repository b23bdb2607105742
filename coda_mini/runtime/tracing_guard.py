"""PyTorch's tracers and transforms see only operators. A kernel's launch is none, so they would silently drop it."""

from typing import Any, NoReturn

import torch
from torch.autograd import forward_ad
from torch.utils._pytree import tree_any_only

_MODES = torch._C._TorchDispatchModeKey


def needs_operator(*arguments: Any) -> bool:
    """Whether torch.compile, torch.export, `make_fx` or fake tensors are at work, which take the call as an operator.

    Raises under a transform that the operator does not serve either. Every call asks, so each test here is cheap.
    """
    if torch.compiler.is_compiling():
        return True
    if torch._C._are_functorch_transforms_active():
        _refuse("a torch.func transform, such as vmap or grad")
    if forward_ad._current_level >= 0 and tree_any_only(torch.Tensor, _has_tangent, arguments):
        _refuse("forward-mode differentiation")
    if torch._C._is_tracing():
        _refuse("torch.jit.trace")
    if torch._C._len_torch_dispatch_stack() or torch._C._len_torch_function_stack():
        from torch.fx.experimental.proxy_tensor import get_proxy_mode

        return get_proxy_mode() is not None or torch._C._get_dispatch_mode(_MODES.FAKE) is not None
    return False


def _has_tangent(x: torch.Tensor) -> bool:
    return forward_ad.unpack_dual(x).tangent is not None


def _refuse(transform: str) -> NoReturn:
    raise NotImplementedError(f"A kernel cannot run under {transform}. An epilogue's `.reference` is plain PyTorch.")
