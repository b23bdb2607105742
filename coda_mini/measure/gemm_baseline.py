"""The floor of a computation: its matrix products alone, in cuBLAS. No fusion can remove those."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from coda_mini.measure.eager_traffic import OperatorWatch

PRODUCTS = {"mm": 0, "bmm": 0, "addmm": 1, "addmm_": 1, "baddbmm": 1}  # where the two operands start


class _Products(OperatorWatch):
    def __init__(self) -> None:
        super().__init__()
        self.operands: list[tuple[Tensor, Tensor]] = []

    def saw(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
        if (at := PRODUCTS.get(op.overloadpacket.__name__)) is not None:
            self.operands.append((args[at].detach(), args[at + 1].detach()))


def floor_of(function: Callable[[], Any], dtype: torch.dtype | None = None) -> Callable[[], None] | None:
    """A function that repeats this one's PyTorch products on the same operands (in `dtype`), or None if it has none."""
    with _Products() as products:
        function()
    # Detached again, outside the mode, where autograd can see it: the floor must not keep a backward graph alive.
    operands = [(a.detach().to(dtype), b.detach().to(dtype)) for a, b in products.operands]

    def floor() -> None:
        for a, b in operands:
            a @ b

    return floor if operands else None
