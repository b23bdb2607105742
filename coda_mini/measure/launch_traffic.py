"""The bytes of one Triton launch: measured in the interpreter, derived from shapes on a GPU."""

import numpy as np

from coda_mini.interpreter.launch_trace import Launch
from coda_mini.measure import ttir_pointers
from coda_mini.measure.tensor_bytes import Row, bytes_of


def row_of(launch: Launch) -> Row:
    name = launch.name if launch.epilogue is None else f"{launch.name}: {launch.epilogue.name}"
    if launch.accesses is not None:
        return Row(name, _touched(launch, write=False), _touched(launch, write=True), measured=True, triton=True)
    read, written = (bytes_of(launch.tensors[name] for name in names) for names in _roles(launch))
    return Row(name, read, written, triton=True)


def _touched(launch: Launch, write: bool) -> int:
    """Distinct bytes loaded or stored. Arguments that are views of one buffer share one map of it."""
    maps: dict[tuple[int, int], np.ndarray] = {}
    tensors = launch.tensors
    for access in launch.accesses or ():
        if access.write == write:
            tensor = tensors[access.tensor]
            storage, width = tensor.untyped_storage(), tensor.element_size()
            key = storage.data_ptr(), width
            if key not in maps:
                maps[key] = np.zeros(storage.nbytes() // width, dtype=bool)
            maps[key][access.offsets + tensor.storage_offset()] = True
    return sum(int(touched.sum()) * width for (_, width), touched in maps.items())


def _roles(launch: Launch) -> tuple[list[str], list[str]]:
    """The names of the tensors that the launch reads, and of those that it writes."""
    names = list(launch.tensors)
    if launch.written is not None:
        return [name for name in names if name not in launch.written], list(launch.written)
    pointers = ttir_pointers.pointers(launch.compiled.asm["ttir"]) if "ttir" in launch.compiled.asm else []
    if len(pointers) != len(names):  # Gluon has no TTIR. The total is still right if each tensor is touched once.
        return names, []
    uses = dict(zip(names, pointers, strict=True))
    return [name for name in names if uses[name].read], [name for name in names if uses[name].written]
