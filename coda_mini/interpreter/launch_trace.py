"""A record of Triton launches, and of what the interpreter found wrong with them. This needs no Triton."""

import contextlib
import dataclasses
import site
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from coda_mini.line_wrapping import wrapped
from coda_mini.paths import PACKAGE

Program = tuple[int, int, int]


class _KernelError(Exception):
    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback: the message, then the user's own lines, the kernel's first."""
        libraries = (f"{PACKAGE}/", *sys.modules["triton"].__path__, *site.getsitepackages())
        frames = traceback.extract_tb(self.__traceback__)
        own = [frame for frame in frames if not frame.filename.startswith(libraries)]
        lines = [wrapped(f"{type(self).__name__}: {self}")]
        for frame in reversed(own):
            place = "the cell" if frame.name == "<module>" else f"`{frame.name}`"
            lines.append(f"\nIn {place}, line {frame.lineno}:\n    {frame.line}")
        return lines


class OutOfBounds(_KernelError, IndexError):
    """A kernel read or wrote outside the tensor that its pointer came from."""


class MissingFeature(_KernelError, NotImplementedError):
    """The interpreter lacks something that a compiled kernel has. The message names it; the kernel may be right."""


class Hazard(NamedTuple):
    """Something that gives the right values in the interpreter, and that a GPU may punish."""

    kind: Literal["undefined", "race"]
    message: str  # for the kernel's author: the tensor, the programs, the line, and what to do


class Access(NamedTuple):
    program: Program
    tensor: str
    write: bool
    offsets: np.ndarray  # in elements, from the tensor's first; masked elements are left out


@dataclasses.dataclass(eq=False)
class Launch:
    kernel: Any
    grid: tuple[int, ...]
    arguments: dict[str, Any]
    compiled: Any = None  # None in the interpreter
    accesses: list[Access] | None = None  # only in the interpreter
    hazards: list[Hazard] = dataclasses.field(default_factory=list)  # found only in the interpreter
    indirect_tensors: dict[str, Any] = dataclasses.field(default_factory=dict)  # reached through a table of addresses

    @property
    def name(self) -> str:
        return self.kernel.fn.__name__

    @property
    def tensors(self) -> dict[str, Any]:
        found = dict(item for name, value in self.arguments.items() for item in find_tensors(name, value))
        if self.epilogue:  # the Hopper mainloop is given some tensors a second time, for TMA
            return {name: x for name, x in found.items() if not name.startswith("staged")}
        return found | self.indirect_tensors

    @property
    def epilogue(self) -> Any:
        """The `@epilogue` that this launch ran, if `gemm` or `apply` made it."""
        return getattr(self.arguments.get("epilogue"), "definition", None)

    @property
    def written(self) -> list[str] | None:
        """The tensors that `gemm` or `apply` wrote. Any other kernel's arguments do not say."""
        return [name for name in self.tensors if name.startswith("outputs")] if self.epilogue else None


watchers: list[Callable[[Launch], None]] = []
only_program: Program | None = None  # while this is set, the interpreter skips every other program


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
