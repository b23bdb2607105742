"""What a GPU would accept, checked with none."""

import math
import re
import subprocess
import sys
import warnings

import pytest
import torch

import coda_mini as coda
from coda_mini import epilogues
from coda_mini.compiler import ops
from coda_mini.gpus import CARDS, compile_only
from coda_mini.interpreter import launch_trace
from coda_mini.runtime import config
from tests.epilogue_cases import CASES, NOT_UNARY, make_case

ONE_FOR_EACH_EPILOGUE = list({epilogue: name for name, (epilogue, _, _) in CASES.items()}.values())
# Between them, these read and write every kind that a shipped epilogue does. The slow tests compile the rest.
EVERY_KIND = [
    "identity",
    "residual-bias",
    "swiglu-backward",
    "rope-scaled",
    "loss-scaled",
    "loss-exponentials",
    "rmsnorm-backward",
]
UNARY = tuple(sorted(ops.BY_NAME.keys() - NOT_UNARY))


def compile_case(name, card, asked=None, dtype=torch.bfloat16, M=256):
    epilogue, a, w, inputs = make_case(name, M, 256, 128, dtype=dtype)
    with compile_only(CARDS[card]), launch_trace.watch() as seen:
        coda.gemm(a, w, epilogue, config=asked, **inputs)
    assert seen[0].compiled.metadata.shared <= CARDS[card].shared_bytes
    return seen[0]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name in EVERY_KIND else pytest.mark.slow) for name in ONE_FOR_EACH_EPILOGUE]
)
@pytest.mark.parametrize("mainloop", ["hopper", pytest.param("portable", marks=pytest.mark.slow)])
def test_every_epilogue_compiles_for_sm_90(name, mainloop):
    launch = compile_case(name, "sm_90", coda.Config(mainloop))
    assert launch.name == f"{mainloop}_gemm"
    assert "wgmma.mma_async" in launch.compiled.asm["ptx"] and "cp.async.bulk.tensor" in launch.compiled.asm["ptx"]


@pytest.mark.parametrize("name", ["residual", pytest.param("swiglu-backward", marks=pytest.mark.slow)])
@pytest.mark.parametrize("card", ["sm_80", "sm_89", "sm_90", "sm_120"])
def test_the_portable_mainloop_is_pipelined_and_fits_each_card(name, card):
    ptx = compile_case(name, card, coda.Config("portable")).compiled.asm["ptx"]
    assert "mma" in ptx and ("cp.async.bulk.tensor" if CARDS[card].capability >= 90 else "cp.async.cg") in ptx


@pytest.mark.parametrize(("card", "dtype"), [("sm_75", torch.float16), ("sm_90", torch.float32)])
def test_products_with_no_tensor_cores_compile(card, dtype):
    assert "fma.rn.f32" in compile_case("scale", card, dtype=dtype).compiled.asm["ptx"]


@pytest.mark.slow
@pytest.mark.parametrize("mainloop", ["hopper", "portable"])
def test_every_tile_function_and_operator_compiles_on_every_shape_of_value(mainloop):
    @coda.epilogue
    def f(acc, j: coda.ColIndex, s: coda.Scalar, keep: coda.Row) -> tuple[coda.Tile, coda.RowSum, coda.ColSum]:
        total = (
            sum(getattr(ops, name)(x) for name in UNARY for x in (acc, j, s))
            + coda.minimum(j, s)
            + coda.maximum(1, acc)
        )
        return coda.where(keep & (j % 2 == 0), total, acc // 3 + j // 2), 1, s > 0

    a = torch.ones(64, 64).bfloat16()
    with compile_only(CARDS["sm_90"]), launch_trace.watch() as seen:
        coda.gemm(a, a, f, s=2, keep=torch.ones(64, dtype=torch.bool), config=coda.Config(mainloop, 64, 32))
    assert seen[0].compiled.asm["cubin"]


def test_a_configuration_too_large_for_the_card_gives_up_stages_unless_they_were_asked_for():
    wide = coda.Config(tile_m=128, tile_n=128, tile_k=128)
    assert compile_case("identity", "sm_89", wide).compiled.metadata.num_stages == 2
    with pytest.raises(Exception, match="shared memory"):
        compile_case("identity", "sm_89", wide._replace(stages=3))


@pytest.mark.parametrize("card", ["sm_80", "sm_90"])
def test_a_new_token_count_of_the_same_size_class_or_a_new_scalar_does_not_recompile(card):
    w, hashes = torch.ones(128, 64).bfloat16(), set()
    for tokens, gamma in [(33, 1), (48, 16), (1001, 2.5)]:
        a, residual = torch.ones(tokens, 64).bfloat16(), torch.ones(tokens, 128).bfloat16()
        with compile_only(CARDS[card]), launch_trace.watch() as seen:
            coda.gemm(a, w, epilogues.add_residual, residual=residual, gamma=gamma)
        hashes.add(seen[0].compiled.hash)
    assert len(hashes) == 1


@pytest.mark.parametrize(
    ("card", "columns", "reason"),
    [("sm_90", 64, "hopper mainloop"), ("sm_90", 63, "rows of `a`"), ("sm_89", 64, "sm_89 card is not a Hopper")],
)
def test_the_plan_says_which_mainloop_and_why(card, columns, reason):
    a = torch.ones(80, columns).bfloat16()
    with compile_only(CARDS[card]):
        assert reason in coda.plan(a, a).reason


def test_the_plan_refuses_a_config_in_the_epilogues_place():
    with pytest.raises(TypeError, match="plan takes a function"):
        coda.plan(torch.ones(8, 8), torch.ones(8, 8), coda.Config())


def default_for(M, N, K, epilogue=None, transposed=False):
    a, w = (torch.empty(rows, K, dtype=torch.bfloat16) for rows in (M, N))
    with compile_only(CARDS["sm_90"]):
        return coda.plan(a.view(K, M).T if transposed else a, w, epilogue).config


def test_a_long_k_gets_the_staggered_tile_unless_it_wastes_a_wave_or_k_may_count_tokens():
    assert default_for(2048, 2048, 2048).stagger > 0
    assert default_for(2048, 2048, 1024).stagger == 0
    assert default_for(2048, 3072, 2048).stagger == 0  # 192 shared tiles are two waves, and 384 small ones three
    assert default_for(2048, 2048, 2048, transposed=True).stagger == 0
    assert [default_for(2048, 2048, K, epilogues.add_residual).tile_n for K in (2048, 4096)] == [128, 256]


@pytest.mark.parametrize(("N", "K"), [(2048, 2048), (3072, 2048), (4096, 14336), (8192, 2048), (16384, 2048)])
def test_any_token_count_occupies_the_gpu_with_one_of_a_few_configurations(N, K):
    chosen = {M: default_for(M, N, K) for M in (*range(1, 700, 5), *range(700, 9000, 211))}
    assert len(set(chosen.values())) <= 6
    assert all(-(-M // c.tile_m) * (N // c.tile_n) >= 64 for M, c in chosen.items())


def test_programs_keep_step_for_a_vocabulary_or_tall_groups_unless_told_otherwise():
    a, w = torch.empty(2048, 64, dtype=torch.bfloat16), torch.empty(config.DRIFTING_SIZE, 64, dtype=torch.bfloat16)
    calls = [(w, None), (w[16:], coda.Config(group=8)), (w[16:], None), (w, coda.Config(tile_n=256))]
    calls += [(w, coda.Config(paced=False)), (w[16:], coda.Config(paced=True))]
    with compile_only(CARDS["sm_90"]), launch_trace.watch() as seen:
        for weight, asked in calls:
            coda.gemm(a, weight, config=asked)
    assert ["atom.global" in launch.compiled.asm["ptx"] for launch in seen] == [True, True, False, False, False, True]


@pytest.mark.parametrize(
    ("size", "paced", "group"),
    [((4096, 8192, 2048), True, 16), ((4096, 2048, 8192), True, 8), ((4096, 4096, 4096), False, 8)],
)
def test_staggered_programs_keep_step_in_a_long_launch_and_take_taller_groups_of_a_wide_one(size, paced, group):
    chosen = default_for(*size)
    assert (chosen.stagger > 0, chosen.paced, chosen.group) == (True, paced, group)


def test_persistent_programs_take_whole_columns_of_a_group_where_that_adds_no_wave():
    h100, tiling = CARDS["sm_90"], config.STAGGERED
    assert [tiling.persistent_programs(16_384, N, h100) for N in (2048, 6144, 16_384)] == [128, 128, 132]
    for tiles in range(1, 3000):
        programs = tiling.persistent_programs(tiling.tile_m, tiles * tiling.tile_n, h100)
        assert programs <= min(tiles, h100.sms)
        assert math.ceil(tiles / programs) == math.ceil(tiles / h100.sms)


@pytest.mark.parametrize(("head", "slices_loaded"), [(64, 1), pytest.param(128, 2, marks=pytest.mark.slow), (96, 3)])
def test_a_tile_loads_no_entry_of_a_table_twice(head, slices_loaded):
    a, w, table = (torch.ones(shape).bfloat16() for shape in [(128, 64), (768, 64), (9, head)])
    angles = table, torch.zeros(128, dtype=torch.int32)
    with compile_only(CARDS["sm_90"]), launch_trace.watch() as seen:
        coda.gemm(a, w, epilogues.rope, angles=angles, config=coda.Config("hopper", tile_n=256, slices=4))
    loads = re.findall(r"tt\.load .*tensor<64x64x!tt\.ptr<bf16>", seen[0].compiled.asm["ttgir"])
    assert len(loads) == 2 * slices_loaded  # each consumer has its own copy of the epilogue


def fail(*_):
    raise RuntimeError("PassManager::run failed")


@pytest.mark.parametrize("fault", ["import", "compile"])
def test_a_triton_that_breaks_the_hopper_mainloop_gives_one_warning_and_the_portable_one(fault, monkeypatch):
    monkeypatch.setattr(config, "hopper_fault", None)
    if fault == "import":
        monkeypatch.setitem(sys.modules, "coda_mini.kernels.hopper", None)
    else:
        monkeypatch.setattr("coda_mini.runtime.hopper_arguments.hopper_arguments", fail)
    with pytest.raises((ImportError, RuntimeError)):
        compile_case("identity", "sm_90", coda.Config("hopper"))  # asked for by name, so nothing stands in
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [compile_case("residual", "sm_90").name for _ in range(2)] == ["portable_gemm"] * 2
    assert ["cannot compile the Hopper mainloop" in str(warning.message) for warning in caught] == [True]
    with compile_only(CARDS["sm_90"]):
        assert "cannot compile" in coda.plan(*torch.ones(2, 80, 64).bfloat16()).reason


def test_a_failure_of_both_mainloops_is_not_blamed_on_one(monkeypatch):
    monkeypatch.setattr("coda_mini.runtime.hopper_arguments.hopper_arguments", fail)
    monkeypatch.setattr("coda_mini.runtime.launch._launch_portable", fail)
    with pytest.raises(RuntimeError, match="PassManager"):
        compile_case("identity", "sm_90")
    assert config.hopper_fault is None


@pytest.mark.parametrize(
    "asked",
    [coda.Config("hopper"), coda.Config(tile_n=256), coda.Config(stagger=4)],
    ids=["ping-pong", "shared", "staggered"],
)
def test_no_barrier_is_started_and_then_left_unused(asked):
    """Its memory would go to other data, and be overwritten now and then on a GPU that processes share."""
    ir = compile_case("residual", "sm_90", asked).compiled.asm["ttgir"]
    started = set()
    for region in re.split(r"partition\d+\(", ir):  # each may use the same names again
        owners = dict(re.findall(r"(%\w+) = ttg.memdesc_index (%\w+)", region))
        uses = {True: set(), False: set()}
        for line in region.splitlines():
            if "memdesc_index" not in line and "local_alloc" not in line:
                uses["init_barrier" in line] |= {owners.get(name, name) for name in re.findall(r"%\w+", line)}
        assert uses[True] - uses[False] == set()
        started |= uses[True]
    assert len(started) >= 3  # the ring's two, and the residual's


@pytest.mark.slow
def test_the_hopper_mainloop_compiles_after_a_raw_kernel_was_the_first_to_be_interpreted():
    script = """
import torch, coda_mini as coda
from coda_mini.kernels.row_scale import row_scale
from coda_mini.measure.compile_report import compile_reports
row_scale(torch.ones(3, 3), 3, 1.0)
a = torch.ones(64, 64).bfloat16()
print(compile_reports(lambda: coda.gemm(a, a, config=coda.Config("hopper")))[0].name)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "hopper_gemm\n", done.stderr
