"""The bounds-checked memory that the interpreter runs a launch in.

Real tensors lie side by side, so a pointer that overruns one can land in another. So each argument gets a made-up
address, terabytes from the next, which still says which tensor a pointer came from however far it strays. A kernel
that turns a pointer into an integer, or reads one from a table, sees real addresses.
"""

import contextlib
import functools
import gc
from typing import Any, NamedTuple

import numpy as np

from coda_mini.interpreter.launch_trace import Access, Launch, OutOfBounds, Program

FIRST_MADE_UP = 1 << 60  # far above every real address
SPACING = 1 << 44


class Region(NamedTuple):
    """The bytes from a tensor's first element to its last."""

    name: str
    tensor: Any
    start: int  # the real address
    end: int

    @classmethod
    def of(cls, name: str, tensor: Any) -> "Region":
        last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
        elements = last + 1 if all(tensor.shape) else 0
        return cls(name, tensor, tensor.data_ptr(), tensor.data_ptr() + elements * tensor.element_size())

    def holds(self, addresses: Any, itemsize: int = 1) -> Any:
        return (addresses >= self.start) & (addresses <= self.end - itemsize)

    def offset_of(self, addresses: Any) -> Any:
        return (addresses - self.start) // self.tensor.element_size()


class Memory:
    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.program: Program = (0, 0, 0)
        self.arguments: list[Region] = []
        self.shifts: list[int] = []  # for each argument, its made-up address less its real one

    def place(self, name: str, tensor: Any) -> int:
        """Return the made-up address of the tensor's first element."""
        made_up = FIRST_MADE_UP + len(self.arguments) * SPACING + tensor.data_ptr() % 256  # keeps the alignment
        self.arguments.append(Region.of(name, tensor))
        self.shifts.append(made_up - tensor.data_ptr())
        return made_up

    def name_of(self, pointer: int) -> str | None:
        """The argument that a pointer came from, if any."""
        index = _argument_index(pointer)
        return self.arguments[index].name if 0 <= index < len(self.arguments) else None

    def real_addresses(self, pointers: np.ndarray) -> np.ndarray:
        signed = pointers.view(np.int64)
        index = _argument_index(signed)
        is_made_up = (index >= 0) & (index < len(self.arguments))
        return signed - np.array([*self.shifts, 0])[np.where(is_made_up, index, -1)]

    def check(
        self, pointers: np.ndarray, mask: np.ndarray, itemsize: int, write: bool
    ) -> tuple[np.ndarray, list[Region]]:
        """Check and record one load or store. Return its real addresses, and the tensors that it touches."""
        touched, shift = [], 0
        live = pointers.view(np.int64)[mask]
        while live.size:  # once, unless `tl.where` or a table has mixed pointers into several tensors
            index = _argument_index(int(live[0]))
            if 0 <= index < len(self.arguments):
                region, shift = self.arguments[index], self.shifts[index]
                addresses = live - shift
                if region.holds(addresses.min(), itemsize) and region.holds(addresses.max(), itemsize):
                    live = live[:0]
                else:
                    from_this_argument = _argument_index(live) == index
                    addresses, live = addresses[from_this_argument], live[~from_this_argument]
                    self._check_bounds(region, addresses, itemsize, write)
            else:
                region, shift = self._find_tensor(int(live[0]), itemsize, write), 0
                inside = region.holds(live, itemsize)
                addresses, live = live[inside], live[~inside]
            touched.append(region)
            if self.launch.accesses is not None:
                self.launch.accesses.append(Access(self.program, region.name, write, region.offset_of(addresses)))
        real = self.real_addresses(pointers) if len(touched) > 1 else pointers.view(np.int64) - shift
        return np.asarray(real).view(np.uint64), touched

    def _check_bounds(self, region: Region, addresses: np.ndarray, itemsize: int, write: bool) -> None:
        strays = addresses[~region.holds(addresses, itemsize)]
        if strays.size:
            raise OutOfBounds(
                f"Program {self.program} {'wrote' if write else 'read'} `{region.name}` at offset "
                f"{region.offset_of(strays[0])}, but that tensor has shape {list(region.tensor.shape)}, so its offsets "
                f"run from 0 to {region.offset_of(region.end) - 1}. "
                f"Check the offsets and the mask of this {'store' if write else 'load'}."
            )

    def _find_tensor(self, address: int, itemsize: int, write: bool) -> Region:
        """The tensor at a real address. Any tensor that is alive will do, as on a GPU."""
        for region in self.arguments:
            if region.holds(address, itemsize):
                return region
        for region in self._live_tensors:
            if region.holds(address, itemsize):
                self.launch.indirect_tensors[region.name] = region.tensor
                return region
        raise OutOfBounds(
            f"Program {self.program} {'wrote' if write else 'read'} address {address:#x}, which is in no tensor. "
            "If the address came from a table, check the offsets, and keep its tensor alive during the launch."
        )

    @functools.cached_property
    def _live_tensors(self) -> list[Region]:
        """Every storage of a CPU tensor. The search is slow, but only a kernel with a table of addresses needs it."""
        import torch

        regions = []
        for x in gc.get_objects():
            if type(x) in (torch.Tensor, torch.nn.Parameter) and x.is_cpu:
                with contextlib.suppress(RuntimeError):  # a sparse tensor, for one, has no storage
                    storage = x.untyped_storage()
                    whole = x.detach().as_strided((storage.nbytes() // x.element_size(),), (1,), 0)
                    regions.append(Region.of(f"tensor at {storage.data_ptr():#x}", whole))
        return regions


def _argument_index(pointers: Any) -> Any:
    return (pointers - (FIRST_MADE_UP - SPACING // 2)) // SPACING
