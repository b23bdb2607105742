"""A cached launch skips every check, so calls that differ must never share a key."""

import gc
import types
import weakref
from unittest import mock

import pytest
import torch

import coda_mini as coda
from coda_mini import Config, epilogues
from coda_mini.gpus import CARDS, compile_only
from coda_mini.interpreter import launch_trace
from coda_mini.runtime import launch_cache
from coda_mini.runtime.outputs import OutputSpec
from tests.epilogue_cases import make_case


class OnGpu(torch.Tensor):
    is_cuda = True


@pytest.fixture(autouse=True)
def on_the_current_device(monkeypatch):
    monkeypatch.setattr(torch.cuda, "current_device", torch.ones(1).get_device)


def key(out=None, config=None, finish=True, **changed):
    given = {"a": torch.ones(8, 8), "w": torch.ones(8, 8), "x": torch.ones(8, 8), "k": 0.0} | changed
    found, _ = launch_cache.key_of(given.pop("a").as_subclass(OnGpu), given.pop("w"), given, out, config, finish)
    assert found is not None
    return found


UNLIKE = {
    "shape": lambda: torch.ones(4, 8),
    "strides": lambda: torch.ones(8, 8).T,
    "dtype": lambda: torch.ones(8, 8).half(),
    "alignment": lambda: torch.ones(65)[1:].view(8, 8),
    "negated view": lambda: torch._neg_view(torch.ones(8, 8)),
    "requires_grad": lambda: torch.ones(8, 8, requires_grad=True),
}


def test_new_tensors_of_the_same_form_share_a_key():
    assert key() == key(a=torch.zeros(8, 8), x=torch.zeros(8, 8))


@pytest.mark.parametrize("name", ["a", "w", "x"])
@pytest.mark.parametrize("difference", UNLIKE)
def test_a_tensor_of_another_form_has_another_key(difference, name):
    assert key(**{name: UNLIKE[difference]()}) != key()


@pytest.mark.parametrize(
    "change", [{"k": 1.0}, {"k": -0.0}, {"out": torch.float16}, {"config": Config(tile_m=64)}, {"finish": False}]
)
def test_another_number_or_setting_has_another_key(change):
    assert key(**change) != key()


def test_a_tuple_of_one_has_another_key_than_its_item():
    assert len({key(), key(out=(None,)), key(x=(torch.ones(8, 8),))}) == 3
    assert key(out=[None]) == key(out=(None,))


def test_a_relauncher_keeps_its_binary_loaded():
    from coda_mini.interpreter.relaunch import relauncher

    class Compiled(types.SimpleNamespace):
        pass

    compiled = Compiled(run=lambda *given: given, function="function", packed_metadata="metadata")
    relaunch, alive = relauncher(launch_trace.Launch(None, (5,), {}, compiled)), weakref.ref(compiled)
    del compiled
    gc.collect()
    assert alive() is not None
    assert relaunch(7, (8, 9)) == (5, 1, 1, 7, "function", "metadata", None, None, None, 8, 9)


def test_a_tensor_to_fill_has_another_key_wherever_it_could_overlap_differently():
    def into(start):
        wide = torch.ones(8, 24)
        return key(x=wide[:, :8], out=torch.ones(8, 24)[:, :8] if start is None else wide[:, start : start + 8])

    assert into(8) == into(8)
    assert len({into(start) for start in (None, 0, 4, 8)}) == 4
    x = torch.ones(16, 8)
    assert key(x=x[:8], out=x[4:12]) != key(x=x[:8], out=x[8:])
    assert key(x=x[:8], out=[x[4:12], None]) != key(x=x[:8], out=[x[8:], None])


def test_a_relaunched_descriptor_is_encoded_once_and_any_other_every_time():
    from coda_mini.interpreter.relaunch import Address, _encode_once, driver

    assert driver.make_tensordesc_arg.func is _encode_once
    for base, encodings in [(Address(256), 1), (torch.ones(1), 2)]:
        encode, descriptor = mock.Mock(return_value=["map"]), types.SimpleNamespace(base=base)
        assert [_encode_once(encode, descriptor, "metadata") for _ in range(2)] == [["map"]] * 2
        assert encode.call_args_list == [mock.call(descriptor, "metadata")] * encodings


def as_addresses(value):
    """A kernel's argument as the driver sees it."""
    if isinstance(value, tuple):
        return tuple(map(as_addresses, value))
    if hasattr(value, "block_shape"):
        return value.base.data_ptr(), *value.shape, *value.strides, *value.block_shape
    return value.data_ptr() if isinstance(value, torch.Tensor) else value


@pytest.mark.parametrize("config", [None, Config("portable"), "apply"])
def test_a_cached_launch_passes_the_kernel_what_a_first_launch_would(config, monkeypatch):
    """CPU tensors pose as a GPU's. The kernel is compiled for sm_90, and the driver's launch is replaced."""
    relaunched = []
    monkeypatch.setattr(torch.Tensor, "is_cuda", True, raising=False)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda device: 0, raising=False)
    monkeypatch.setattr(
        "coda_mini.interpreter.relaunch.relauncher",
        lambda first: lambda stream, arguments: relaunched.append((first.compiled, first.grid, arguments)),
    )
    epilogue = epilogues.add_residual
    monkeypatch.setattr(epilogue, "_launch_cache", {})

    def call(a, w, inputs):
        if config == "apply":
            return epilogue.apply(a, **inputs)
        return coda.gemm(a, w, epilogue, config=config, **inputs)

    first, second = (make_case("residual", 256, 256, 256)[1:] for _ in range(2))
    with compile_only(CARDS["sm_90"]):
        call(*first)
        assert relaunched == []
        buffers = []
        allocate = OutputSpec.allocate
        monkeypatch.setattr(OutputSpec, "allocate", lambda *given: buffers.append(allocate(*given)) or buffers[-1])
        call(*second)
        monkeypatch.setattr(OutputSpec, "allocate", lambda *_: buffers.pop(0))
        with launch_trace.watch() as seen:  # a watched call is never served from the cache
            call(*second)
    [(compiled, grid, arguments)], [fresh] = relaunched, seen
    assert (compiled.hash, grid) == (fresh.compiled.hash, fresh.grid)
    assert as_addresses(arguments) == as_addresses(tuple(fresh.arguments.values()))
