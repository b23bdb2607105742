import os
import subprocess
import sys

import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

from coda_mini.interpreter import launch_trace
from tests.numerics import assert_close, randn


@triton.jit
def copy(source, target, n, shift, MASK: tl.constexpr, TILE: tl.constexpr = 8):
    i = tl.program_id(0) * TILE + tl.arange(0, TILE)
    x = tl.load(source + i + shift, i < n)
    tl.store(target + i, x, i < n if MASK else None)


def test_a_store_with_no_mask_is_an_error_that_spoils_nothing():
    memory = torch.zeros(32)
    with pytest.raises(launch_trace.OutOfBounds, match=r"Program \(1, 0, 0\) wrote `target` at offset 10.* 0 to 9"):
        copy[(2,)](memory[16:26].fill_(1), memory[:10], 10, 0, False)
    assert memory[10:16].eq(0).all()
    copy[(2,)](memory[16:26], memory[:10], 10, 0, True)  # and the interpreter still works
    assert memory[:10].eq(1).all()


@pytest.mark.parametrize(("shift", "offset"), [(-1, -1), (10, 10), (2**30, 2**30)])
def test_a_stray_read_is_caught_even_inside_another_argument(shift, offset):
    memory = torch.zeros(20)
    with pytest.raises(launch_trace.OutOfBounds, match=f"read `source` at offset {offset},"):
        copy[(2,)](memory[:10], memory[10:], 10, shift, True)


def test_a_watcher_sees_what_each_program_touched():
    with launch_trace.watch() as seen:
        copy[lambda meta: (triton.cdiv(10, meta["TILE"]),)](torch.ones(12), torch.ones(10), 10, 2, True, num_warps=2)
    assert (seen[0].name, seen[0].grid) == ("copy", (2,))
    touched = [(x.program[0], x.tensor, x.write, x.offsets.tolist()) for x in seen[0].accesses[2:]]
    assert touched == [(1, "source", False, [10, 11]), (1, "target", True, [8, 9])]


@triton.jit
def in_bf16(x_ptr, y_ptr, out_ptr, wide_ptr, steps):
    i = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    x, y = tl.load(x_ptr + i), tl.load(y_ptr + i)
    tl.store(out_ptr + i, tl.where(x < y, x * y + x, -y * 0.5))
    tl.store(out_ptr + 1024 + i, tl.load(wide_ptr + i))
    tl.store(out_ptr + 2048 + i, tl.abs(x).sum())
    acc = tl.zeros((32, 32), tl.float32)
    for _ in range(steps):
        acc = tl.dot(x, y, acc)
    tl.store(wide_ptr + i, acc)


def test_bf16_arithmetic_casts_sums_and_dots_are_right():
    x, y, wide = randn(32, 32).bfloat16(), randn(32, 32).bfloat16(), randn(32, 32)
    out, rounded = torch.empty(3, 32, 32, dtype=torch.bfloat16), wide.bfloat16()
    in_bf16[(1,)](x, y, out, wide, 3)
    assert torch.equal(out[0], torch.where(x < y, x * y + x, -y * 0.5)) and torch.equal(out[1], rounded)
    assert_close(out[2, 0, 0], x.double().abs().sum(), 4e-3)
    assert_close(wide, 3 * x.double() @ y.double(), 1e-6)


@triton.jit
def masked(out, n, limit):
    i = tl.arange(0, 8)
    tl.store(out + i, 1.0, (i < 6) & (n < 3) & (limit > 0.0))


@pytest.mark.parametrize(("n", "limit", "stored"), [(2, 0.5, 6), (3, 0.5, 0), (2, -0.5, 0)])
def test_a_mask_may_mix_tiles_and_scalars(n, limit, stored):
    out = torch.zeros(8)
    masked[(1,)](out, n, limit)
    assert out.tolist() == [1] * stored + [0] * (8 - stored)


def test_a_chained_comparison_of_constants_runs():
    @triton.jit
    def between(out, N: tl.constexpr):
        if 0 < N < 4:
            tl.store(out + N, 1.0)

    out = torch.zeros(8)
    for n in (2, 5):
        between[(1,)](out, n)
    assert out.nonzero().tolist() == [[2]]


def test_the_configuration_that_autotune_takes_has_its_hook_called():
    configs = [triton.Config({"TILE": n}, pre_hook=lambda given: given["target"].zero_()) for n in (8, 16)]
    tuned, target = triton.autotune(configs, key=[])(copy), torch.full((4,), 7.0)
    tuned[(1,)](torch.ones(4), target, 2, 0, True)
    assert target.tolist() == [1, 1, 0, 0] and tuned.best_config is configs[0] and tuned.configs == configs


@pytest.mark.parametrize(
    "pruning",
    [
        {"early_config_prune": lambda configs, given, **_: [x for x in configs if given["n"] % x.kwargs["TILE"] == 0]},
        {"perf_model": lambda TILE, **_: TILE, "top_k": 1},
    ],
)
def test_autotune_takes_a_configuration_that_pruning_leaves_and_heuristics_see_it(pruning):
    configs = [triton.Config({"TILE": n}) for n in (16, 4)]
    with_mask = triton.heuristics({"MASK": lambda given: given["n"] % given["TILE"] != 0})(copy)
    tuned, target = triton.autotune(configs, key=["n"], prune_configs_by=pruning)(with_mask), torch.zeros(20)
    tuned[lambda meta: (20 // meta["TILE"],)](torch.ones(20), target, 20, 0)
    assert target.eq(1).all() and tuned.best_config is configs[1]


@triton.jit
def uses(out, FEATURE: tl.constexpr):
    x = tl.load(out + tl.arange(0, 4))
    if FEATURE == "inline assembly":
        tl.inline_asm_elementwise("neg.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1)
    elif FEATURE == "add_rz":
        libdevice.add_rz(x, x)
    elif FEATURE == "map_elementwise":
        tl.map_elementwise(tl.sigmoid, x)
    elif FEATURE == "dot_scaled":
        tile = tl.zeros((32, 32), tl.bfloat16)
        tl.dot_scaled(tile, None, "bf16", tile, None, "bf16")
    elif FEATURE == "bf16":
        libdevice.tanh(x.to(tl.bfloat16))
    tl.device_assert(x > 0, "not positive")


@pytest.mark.parametrize("feature", ["inline assembly", "add_rz", "map_elementwise", "dot_scaled"])
def test_a_missing_feature_is_named(feature):
    if hasattr(triton.runtime.interpreter.InterpreterBuilder, f"create_{feature}"):
        pytest.skip("this Triton's interpreter has it")
    with pytest.raises(launch_trace.MissingFeature, match=f"lacks .*{feature.replace('add_', 'add.?_')}"):
        uses[(1,)](torch.ones(4), feature)


def test_a_dtype_that_libdevice_lacks_is_the_kernels_fault():
    with pytest.raises(TypeError, match=r"`libdevice.tanh` does not take \(bf16\)"):
        uses[(1,)](torch.ones(4), "bf16")


def test_a_warm_up_runs_nothing():
    target = torch.zeros(8)
    copy.warmup(torch.ones(8), target, 8, 0, True, grid=(1,))
    assert target.eq(0).all()


def test_a_device_assert_holds_only_when_debugging():
    uses[(1,)](torch.zeros(4), "")
    with pytest.raises(AssertionError, match="not positive"):
        uses[(1,)](torch.zeros(4), "", debug=True)


def test_an_autotuned_kernel_with_atomics_runs_and_leaves_no_names_behind():
    @triton.autotune([triton.Config({"TILE": 8}), triton.Config({"TILE": 16})], key=[])
    @triton.jit
    def count(total, step, TILE: tl.constexpr):
        tl.atomic_add(total + tl.program_id(0), step.to(tl.float32) * TILE)

    total, names = torch.zeros(2), set(globals())
    count[(2,)](total, 0.5)
    assert total.tolist() == [4, 4] and set(globals()) == names
    with pytest.raises(launch_trace.OutOfBounds):
        count[(3,)](total, 0.5)


@pytest.mark.parametrize(
    ("imports", "variable"), [("triton, coda_mini", "0"), ("coda_mini, triton", "0"), ("coda_mini, triton", "1")]
)
def test_no_order_of_imports_or_setting_matters(imports, variable):
    program = f"""
import sys, {imports}
assert "torch" not in sys.modules
import torch
from tests.interpreter.test_interpreter import copy
x, y = torch.full((4, 4), 1.5).bfloat16(), torch.zeros(16)
copy[(2,)](coda_mini.gemm(x, x), y, 16, 0, True)
assert y.eq(9).all()
"""
    result = subprocess.run([sys.executable, "-c", program], env=os.environ | {"TRITON_INTERPRET": variable})
    assert result.returncode == 0


@pytest.mark.parametrize(
    ("setting", "change", "warnings"),
    [
        ("0", "pass", 0),
        ("1", "del interpreter._patch_lang", 1),
        ("1", "del interpreter.InterpreterBuilder.create_masked_load", 1),
    ],
)
def test_triton_is_untouched_if_it_lacks_a_private_name_or_the_patch_is_off(setting, change, warnings):
    program = f"""
import triton
from triton.runtime import Autotuner, JITFunction, interpreter
{change}
before = JITFunction.run, Autotuner.run, interpreter.InterpretedFunction.run
import coda_mini
assert before == (JITFunction.run, Autotuner.run, interpreter.InterpretedFunction.run)
"""
    environment = os.environ | {"CODA_MINI_INTERPRETER": setting}
    result = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("UserWarning: coda-mini's interpreter does not fit") == warnings
    assert not warnings or change.rpartition(".")[2] in result.stderr
