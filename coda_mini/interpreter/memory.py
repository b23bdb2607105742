"""The bounds-checked memory that the interpreter runs a launch in."""

from typing import Any

import numpy as np

from coda_mini.interpreter.launch_trace import Access, OutOfBounds, Program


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
