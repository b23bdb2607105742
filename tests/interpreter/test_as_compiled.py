"""Casts, reductions, library functions and Python's syntax, against PyTorch. A GPU must pass the same assertions."""

import itertools
import math

import pytest
import torch
import triton
import triton.language as tl
from triton.language import exp as exp_by_another_name
from triton.language.extra import libdevice
from triton.language.extra.cuda import libdevice as cuda_libdevice
from triton.language.extra.libdevice import rsqrt

from coda_mini.interpreter.jit_source import jit_from_source

FP8 = [torch.float8_e4m3fn, torch.float8_e5m2]
FLOATS = [torch.float64, torch.float32, torch.float16, torch.bfloat16]
INTEGERS = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8]
NAN, INF = math.nan, math.inf
IMPORTED = {"exp": exp_by_another_name, "rsqrt": rsqrt, "libdevice": libdevice, "cuda_libdevice": cuda_libdevice}

KERNEL = """
@triton.jit
def kernel(x_pointer, y_pointer, out, ROWS: tl.constexpr, COLS: tl.constexpr):
    at = tl.arange(0, ROWS)[:, None] * COLS + tl.arange(0, COLS)[None, :]
    x, y = tl.load(x_pointer + at), tl.load(y_pointer + at)
    tl.store(out + at, {})
"""


@triton.jit
def larger(a, b):
    if a > b:
        return a
    else:
        return b


def evaluate(expression, x, y=None, dtype=None, *, device):
    """The expression of the tiles `x` and `y`, spread over their shape."""
    dtype, y = dtype or x.dtype, x if y is None else y
    if device == "cuda" and {x.dtype, dtype} & set(FP8) and torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("needs a card with fp8")
    namespace = {"__name__": f"evaluate_{abs(hash(expression))}", "triton": triton, "tl": tl, "larger": larger}
    kernel = jit_from_source(KERNEL.format(expression), "kernel", namespace | IMPORTED)
    out = torch.empty(x.shape, dtype=dtype, device=device)
    kernel[(1,)](x.to(device), y.to(device), out, *torch.atleast_2d(x).shape)
    return out.cpu()


def draw(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def assert_same(got, expected):
    torch.testing.assert_close(got.double(), expected.double(), rtol=0, atol=0, equal_nan=True)


def test_every_cast_is_pytorchs(device):
    for source, target in itertools.permutations([*FLOATS, *INTEGERS, torch.bool], 2):
        values = (40 * draw(64)).clamp(-127, 127)
        x = (values.abs() if torch.uint8 in (source, target) else values).to(source)
        cast = "x.to(tl.int1)" if target == torch.bool else "x"  # a store converts to its pointer's type
        assert_same(evaluate(cast, x, dtype=target, device=device), x.to(target))


@pytest.mark.parametrize("source", FLOATS[1:], ids=str)
@pytest.mark.parametrize("fp8", FP8, ids=str)
def test_fp8_rounds_to_nearest_even_and_saturates(source, fp8, device):
    every = torch.arange(256, dtype=torch.uint8).view(fp8).float()
    finite, largest = every.nan_to_num(0, 0, 0).sort().values, torch.finfo(fp8).max
    ties = (finite + finite.roll(1)) / 2
    x = torch.cat([every, ties, ties * 1.01, (ties * 0.99)[:-4], torch.tensor([1e9, -INF, INF, NAN])]).to(source)
    assert_same(evaluate("x", x, dtype=fp8, device=device), x.float().clamp(-largest, largest).to(fp8))
    assert_same(evaluate("x", finite.to(fp8), dtype=source, device=device), finite.to(source))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_rounding_toward_zero(dtype, device):
    x = draw(256) * 100
    nearest = x.to(dtype)
    expected = torch.where(nearest.abs() > x.abs(), nearest.nextafter(torch.zeros_like(nearest)), nearest)
    assert_same(evaluate("x.to(out.dtype.element_ty, 'rtz')", x, dtype=dtype, device=device), expected)


@pytest.mark.parametrize("dtype", [*FP8, torch.bfloat16, torch.float16, torch.int8], ids=str)
def test_a_dot_of_narrow_operands_accumulates_in_32_bits(dtype, device):
    a, b = (draw(32, 32) * 8).round().to(dtype), (draw(32, 32, seed=1) * 8).round().to(dtype)
    got = evaluate("tl.dot(x, y.T)", a, b, torch.float32, device=device)
    torch.testing.assert_close(got.double(), a.double() @ b.double().T, rtol=0, atol=2.0 * (dtype in FP8))


REDUCTIONS = {
    "tl.sum(x, {}, keep_dims=True)": lambda x, axis: x.sum(axis, keepdim=True),
    "tl.max(x, {}, keep_dims=True)": lambda x, axis: x.amax(axis, keepdim=True),
    "x.min({}, keep_dims=True)": lambda x, axis: x.amin(axis, keepdim=True),
    "tl.argmax(x, {}, keep_dims=True)": lambda x, axis: x.argmax(axis, keepdim=True),
    "tl.argmin(x, {}, keep_dims=True)": lambda x, axis: x.argmin(axis, keepdim=True),
    "x.reduce({}, larger, keep_dims=True)": lambda x, axis: x.amax(axis, keepdim=True),
    "tl.cumsum(x, {})": lambda x, axis: x.cumsum(axis),
    "tl.associative_scan(x, {}, larger, True)": lambda x, axis: x.flip(axis).cummax(axis).values.flip(axis),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.int8], ids=str)
@pytest.mark.parametrize("expression", REDUCTIONS)
def test_reductions_and_scans_are_pytorchs(expression, dtype, device):
    x = (draw(4, 16) * 4).round().to(dtype)  # has ties, and sums that every dtype holds exactly
    for axis in (0, -1):
        got = evaluate(expression.format(axis), x, dtype=torch.float32, device=device)
        assert_same(got, REDUCTIONS[expression](x.double(), axis).expand_as(got))


@pytest.mark.parametrize(("dtype", "value"), [(torch.float16, 3), (torch.bfloat16, 3), (torch.int8, 100)], ids=str)
def test_a_long_sum_of_narrow_numbers_neither_stalls_nor_wraps(dtype, value, device):
    x = torch.full((4096, 2), value, dtype=dtype)
    assert evaluate("tl.sum(x, 0)[None, :]", x, dtype=torch.float32, device=device).eq(4096 * value).all()


X, Y = torch.tensor([NAN, 1.0, -2.0, 0.0]), torch.tensor([3.0, NAN, -1.0, 2.0])
ELEMENTWISE = {
    "tl.maximum(x, y)": X.fmax(Y),
    "tl.minimum(x, y)": X.fmin(Y),
    "tl.maximum(x, y, propagate_nan=tl.PropagateNan.ALL)": X.maximum(Y),
    "tl.clamp(x, -1.0, 0.5, propagate_nan=tl.PropagateNan.ALL)": X.clamp(-1, 0.5),
    "tl.max(x)": torch.ones(4),
    "max(x, y)": X.fmax(Y),
    "x < 0.5 and y > 0": (X < 0.5) & (Y > 0),
    "x < 0 or y > 2": (X < 0) | (Y > 2),
    "not x < 0": ~(X < 0),
    "ROWS > 1 and x < 0": torch.zeros(4),
    "tl.histogram(tl.arange(0, 4) + 2, 4)[None, :]": torch.tensor([0, 0, 1, 1]),
    "tl.umulhi(at - 2, at + 4)": torch.tensor([3, 4, 0, 0]),
    "(x < 0.5) + (y > 0)": (X < 0.5) ^ (Y > 0),
}


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize("expression", ELEMENTWISE)
def test_nans_and_pythons_operators(expression, device):
    assert_same(evaluate(expression, X, Y, device=device), ELEMENTWISE[expression])


SAME_NAME = """tanh sinh cosh tan asin acos atan asinh atanh exp exp2 expm1 log log2 log10 log1p sqrt rsqrt erf erfc
    erfinv lgamma floor ceil trunc abs isnan isinf signbit"""
LIBRARY = {f"libdevice.{name}(x)": lambda x, y, name=name: getattr(torch, name)(x) for name in SAME_NAME.split()} | {
    "rsqrt(x) + exp(y)": lambda x, y: x.rsqrt() + y.exp(),
    "cuda_libdevice.tanh(y) + tl.extra.cuda.libdevice.erf(y)": lambda x, y: y.tanh() + y.erf(),
    "libdevice.pow(x, y) + libdevice.pow(y, 3)": lambda x, y: x**y + y**3,
    "libdevice.atan2(x, y) + libdevice.hypot(x, y)": lambda x, y: x.atan2(y) + x.hypot(y),
    "libdevice.fmod(y, x) + libdevice.copysign(x, y)": lambda x, y: y.fmod(x) + x.copysign(y),
    "libdevice.normcdf(y) + libdevice.erfcx(x)": lambda x, y: torch.special.ndtr(y) + torch.special.erfcx(x),
    "libdevice.tgamma(x - 1) * (x - 1)": lambda x, y: x.lgamma().exp(),
    "libdevice.div_rn(x, y) + libdevice.rcp_rn(x) + libdevice.sqrt_rn(x)": lambda x, y: x / y + 1 / x + x.sqrt(),
    "libdevice.fma(x, y, x) + libdevice.ldexp(x, 3)": lambda x, y: x * y + 9 * x,
    "libdevice.rint(y) + 10 * libdevice.llrint(y)": lambda x, y: 11 * y.round(),
    "libdevice.round(y) + 10 * libdevice.llround(y)": lambda x, y: 11 * (y.abs() + 0.5).floor() * y.sign(),
    "libdevice.fast_expf(y.to(tl.float32))": lambda x, y: y.exp(),
    "libdevice.fast_dividef(x.to(tl.float32), y.to(tl.float32))": lambda x, y: x / y,
    "libdevice.float2int_rd(y.to(tl.float32))": lambda x, y: y.floor(),
    "libdevice.float2int_rn(y.to(tl.float32) * 1e10)": lambda x, y: y.sign() * 2**31,
    "libdevice.float_as_int(y.to(tl.float32))": lambda x, y: y.float().view(torch.int32),
    "libdevice.popc(at) + 10 * libdevice.ffs(at) + 100 * libdevice.clz(at)": lambda x, y: torch.tensor(
        [3200, 3111, 3021, 3012]
    ),
    "tl.inline_asm_elementwise('ex2.approx.f32 $0, $1;', '=f,f', [y.to(tl.float32)], tl.float32, True, 1)": (
        lambda x, y: y.exp2()
    ),
}


@pytest.mark.parametrize("expression", LIBRARY)
def test_libdevice_by_every_spelling(expression, device):
    x, y = torch.tensor([0.125, 0.3125, 0.625, 0.9375]), torch.tensor([-2.5, -0.75, 0.5, 1.5])
    expected = LIBRARY[expression](x.double(), y.double()).double()
    for dtype in (torch.float32, torch.float64):
        got = evaluate(expression, x.to(dtype), y.to(dtype), device=device)
        torch.testing.assert_close(got.double(), expected, rtol=1e-5, atol=1e-6)


@triton.jit
def tally(totals, old, bins):
    i = tl.arange(0, 8)
    tl.store(old + tl.program_id(0) * 8 + i, tl.atomic_add(totals + i % bins, 1.5, i < 7), i < 7)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_atomic_adds_count_every_lane_of_every_program(dtype, device):
    totals, old = torch.zeros(3, dtype=dtype, device=device), torch.zeros(2, 8, dtype=dtype, device=device)
    tally[(2,)](totals, old, 3)
    assert totals.tolist() == [9, 6, 6]
    assert sorted(old[:, ::3].flatten().tolist()) == [0, 1.5, 3, 4.5, 6, 7.5]


@triton.jit
def indices(out, start, stop, wide: tl.int64):
    for i in range(start, stop):
        tl.store(out + i - start, i.to(tl.int64) * 100 + i.dtype.primitive_bitwidth)
    for i in tl.range(-7, -8, -1, num_stages=2):
        tl.store(out + 2, i // 2)  # towards zero, as in C
    for i in tl.static_range(7, 8):
        tl.store(out + 3, -i // 2)  # a constant, as in Python
    tl.store(out + 4, wide * wide + stop * 2)


@pytest.mark.parametrize(("start", "bits"), [(5, 32), (2**31, 64)])
def test_loop_indices_and_integer_arguments_have_their_compiled_types(start, bits, device):
    out = torch.zeros(5, dtype=torch.int64, device=device)
    indices[(1,)](out, start, start + 2, 2**20)
    assert out.tolist() == [start * 100 + bits, start * 100 + 100 + bits, -3, -4, 2**40 + 2 * start + 4]


@triton.jit
def count_up(out, LIMIT: tl.constexpr):
    count, step = 0, 2
    scale: tl.float32 = 0.5
    while tl.condition(count < LIMIT.value, disable_licm=True):
        count += step.to(tl.int32)
    tl.store(out, count * scale.to(tl.float16))
    tl.store(out + 1, ~count.to(tl.uint8))


def test_every_form_of_assignment_makes_a_tensor_and_a_loop_may_carry_a_hint(device):
    out = torch.zeros(2, device=device)
    count_up[(1,)](out, 9)
    assert out.tolist() == [5, 245]
