"""The elementwise functions that an epilogue may call. Each works on tiles, PyTorch tensors and numbers."""

import contextvars
import math
from collections.abc import Callable
from typing import Any

import torch

from coda_mini.compiler.tracer import EpilogueError, Symbol, record


def _primitive(name: str, arity: int = 1) -> Callable[..., Any]:
    """`torch.<name>` on tensors, and a call to its twin in `device_math` on tiles."""

    def function(*args: Any) -> Any:
        if len(args) != arity:
            raise EpilogueError(f"coda.{name} takes {arity} value{'s' * (arity > 1)}, but was given {len(args)}.")
        if any(isinstance(x, Symbol | tuple) for x in args):
            return record(f"device_math.{name}({', '.join(['{}'] * arity)})", *args)
        like = next((x for x in args if isinstance(x, torch.Tensor)), None)
        tensors = [x if isinstance(x, torch.Tensor) else _number_as_tensor(name, x, like) for x in args]
        if name == "where":
            tensors[0] = tensors[0].bool()
        result = getattr(torch, name)(*tensors)
        return result.item() if like is None else result

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"Elementwise {name}, as `torch.{name}`."
    return function


def _number_as_tensor(name: str, x: Any, like: torch.Tensor | None) -> torch.Tensor:
    if not isinstance(x, int | float):
        raise TypeError(f"coda.{name} is for epilogues and PyTorch tensors. In a @triton.jit kernel, use `tl`.")
    if like is None:
        return torch.tensor(x, dtype=torch.float64)
    return torch.full((), x, dtype=torch.result_type(like, x), device=like.device)


abs, cos, erf, exp, log = map(_primitive, ["abs", "cos", "erf", "exp", "log"])
rsqrt, sigmoid, sin, sqrt, tanh = map(_primitive, ["rsqrt", "sigmoid", "sin", "sqrt", "tanh"])
maximum, minimum, where = _primitive("maximum", 2), _primitive("minimum", 2), _primitive("where", 3)

GELU_SCALE, GELU_CUBIC = 2 * math.sqrt(2 / math.pi), 0.044715


def relu(x: Any) -> Any:
    """max(x, 0)."""
    return maximum(x, 0.0)


def silu(x: Any) -> Any:
    """x · sigmoid(x)."""
    return x * sigmoid(x)


def gelu(x: Any, approximate: str = "none") -> Any:
    """As PyTorch's: exact, or with `approximate="tanh"`, as GPT-2 has it."""
    if approximate == "tanh":  # (1 + tanh(u)) / 2 is sigmoid(2u)
        return x * sigmoid(x * (GELU_SCALE + GELU_SCALE * GELU_CUBIC * x * x))
    if approximate != "none":
        raise EpilogueError(f'coda.gelu takes approximate="none" or "tanh", not {approximate!r}.')
    return 0.5 * x * (1.0 + erf(x * math.sqrt(0.5)))


stored_dtype: contextvars.ContextVar[torch.dtype] = contextvars.ContextVar("stored_dtype")  # set by `reference`


def as_stored(x: Any) -> Any:
    """x, rounded to the dtype of the epilogue's first output."""
    if isinstance(x, Symbol):
        return record("tile_io.as_stored({}, outputs[0])", x)
    return x.to(stored_dtype.get(x.dtype)).to(x.dtype)


BY_NAME = {name: f for name, f in globals().items() if getattr(f, "__module__", "") == __name__ and name[0] != "_"}
