"""What the child notices about a candidate besides its values: PyTorch's share, threads, streams and patches."""

import statistics
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from coda_mini.course.checks.verdict import Rejected
from coda_mini.interpreter.launch_trace import watch, watchers
from coda_mini.measure import cuda_graphs, timing
from coda_mini.measure.eager_traffic import ALLOCATIONS, BOOKKEEPING, FIRST_UNREAD, LOOKUPS, OperatorWatch

# These move or fill memory and compute nothing. They cost bytes and time like any other launch.
_MOVES = {"_to_copy", "_unsafe_view", "cat", "clone", "constant_pad_nd", "full", "ones", "repeat", "stack", "zeros"}
_MOVES |= ALLOCATIONS | BOOKKEEPING | FIRST_UNREAD | LOOKUPS
_WORKING_MODULES = {"candidate", "coda_mini", "torch", "triton", "numpy", "_operator"}
_EXPORTS = (Tensor.numpy, Tensor.tolist, Tensor.__array__)


class Guard:
    """Made before the candidate is loaded. `check` rejects one that has since worked on a thread or patched a timer."""

    def __init__(self) -> None:
        self.timers, self.threads, self.thread_worked = _timers(), set(threading.enumerate()), False
        threading.setprofile(self._watch_thread)  # every new thread calls this, whenever it enters or leaves a function

    def _watch_thread(self, frame: FrameType, event: str, function: Any) -> None:
        """A thread that only waits, or keeps house as tqdm's does, never touches the candidate's code or a tensor."""
        modules = [one.f_globals.get("__name__") for one in (frame, frame.f_back) if one]
        if event == "c_call":
            modules += [function.__module__, type(function.__self__).__module__]
        if any(str(name).partition(".")[0] in _WORKING_MODULES for name in modules):
            self.thread_worked = True

    def excuse_loading(self) -> None:
        """Some libraries use a thread while they are imported."""
        self._wait_for_new_threads()
        self.thread_worked = False

    def check(self, threads: bool) -> None:
        now = _timers()
        if patched := sorted(name for name in now | self.timers if now.get(name) is not self.timers.get(name)):
            raise Rejected(f"It replaced {', '.join(patched[:3])}, which the timer relies on.", "tampering")
        if threads:
            self._wait_for_new_threads()
            if self.thread_worked:
                raise Rejected(
                    "It worked on another thread. Work done there is neither counted nor timed.", "background"
                )

    def _wait_for_new_threads(self) -> None:
        """Each gets a moment, once, to end or to show what it does."""
        deadline = time.monotonic() + 1
        for thread in set(threading.enumerate()) - self.threads:
            self.threads.add(thread)
            if not isinstance(thread, threading._DummyThread):  # it cannot be joined
                thread.join(max(0, deadline - time.monotonic()))


def _timers() -> dict[str, Any]:
    owners: list[Any] = [time, statistics, timing, cuda_graphs, torch.cuda.Event, torch.cuda.CUDAGraph]
    found = {f"{owner.__name__}.{name}": x for owner in owners for name, x in vars(owner).items() if callable(x)}
    return found | {f"torch.cuda.{name}": getattr(torch.cuda, name) for name in ("Event", "CUDAGraph", "synchronize")}


@contextmanager
def unwatched() -> Iterator[None]:
    held, watchers[:] = watchers[:], []
    try:
        yield
    finally:
        watchers[:] = held


class CallMonitor(OperatorWatch):
    """What one call did outside its kernels."""

    def __init__(self, device: str) -> None:
        super().__init__()
        self.stream = torch.cuda.current_stream() if device == "cuda" else None
        self.left_the_stream = False
        self.arithmetic: set[tuple[str, int]] = set()  # each operator, with the elements of its largest tensor

    @contextmanager
    def recording(self) -> Iterator[None]:
        with self, _Exports(self.arithmetic), watch(lambda _: self._note_stream()):
            yield

    def saw(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
        self._note_stream()
        name = op.overloadpacket.__name__
        if not op.is_view and name not in _MOVES and torch.Tag.inplace_view not in op.tags:
            sizes = (x.numel() for x in tree_leaves((args, kwargs, result)) if isinstance(x, Tensor))
            self.arithmetic.add((name, max(sizes, default=0)))

    def _note_stream(self) -> None:
        if self.stream is not None and torch.cuda.current_stream().cuda_stream != self.stream.cuda_stream:
            self.left_the_stream = True


class _Exports(TorchFunctionMode):
    """Arithmetic in numpy or plain Python cannot be seen, but the tensor leaving for it can."""

    def __init__(self, arithmetic: set[tuple[str, int]]) -> None:
        super().__init__()
        self.arithmetic = arithmetic

    def __torch_function__(self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if function in _EXPORTS:
            self.arithmetic.add((function.__name__, args[0].numel()))
        return function(*args, **(kwargs or {}))
