"""A record of Triton launches, and the bounds-checked memory that the interpreter runs them in."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

Program = tuple[int, int, int]


class OutOfBounds(IndexError):
    """A kernel read or wrote outside the tensor that its pointer came from."""


class Access(NamedTuple):
    program: Program
    tensor: str
    write: bool
    offsets: np.ndarray  # in elements, from the tensor's first; masked lanes are left out


@dataclasses.dataclass(eq=False)
class Launch:
    kernel: Any
    grid: tuple[int, ...]
    arguments: dict[str, Any]
    compiled: Any = None  # None in the interpreter
    accesses: list[Access] | None = None  # only in the interpreter

    @property
    def name(self) -> str:
        return self.kernel.fn.__name__

    @property
    def tensors(self) -> dict[str, Any]:
        found = dict(item for name, value in self.arguments.items() for item in find_tensors(name, value))
        if self.epilogue:  # the Hopper mainloop is given some tensors a second time, for TMA
            return {name: x for name, x in found.items() if not name.startswith("staged")}
        return found

    @property
    def epilogue(self) -> Any:
        """The `@epilogue` that this launch ran, if `gemm` or `apply` made it."""
        return getattr(self.arguments.get("epilogue"), "definition", None)

    @property
    def written(self) -> list[str] | None:
        """The tensors that `gemm` or `apply` wrote. Any other kernel's arguments do not say."""
        return [name for name in self.tensors if name.startswith("outputs")] if self.epilogue else None


watchers: list[Callable[[Launch], None]] = []


@contextlib.contextmanager
def watch(on_launch: Callable[[Launch], None] | None = None) -> Iterator[list[Launch]]:
    """Collect every Triton launch, in order."""
    seen: list[Launch] = []

    def watcher(launch: Launch) -> None:
        seen.append(launch)
        if on_launch:
            on_launch(launch)

    watchers.append(watcher)
    try:
        yield seen
    finally:
        watchers.remove(watcher)


def find_tensors(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The tensors in one argument, which may be a tuple or a TMA descriptor."""
    if isinstance(value, tuple):
        for i, item in enumerate(value):
            yield from find_tensors(f"{name}[{i}]", item)
    elif hasattr(value, "block_shape"):
        yield name, value.base
    elif hasattr(value, "data_ptr"):
        yield name, value


class Memory:
    """Gives each tensor of a launch a made-up address, terabytes from the next.

    Real tensors lie side by side, so a pointer that overruns one can land in another. A made-up
    address still says which tensor it came from, however far it strays.
    """

    SPACING = 1 << 44

    def __init__(self, accesses: list[Access] | None) -> None:
        self.accesses = accesses
        self.program: Program = (0, 0, 0)
        self.regions: list[tuple[str, Any, int, int]] = []

    def place(self, name: str, tensor: Any) -> int:
        """Return the made-up address of the tensor's first element."""
        start = (len(self.regions) + 1) * self.SPACING + tensor.data_ptr() % 256  # keeps the alignment
        last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
        self.regions.append((name, tensor, start, last + 1 if tensor.numel() else 0))
        return start

    def translate(self, addresses: np.ndarray, mask: np.ndarray, itemsize: int, write: bool) -> np.ndarray:
        """Check one load or store, and return its real addresses."""
        live = addresses[np.broadcast_to(mask, addresses.shape).astype(bool)].view(np.int64)
        if not live.size:
            return addresses
        verb = "wrote" if write else "read"
        region = round(int(live[0]) / self.SPACING) - 1
        if not 0 <= region < len(self.regions):
            raise OutOfBounds(f"Program {self.program} {verb} an address that belongs to none of its arguments.")
        name, tensor, start, extent = self.regions[region]
        size = tensor.element_size()
        outside = (live < start) | (live + itemsize > start + extent * size)
        if outside.any():
            raise OutOfBounds(
                f"Program {self.program} {verb} `{name}` at offset {(live[outside][0] - start) // size}, but that "
                f"tensor has shape {list(tensor.shape)}, so its offsets run from 0 to {extent - 1}. "
                f"Check the offsets and the mask of this {'store' if write else 'load'}."
            )
        if self.accesses is not None:
            self.accesses.append(Access(self.program, name, write, (live - start) // size))
        return addresses - np.uint64(start) + np.uint64(tensor.data_ptr())
