"""A masked load with no `other` is a hazard exactly when a masked element can change a result."""

import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice  # noqa: F401
from triton.runtime.interpreter import InterpreterBuilder

from coda_mini.interpreter.jit_source import jit_from_source
from coda_mini.interpreter.launch_trace import watch

pytestmark = pytest.mark.filterwarnings("ignore:tl.make_block_ptr is deprecated")

KERNEL = """
@triton.jit
def kernel(source, out, n):
    i = tl.arange(0, 16)
    inside = i < n
    square = i[:, None] * 16 + i[None, :]
    x = tl.load(source + i, inside)
    index = x.to(tl.int32) % 4
    rows = tl.load(source + square, inside[:, None])
    zeroed = tl.load(source + square, inside[:, None], 0.0)
    {}
"""


@triton.jit
def add(a, b):
    return a + b


@triton.jit
def add_valid(a, a_is_valid, b, b_is_valid):
    return tl.where(a_is_valid, a, 0.0) + tl.where(b_is_valid, b, 0.0), a_is_valid | b_is_valid


def run(body, n=10):
    if "make_block_ptr" in body and not hasattr(InterpreterBuilder, "create_make_block_ptr"):
        pytest.skip("this Triton has no block pointers")
    source = KERNEL.format(body.replace("; ", "\n    "))
    kernel = jit_from_source(source, "kernel", globals() | {"__name__": f"undefined_{abs(hash(body))}"})
    values, plain, watched = torch.arange(1.0, 257.0), torch.zeros(256), torch.zeros(256)
    kernel[(1,)](values, plain, n)
    with watch() as seen:
        kernel[(1,)](values, watched, n)
    torch.testing.assert_close(watched, plain, rtol=0, atol=0, equal_nan=True)
    return seen[0].hazards


HAZARDOUS = {
    "tl.store(out + i, x)": "written to `out`",
    "tl.store(out, tl.sum(x))": "written",
    "tl.store(out, x.max())": "written",
    "tl.store(out, tl.argmin(x, 0))": "written",
    "tl.store(out, tl.reduce(x, 0, add))": "written",
    "tl.store(out, tl.sum(x * inside))": "written",  # a NaN times 0 is a NaN
    "tl.store(out, tl.sum(tl.where(x > 0, x, 0.0)))": "written",
    "tl.store(out, tl.sum(libdevice.tanh(x.to(tl.bfloat16).to(tl.float32))))": "written",
    "tl.store(out + i, tl.sum(rows, 0), inside)": "written",
    "tl.store(out + i, tl.sum(rows.T, 1), inside)": "written",
    "tl.store(out + square, tl.dot(zeroed.T, rows))": "written",
    "tl.store(out + square, tl.dot(zeroed, zeroed, rows))": "written",
    "tl.store(out + i, tl.cumsum(x, 0, reverse=True), inside)": "written",
    "tl.store(out + i, tl.flip(x, 0), inside)": "written",
    "tl.store(out + i, tl.sort(x), inside)": "written",
    "tl.store(out + i, tl.gather(x, 15 - i, 0), inside)": "written",
    "tl.store(out + i, tl.histogram(index, 16))": "written",
    "tl.store(out + i, tl.load(source + i, i < 2, x))": "written",
    "tl.store(out + i, tl.sum(tl.join(i.to(tl.float32), x), 1))": "written",
    "tl.store(out + i, tl.load(tl.make_block_ptr(source, (n,), (1,), (0,), (16,), (0,)), boundary_check=(0,)))": "wri",
    "tl.atomic_add(out + i, x)": "written to `out`",
    "tl.atomic_max(out + i, x)": "",
    "tl.store(out + i, tl.load(source + index), inside)": "an address",
    "tl.store(out + index, 1.0)": "an address",
    "tl.store(out + i, 1.0, x > 0)": "a mask",
    "if tl.sum(x) > 0:;     tl.store(out, 1.0)": "a condition",
    "for k in range(tl.max(index)):;     tl.store(out, 1.0)": "a loop's bound",
    "y = tl.load(source, n > 15); tl.store(out, y)": "written",
}
HARMLESS = [
    "pass",
    "tl.store(out + i, tl.exp(x / 300) + 1, inside)",
    "tl.store(out, tl.sum(tl.where(inside, x, 0.0)))",
    "tl.store(out, tl.sum(tl.where(inside & (x > 2), x, 0.0)))",
    "tl.store(out, tl.sum(tl.where(~inside | (x > 2), 0.0, x)))",
    "tl.store(out, tl.sum(index * inside))",
    "tl.store(out, tl.reduce((x, inside), 0, add_valid)[0])",
    "tl.store(out + i, tl.sum(rows, 1), inside)",
    "tl.store(out + i, tl.argmax(rows.T, 0), inside)",
    "tl.store(out + square, rows - tl.max(rows, -1, keep_dims=True), inside[:, None])",
    "tl.store(out + square, tl.dot(rows, zeroed), inside[:, None])",
    "tl.store(out + square, tl.dot(zeroed, rows.T), inside[None, :])",
    "tl.store(out + square, tl.dot(zeroed.T.to(tl.int8), rows.to(tl.int8)))",
    "tl.store(out + i, tl.cumsum(x, 0), inside)",
    "tl.store(out + i, tl.associative_scan(x, 0, add), inside)",
    "tl.store(out + i, tl.flip(x, 0), i >= 16 - n)",
    "tl.store(out + i, tl.gather(x, i % n, 0))",
    "tl.store(out + i, tl.histogram(index, 16, inside))",
    "tl.store(out + i, tl.split(tl.join(i.to(tl.float32), x))[0])",
    "tl.store(out + tl.arange(0, 32), tl.interleave(x, x), tl.arange(0, 32) < 2 * n)",
    "tl.store(out + i, tl.load(source + index, inside), inside)",
    "tl.store(out + i, 1.0, inside and x > 2)",
    "tl.atomic_add(out + index, x, inside)",
    "tl.atomic_max(out + i, x, inside)",
    "tl.store(out, tl.load(source, n > 15, 0.0))",
    "y = tl.load(source, n > 15); tl.store(out, y, n > 15)",
    "block = tl.make_block_ptr(source, (n,), (1,), (0,), (16,), (0,)); "
    "tl.store(out + i, tl.load(block, boundary_check=(0,), padding_option='zero'))",
    "tl.store(out + i, tl.make_tensor_descriptor(source, [n], [1], [16]).load([0]))",
]


@pytest.mark.parametrize("body", HAZARDOUS)
def test_an_undefined_element_that_reaches_a_result_is_a_hazard(body):
    (hazard,) = run(body)
    assert hazard.kind == "undefined" and HAZARDOUS[body] in hazard.message
    assert run(body, n=16) == []  # nothing is masked


@pytest.mark.parametrize("body", HARMLESS)
def test_an_undefined_element_that_is_dropped_is_not(body):
    assert run(body) == []


@pytest.mark.skipif(not hasattr(InterpreterBuilder, "create_dot_scaled"), reason="needs Triton 3.9")
def test_a_scaled_dot_keeps_undefined_rows_apart():
    dot = "y = tl.dot_scaled(rows.to(tl.float8e4nv), None, 'e4m3', zeroed.to(tl.float8e4nv), None, 'e4m3')"
    assert run(f"{dot}; tl.store(out + square, y, inside[:, None])") == []
    assert len(run(f"{dot}; tl.store(out + square, y)")) == 1


def test_the_message_names_the_tensor_the_program_both_lines_and_the_cure():
    (hazard,) = run("total = tl.sum(x); tl.store(out, total)")
    for part in [
        "from `source` in `x = tl.load(source + i, inside)` (line 7, in `kernel`)",
        "program (0, 0, 0)",
        "`tl.store(out, total)` (line 12, in `kernel`)",
        "NVIDIA's compiler gives 0 today",
        "Give the load an `other`",
    ]:
        assert part in hazard.message
