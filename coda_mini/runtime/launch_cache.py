"""The launch cache: a short cut for a GPU call just like an earlier one.

Checking a call and binding its arguments takes Python longer than a small GEMM takes the GPU. So
the first launch is kept, with a hole for each address. A later call with the same shapes, strides,
dtypes and numbers fills the holes and launches.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from coda_mini.interpreter import launch_trace
from coda_mini.runtime import config
from coda_mini.runtime.outputs import OutputSpec, Target, is_copied

CachedLaunch = Callable[[list[Tensor]], list[Tensor]]
MAX_ENTRIES = 256  # for each epilogue


def key_of(a: Any, w: Any, inputs: dict[str, Any], out: Any, settings: Any, finish: bool) -> tuple[Any, list[Tensor]]:
    """All that the checks and the launch depend on, and the call's tensors. The key is None if none may be cached."""
    if not isinstance(a, Tensor) or not a.is_cuda or a.get_device() != torch.cuda.current_device():
        return None, []
    if launch_trace.watchers or not (settings is None or isinstance(settings, config.Config)):
        return None, []
    key = [settings or config.preferred, config.dot_precision(a), torch.is_grad_enabled(), finish, *inputs]
    tensors: list[Tensor] = []
    for value in (a, w, *inputs.values(), tuple(out) if isinstance(out, list) else out):
        fills_a_tensor = False  # in the end this speaks of `out`, which comes last
        for x in value if isinstance(value, tuple) else (value,):
            if isinstance(x, Tensor):
                key += x.shape, x.stride(), x.dtype, x.get_device(), x.data_ptr() % 16, x.requires_grad, x.is_neg()
                tensors.append(x)
                fills_a_tensor = True
            elif x is None:
                key.append(None)
            elif isinstance(x, (int, float, torch.dtype)):
                key.append(repr(x))  # tells 0.0 from -0.0
            else:
                return None, []
        key.append(type(value))
    if fills_a_tensor:  # it must not overlap another
        key += _sharing(tensors)
    return tuple(key), tensors


def _sharing(tensors: list[Tensor]) -> list[tuple[int, int]]:
    """For each tensor, the first that has the same storage, and how many bytes lie between their starts."""
    storages = [x.untyped_storage().data_ptr() for x in tensors]
    return [
        (i, x.data_ptr() - tensors[i].data_ptr()) for x, i in zip(tensors, map(storages.index, storages), strict=True)
    ]


def remember(
    cache: dict[Any, CachedLaunch],
    key: Any,
    launch: launch_trace.Launch,
    tensors: list[Tensor],
    buffers: list[Tensor],
    specs: list[OutputSpec],
    targets: list[Target],
) -> None:
    """`tensors` are the call's, and `buffers` are what the launch wrote for its outputs."""
    if any(map(is_copied, targets, buffers)):
        return
    holes = {x.data_ptr(): i for i, x in enumerate(tensors + buffers)}
    places = {id(x): i for i, x in enumerate(tensors)}
    given_at = [places.get(id(buffer)) for buffer in buffers]  # None where the caller gave no tensor to fill
    filled = [i for i in given_at if i is not None]
    if holes.keys() != {x.data_ptr() for x in launch.tensors.values()}:
        return  # a tensor was copied, or read on the host
    if not filled and len(holes) < len(tensors + buffers):
        return  # two share an address, and the key does not say that they will next time
    from coda_mini.interpreter.relaunch import relauncher

    relaunch, device = relauncher(launch), tensors[0].get_device()
    # A training loop meets the same addresses step after step.
    fill = functools.lru_cache(maxsize=64)(_filler(tuple(launch.arguments.values()), holes))

    def cached_launch(given: list[Tensor]) -> list[Tensor]:
        buffers = [spec.allocate(given[0]) if i is None else given[i] for spec, i in zip(specs, given_at, strict=True)]
        if filled:
            torch.autograd.graph.increment_version([given[i] for i in filled])
        relaunch(torch._C._cuda_getCurrentRawStream(device), fill(tuple(map(Tensor.data_ptr, given + buffers))))
        return list(map(OutputSpec.result, specs, buffers))

    if len(cache) >= MAX_ENTRIES:
        cache.clear()
    cache[key] = cached_launch


def _filler(value: Any, holes: dict[int, int]) -> Callable[[tuple[int, ...]], Any]:
    """A function that rebuilds `value` around new addresses. It must keep none of the old tensors alive."""
    if isinstance(value, Tensor):
        return operator.itemgetter(holes[value.data_ptr()])
    if not any(launch_trace.find_tensors("", value)):
        return lambda _: value
    if isinstance(value, tuple):
        parts = [_filler(item, holes) for item in value]
        return lambda addresses: tuple([part(addresses) for part in parts])

    from coda_mini.interpreter.relaunch import Address

    # A TMA descriptor.
    hole, kind, fields = holes[value.base.data_ptr()], type(value), vars(value) | {"base": None}

    def fill(addresses: tuple[int, ...]) -> Any:
        descriptor = object.__new__(kind)  # skips its checks, which the first launch passed
        vars(descriptor).update(fields, base=Address(addresses[hole]))
        return descriptor

    return fill
