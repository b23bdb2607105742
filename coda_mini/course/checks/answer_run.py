"""One run of an answer on CPU tensors, with a record of what it launched."""

import random
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from coda_mini.course.checks.call_arguments import Named
from coda_mini.course.checks.default_device import DefaultDeviceTensors
from coda_mini.course.checks.unwritten_outputs import PoisonEmpty

if TYPE_CHECKING:
    from coda_mini.interpreter.launch_trace import Launch


@dataclass
class Run:
    inputs: Named
    result: Any = None
    launches: list["Launch"] = field(default_factory=list)
    traffic: Any = None  # what `coda.traffic` counted, if the answer launches kernels
    default_device: DefaultDeviceTensors = field(default_factory=DefaultDeviceTensors)

    def writers(self, output: torch.Tensor) -> list["Launch"]:
        """The launches that stored to the memory of `output`."""
        return [launch for launch in self.launches if any(_stores_to(launch, output))]

    def program_that_wrote(self, output: torch.Tensor, index: tuple[int, ...]) -> tuple[int, ...] | None:
        """The id of the last program to store `output[index]`, with one number for each axis of its grid."""
        address = output[index].data_ptr()
        for launch in reversed(self.launches):
            for access, tensor in reversed(list(_stores_to(launch, output))):
                if (address - tensor.data_ptr()) // tensor.element_size() in access.offsets:
                    program = tuple(access.program)
                    return program[: max(1, len(np.trim_zeros(np.array(launch.grid) - 1, "b")))]
        return None


def _stores_to(launch: "Launch", output: torch.Tensor) -> Iterator[tuple[Any, torch.Tensor]]:
    memory = output.untyped_storage().data_ptr()
    for access in launch.accesses or ():
        tensor = launch.tensors[access.tensor]
        if access.write and len(access.offsets) and tensor.untyped_storage().data_ptr() == memory:
            yield access, tensor


@contextmanager
def seeded(seed: str) -> Iterator[None]:
    """Seeds `random` and torch, under torch's usual defaults, and then leaves the notebook's state as it was."""
    state, dtype = random.getstate(), torch.get_default_dtype()
    try:
        with torch.random.fork_rng(devices=[]), torch.device("cpu"), torch.enable_grad():
            torch.set_default_dtype(torch.float32)
            random.seed(seed)
            torch.default_generator.manual_seed(random.getrandbits(63))
            yield
    finally:
        random.setstate(state)
        torch.set_default_dtype(dtype)


def observe(call: Callable[[], Any], inputs: Named, launches_kernels: bool) -> Run:
    """Runs `call`, which works on `inputs`."""
    run = Run(inputs)
    with ExitStack() as stack:
        # Elements that a mask hides still divide by zero in the interpreter, and numpy would warn of each.
        stack.enter_context(warnings.catch_warnings(action="ignore", category=RuntimeWarning))
        if launches_kernels:
            from coda_mini.interpreter.launch_trace import watch
            from coda_mini.measure.traffic import traffic

            run.launches, run.traffic = stack.enter_context(watch()), stack.enter_context(traffic())
            stack.enter_context(run.default_device)
        with PoisonEmpty():
            run.result = call()
    return run
