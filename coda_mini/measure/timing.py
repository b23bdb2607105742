"""Time several functions on a GPU so that none has an unfair advantage.

What could mislead                         What is done about it
the first call compiles                    it is not timed
Python is slower than a short kernel       each function is replayed as a CUDA graph
the L2 cache still holds the inputs        it is flushed before every call, outside the timed region
a hot card slows whoever runs next         many short turns, in a new order each round
one measurement is noise                   the median of the rounds, with their middle half as the spread
another process slows every round alike    a probe looks for its time slices, and the result says so
"""

import random
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from coda_mini.measure.contention import share_lost
from coda_mini.measure.cuda_graphs import NotCapturable, capture
from coda_mini.measure.gpu_lock import lock_gpu

Functions = Mapping[str, Callable[[], Any]]
Progress = Callable[[str, float], None]  # what is happening, and the fraction of the timing that is done

TURN_MS = 4.0  # a quick function is called several times a turn, to fill about this long
MAX_CALLS = 16
FLUSH_BYTES = 1 << 28  # at least: reading this much also gives Python the time to queue the next call
MIN_ROUNDS, MAX_ROUNDS = 7, 200
NOISY = 0.2  # a spread above this fraction of the median gets a warning
SHARED = 0.25  # so does losing this fraction of the GPU; one busy neighbour takes about half


@dataclass(frozen=True)
class Times:
    ms: dict[str, float]  # the median of the rounds
    spread: dict[str, list[float]]  # their first and third quartiles
    rounds: int
    graphs: bool
    notes: list[str]


def silent(doing: str, fraction: float) -> None:
    """The `progress` that shows nothing."""


def time_all(
    functions: Functions, *, graphs: bool = True, flush: bool = True, seconds: float = 2.0, progress: Progress = silent
) -> Times:
    """Milliseconds a call for each function, on the current GPU, after about `seconds` of turns.

    If one function cannot be captured, all are timed with plain launches, and `notes` says why.
    """
    if not torch.cuda.is_available():
        raise RuntimeError("Timing needs an NVIDIA GPU, and PyTorch sees none. `coda.traffic()` works without one.")
    for function in functions.values():
        function()  # compile before queueing, so that nobody waits for our compiler
    gpu = torch.cuda.get_device_properties(torch.cuda.current_device())
    flush_bytes = max(4 * gpu.L2_cache_size, FLUSH_BYTES) if flush else 0
    with lock_gpu(
        str(gpu.uuid), lambda waited: progress(f"waiting for the GPU: another race has it ({waited:.0f} s)", 0)
    ):
        try:
            return _time(functions, graphs, flush_bytes, seconds, progress)
        finally:
            torch.cuda.empty_cache()  # the next in the queue may need the memory


def _time(functions: Functions, graphs: bool, flush_bytes: int, seconds: float, progress: Progress) -> Times:
    notes = []
    if graphs:
        progress("capturing CUDA graphs", 0)
        try:
            functions = capture(functions)
        except NotCapturable as reason:
            graphs = False
            notes.append(f"{reason}, so all were timed with plain launches.")
    # Reading fills the cache with clean lines. Writing would leave dirty ones for the next call to write back.
    filler = torch.ones(flush_bytes // 4, dtype=torch.float32, device="cuda")
    flush = filler.sum if flush_bytes else lambda: None

    _round(functions, dict.fromkeys(functions, 1), flush)  # a graph's first replay also uploads it
    first = _round(functions, dict.fromkeys(functions, 1), flush)
    calls = {name: min(MAX_CALLS, max(1, round(TURN_MS / max(ms, 1e-3)))) for name, ms in first.items()}

    rounds: list[dict[str, float]] = []
    start, done = time.monotonic(), 0.0
    while done < 1:
        rounds.append(_round(functions, calls, flush))
        elapsed = time.monotonic() - start
        done = min(len(rounds) / MIN_ROUNDS, max(elapsed / seconds, len(rounds) / MAX_ROUNDS), 1.0)
        progress("timing", done)

    quartiles = {name: statistics.quantiles([r[name] for r in rounds], method="inclusive") for name in functions}
    if noisy := [name for name, (low, median, high) in quartiles.items() if high - low > NOISY * median]:
        notes.append(f"The times of {', '.join(noisy)} varied a lot. Is other work using this GPU?")
    if flush_bytes and (lost := share_lost(flush)) > SHARED:
        notes.append(f"Other work was taking about {lost:.0%} of this GPU, so these times may be too long. Try again.")
    ms = {name: median for name, (_, median, _) in quartiles.items()}
    return Times(ms, {name: [low, high] for name, (low, _, high) in quartiles.items()}, len(rounds), graphs, notes)


def _round(functions: Functions, calls: Mapping[str, int], flush: Callable[[], Any]) -> dict[str, float]:
    """One turn each, in a random order. We wait only at the end, so that the card never rests between turns."""
    events: dict[str, list[tuple[torch.cuda.Event, torch.cuda.Event]]] = {name: [] for name in functions}
    # The system's generator: a lesson's `random.seed` neither fixes this order nor is moved by it.
    for name in random.SystemRandom().sample(list(functions), len(functions)):
        if calls[name] > 1:
            functions[name]()  # untimed: a short call would run at the clock speed that its predecessor left
        for _ in range(calls[name]):
            start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            flush()
            start.record()
            functions[name]()
            end.record()
            events[name].append((start, end))
    torch.cuda.synchronize()
    return {name: statistics.mean(start.elapsed_time(end) for start, end in pairs) for name, pairs in events.items()}
