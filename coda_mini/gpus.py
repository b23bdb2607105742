"""What the library needs to know about a GPU, and a way to compile for one that is not here."""

import contextlib
import functools
from collections.abc import Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import torch


class Card(NamedTuple):
    capability: int  # 90 for sm_90
    sms: int  # streaming multiprocessors
    shared_bytes: int  # the most shared memory that one program may use


CARDS = {
    "sm_75": Card(75, 40, 65_536),  # T4
    "sm_80": Card(80, 108, 166_912),  # A100
    "sm_86": Card(86, 82, 101_376),  # RTX 3090
    "sm_89": Card(89, 128, 101_376),  # RTX 4090
    "sm_90": Card(90, 132, 232_448),  # H100
    "sm_100": Card(100, 148, 232_448),  # B200
    "sm_120": Card(120, 170, 101_376),  # RTX 5090
}

# Set by `compile_only`, for its own thread.
compile_target: ContextVar[Card | None] = ContextVar("compile_target", default=None)


@contextlib.contextmanager
def compile_only(card: Card) -> Iterator[None]:
    """Compile every launch on CPU tensors for `card`, and run nothing. `launch_trace.watch` collects the results."""
    token = compile_target.set(card)
    try:
        yield
    finally:
        compile_target.reset(token)


def card_of(device: "torch.device") -> Card | None:
    """The card that a launch on `device` is compiled for, or None for the interpreter."""
    return _read_card(device.index) if device.type == "cuda" else compile_target.get()


@functools.cache
def _read_card(index: int) -> Card:
    import torch

    gpu: Any = torch.cuda.get_device_properties(index)
    if torch.version.hip:
        raise NotImplementedError(
            f"The kernels need an NVIDIA GPU, and the {gpu.name} runs ROCm. Use CPU tensors, which are interpreted."
        )
    return Card(10 * gpu.major + gpu.minor, gpu.multi_processor_count, gpu.shared_memory_per_block_optin)
