"""Moving values between a check and the functions that it calls."""

import inspect
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

Named = Mapping[str, Any]


def call_by_name(function: Callable[..., Any], values: Named, *leading: Any) -> Any:
    """Calls `function(*leading, ...)` with those of `values` that its signature names."""
    parameters = list(inspect.signature(function).parameters.values())[len(leading) :]
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        values = {parameter.name: values[parameter.name] for parameter in parameters if parameter.name in values}
    return function(*leading, **values)


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def is_ordinary(tensor: torch.Tensor, device: str = "cpu") -> bool:
    """Whether its values are simply there. A subclass could put off its work until they are looked at."""
    plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout is torch.strided
    odd = tensor.is_complex() or tensor.is_quantized or tensor.is_nested
    return plain and tensor.device.type == device and not odd


def flatten(value: Any, label: str) -> dict[str, Any]:
    """The parts of a result by label, such as "out[1]". Numbers become tensors; words, truths and sets stay."""
    if isinstance(value, tuple | list):
        value = dict(enumerate(value))
    if isinstance(value, Mapping):
        parts = (flatten(item, f"{label}[{key!r}]") for key, item in value.items())
        return {name: leaf for part in parts for name, leaf in part.items()}
    if isinstance(value, bool | np.bool_):
        value = bool(value)
    elif isinstance(value, np.ndarray):
        value = torch.from_numpy(value.copy())
    elif isinstance(value, numbers.Integral) and abs(int(value)) < 2**63:
        value = torch.tensor(int(value))
    elif isinstance(value, numbers.Real) or getattr(value, "is_number", False) is True:  # the latter: sympy's
        value = torch.tensor(float(value), dtype=torch.float64)
    return {label: value.detach() if type(value) in (torch.Tensor, torch.nn.Parameter) else value}
