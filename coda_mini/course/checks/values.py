"""Moving values between a check and the functions that it calls."""

import inspect
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

Named = Mapping[str, Any]


def call_by_name(function: Callable[..., Any], values: Named, *leading: Any) -> Any:
    """Calls `function(*leading, ...)` with those of `values` that its signature names."""
    parameters = list(inspect.signature(function).parameters.values())[len(leading) :]
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        values = {parameter.name: values[parameter.name] for parameter in parameters if parameter.name in values}
    return function(*leading, **values)


def map_tensors(function: Callable[[torch.Tensor], Any], value: Any) -> Any:
    """`value` with `function` applied to each tensor in it, however deep in tuples, lists and dicts."""
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, Mapping):
        return {key: map_tensors(function, item) for key, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)(map_tensors(function, item) for item in value)
    return value


def tensors_in(value: Any) -> list[torch.Tensor]:
    found: list[torch.Tensor] = []
    map_tensors(found.append, value)
    return found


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
