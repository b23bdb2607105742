"""Capture functions as CUDA graphs, so that replaying one costs the GPU's time and almost none of Python's."""

import functools
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any
from unittest import mock

import torch

# After a broken capture, PyTorch's allocators still point at the graph object, which must therefore outlive us.
_broken: list[torch.cuda.CUDAGraph] = []


class NotCapturable(RuntimeError):
    """A function does something that a graph cannot replay, such as wait for a value from the GPU."""


def capture(functions: Mapping[str, Callable[[], Any]]) -> dict[str, Callable[[], None]]:
    """A function that replays each graph. The graphs share one pool of memory, freed when the last is dropped."""
    stream, pool = _side_stream(torch.cuda.current_device()), torch.cuda.graph_pool_handle()
    replays = {}
    torch.cuda.synchronize()
    torch.cuda.empty_cache()  # a capture cannot reclaim cached memory when it runs short
    with torch.cuda.stream(stream):
        try:
            for name in functions:
                functions[name]()  # libraries set themselves up on a new stream, and may wait while they do
                with _waiting_forbidden():  # a rehearsal finds the usual obstacle without breaking a capture
                    functions[name]()
            torch.cuda.synchronize()
            torch.cuda.empty_cache()
            for name in functions:
                replays[name] = _capture_one(functions[name], pool).replay
        except torch.OutOfMemoryError as error:
            raise NotCapturable(f"{name!r} ran out of memory in a CUDA graph") from error
        except RuntimeError as error:
            reason = str(error).partition("\n")[0]
            raise NotCapturable(f"{name!r} cannot be captured in a CUDA graph ({reason})") from error
        finally:
            torch.cuda.synchronize()
    return replays


def _capture_one(function: Callable[[], Any], pool: Any) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin(pool=pool, capture_error_mode="thread_local")
    try:
        function()
    finally:
        try:
            graph.capture_end()
        except RuntimeError:
            _recover(graph, pool)
            raise
    return graph


def _recover(graph: torch.cuda.CUDAGraph, pool: Any) -> None:
    """PyTorch 2.11 leaves its allocator and its random generator believing that a broken capture goes on."""
    _broken.append(graph)
    with suppress(RuntimeError):  # later versions have done this themselves
        torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), pool)
        torch._C._cuda_releasePool(torch.cuda.current_device(), pool)
    clean = torch.cuda.CUDAGraph()  # a capture that ends well resets the generator
    clean.capture_begin(capture_error_mode="thread_local")
    torch.zeros(1, device="cuda")
    clean.capture_end()


@contextmanager
def _waiting_forbidden() -> Iterator[None]:
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode")
        torch.cuda.set_sync_debug_mode("error")
        try:
            # The debug mode catches .item() and .cpu(), but not this.
            with mock.patch("torch.cuda.synchronize", side_effect=RuntimeError("called torch.cuda.synchronize")):
                yield
        finally:
            torch.cuda.set_sync_debug_mode(before)


@functools.cache
def _side_stream(device: int) -> torch.cuda.Stream:
    """The default stream cannot be captured. Keep to one other: cuBLAS holds a workspace for each that it meets."""
    return torch.cuda.Stream(device)
