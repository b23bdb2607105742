"""Notice other work on the GPU, even when it slows every round alike and so leaves no spread."""

import itertools
import statistics
from collections.abc import Callable
from typing import Any

import torch

REPEATS = 100
HEAD_START_CYCLES = 40_000_000  # about 20 ms, in which Python queues all the repeats


def share_lost(short_kernel: Callable[[], Any]) -> float:
    """The fraction of the GPU's time that goes to other processes just now, or 0 if that cannot be told.

    Processes get a GPU in time slices of a millisecond or more. When one short kernel is repeated, most repeats take
    their usual time, and a few also hold the whole of someone else's slice.
    """
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(REPEATS + 1)]
    torch.cuda._sleep(HEAD_START_CYCLES)
    marks[0].record()
    for mark in marks[1:]:
        short_kernel()
        mark.record()
    caught_up = marks[0].query()  # then a gap may be the GPU waiting for Python
    torch.cuda.synchronize()
    gaps = [start.elapsed_time(end) for start, end in itertools.pairwise(marks)]
    usual = statistics.quantiles(gaps)[0]
    return 0.0 if caught_up or usual <= 0 else 1 - usual / statistics.mean(gaps)
