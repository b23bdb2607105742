"""One launch's line in a traffic count, and the bytes that a tensor stands on."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Row:
    """One launch. A byte counts once however often the launch touches it: re-reads mostly come from the cache."""

    name: str
    bytes_read: int
    bytes_written: int
    measured: bool = False  # True: the interpreter saw each address. False: derived from shapes.
    triton: bool = False


def bytes_of(tensors: Iterable[Tensor]) -> int:
    """Bytes under these tensors, counting one given twice (`x * x`) once, and a broadcast axis as one element."""
    distinct = {}
    for t in tensors:
        axes = sorted((step, size) for step, size in zip(t.stride(), t.shape, strict=True) if step and size != 1)
        if t.numel():
            distinct[t.data_ptr(), *axes] = math.prod(size for _, size in axes) * t.element_size()
    return sum(distinct.values())
