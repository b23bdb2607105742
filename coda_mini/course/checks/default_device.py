"""Finds tensors that were made with no `device=`.

A check's inputs are on the CPU, so such a tensor works here. Beside inputs on a GPU, it would be left behind.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from coda_mini.course.checks.call_arguments import tensors_in

_FACTORIES = {
    getattr(torch, name)
    for name in [
        "empty",
        "empty_strided",
        "zeros",
        "ones",
        "full",
        "eye",
        "arange",
        "linspace",
        "rand",
        "randn",
        "tensor",
    ]
}


class DefaultDeviceTensors(TorchFunctionMode):
    """Follows each such tensor, and what is computed from it alone, until it is moved to a device."""

    def __init__(self) -> None:
        super().__init__()
        # By address. The tensor is kept, so that no other takes its memory.
        self._found: dict[int, tuple[str, torch.Tensor]] = {}

    def factory_of(self, tensor: torch.Tensor) -> str | None:
        """The function that made `tensor` with no device, such as "torch.empty"."""
        found = self._found.get(_address(tensor)) if self._found else None
        return found[0] if found else None

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if type(result) is not torch.Tensor or not (self._found or func in _FACTORIES):
            return result
        names_device = kwargs.get("device") is not None or (
            func is torch.Tensor.to and any(isinstance(arg, torch.device | str) for arg in args)
        )
        origins = [self.factory_of(tensor) for tensor in tensors_in((args, kwargs))]
        if func in _FACTORIES and not names_device and result.ndim and result.numel():
            self._found[_address(result)] = f"torch.{func.__name__}", result
        elif origins and origins[0] and all(origins) and not names_device:
            self._found[_address(result)] = origins[0], result
        elif func in (torch.Tensor.to, torch.Tensor.type_as):  # on a CPU, these give the same tensor back
            self._found.pop(_address(result), None)
        return result


def _address(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout is torch.strided else 0
