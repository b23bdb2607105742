"""Launch a compiled kernel again, straight through Triton's driver. Only a GPU runs this, for the launch cache."""

import functools
from collections.abc import Callable
from typing import Any

from triton.backends.nvidia import driver

from coda_mini.interpreter.launch_trace import Launch


def relauncher(launch: Launch) -> Callable[[int, tuple[Any, ...]], None]:
    """A function of (stream, arguments) that launches the same binary again, with none of Triton's look-ups."""
    compiled, grid = launch.compiled, (*launch.grid, 1, 1)[:3]
    run, metadata = compiled.run, compiled.packed_metadata
    # This holds on to `compiled`: from 3.8, Triton unloads a binary that nothing refers to.
    return lambda stream, arguments: run(*grid, stream, compiled.function, metadata, None, None, None, *arguments)


class Address:
    """Stands for the tensor of a relaunched TMA descriptor, of which Triton's launcher needs only the address."""

    def __init__(self, address: int) -> None:
        self.data_ptr, self.encoded = address.__int__, None


def _encode_once(encode: Callable[..., Any], descriptor: Any, *how: Any) -> Any:
    """Triton would encode each descriptor for the hardware again at every launch."""
    if type(base := descriptor.base) is not Address:
        return encode(descriptor, *how)
    base.encoded = base.encoded or encode(descriptor, *how)
    return base.encoded


if hasattr(driver, "make_tensordesc_arg"):  # only a short cut, so a later Triton may do without
    driver.make_tensordesc_arg = functools.partial(_encode_once, driver.make_tensordesc_arg)
