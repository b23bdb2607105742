import pytest
import torch
import triton
import triton.language as tl

from coda_mini.gpus import CARDS, compile_only
from coda_mini.interpreter.launch_trace import watch
from coda_mini.measure import ttir_pointers
from coda_mini.measure.compile_report import compile_reports, report


@triton.jit
def product(a, w, out, TILE: tl.constexpr):
    at = tl.arange(0, TILE)[:, None] * TILE + tl.arange(0, TILE)[None, :]
    tl.store(out + at, tl.dot(tl.load(a + at), tl.load(w + at)))


def launch(device="cpu", **options):
    a = torch.randn(64, 64, dtype=torch.float16, device=device)
    product[(1,)](a, a, torch.empty(64, 64, device=device), TILE=64, **options)


def test_a_report_shows_tensor_cores_and_forced_spills():
    roomy, cramped = compile_reports(lambda: (launch(), launch(maxnreg=40, num_warps=2)), card="sm_80")
    assert roomy.name == "product" and roomy.shared_bytes > 0
    assert any(line.startswith("HMMA") for line in roomy.sass)
    assert roomy.spill_bytes == 0 < cramped.spill_bytes
    assert cramped.registers <= 40 < roomy.registers
    assert roomy.sass_lines < cramped.sass_lines


def test_mistakes_say_what_to_do():
    with pytest.raises(ValueError, match="sm_90"):
        compile_reports(launch, card="H100")
    with watch() as launches:
        launch()
    with pytest.raises(ValueError, match="interpreter"):
        report(launches[0].compiled)


@pytest.mark.gpu
def test_the_report_matches_the_driver():
    with watch() as launches:
        launch("cuda")
    assert report(launches[0].compiled).registers == launches[0].compiled.n_regs


@triton.jit
def swapping(first, second, n):
    source, target = first, second
    for _ in range(n):
        tl.store(target, tl.load(source) + 1)
        source, target = target, source


@triton.jit
def scatter(index, values, out, n):
    at = tl.arange(0, 16)
    tl.store(out + tl.load(index + at).to(tl.int32), tl.sum(tl.load(values + at, at < n)))


@triton.jit
def branching(x, left, right, n):
    if n > 3:
        target = left + tl.load(x).to(tl.int32)
    else:
        target = right
    i = 0
    while i < n:
        tl.store(target, 1.0)
        target += 2
        i += 1


@triton.jit
def descriptors(x, out, n):
    source, target = tl.make_tensor_descriptor(x, [n], [1], [16]), tl.make_tensor_descriptor(out, [n], [1], [16])
    for i in range(n):
        target.store([i * 16], source.load([i * 16]))


@triton.jit
def blocks(x, out, n):
    source = tl.make_block_ptr(x, (n,), (1,), (0,), (16,), (0,))
    for i in range(n):
        tl.store(out + i, tl.sum(tl.load(source, boundary_check=(0,))))
        source = tl.advance(source, (16,))


@triton.jit
def atomics(x, out, n):
    tl.atomic_store(out, tl.atomic_load(x))


BEFORE_3_9 = tuple(map(int, triton.__version__.split(".")[:2])) < (3, 9)


@pytest.mark.filterwarnings("ignore:.*make_block_ptr")
@pytest.mark.parametrize(
    ("kernel", "uses"),
    [
        (swapping, ["rw", "rw"]),
        (scatter, ["r", "r", "w"]),
        (branching, ["r", "w", "w"]),
        (descriptors, ["r", "w"]),
        pytest.param(blocks, ["r", "w"], marks=pytest.mark.skipif(not BEFORE_3_9, reason="3.9 has no block pointers")),
        pytest.param(atomics, ["r", "w"], marks=pytest.mark.skipif(BEFORE_3_9, reason="these atomics came in 3.9")),
    ],
)
def test_addresses_are_followed_back_to_their_arguments(kernel, uses):
    with compile_only(CARDS["sm_90"]), watch() as launches:
        kernel[(1,)](*(torch.zeros(64) for _ in uses), 5)
    found = ttir_pointers.pointers(launches[0].compiled.asm["ttir"])
    assert ["r" * pointer.read + "w" * pointer.written for pointer in found] == uses
