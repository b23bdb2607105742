import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import coda_mini as coda
from coda_mini import Col, ColIndex, ColSum, Config, Pair, Row, RowLogSumExp, RowSum, Scalar, Table, Tile, epilogues
from coda_mini.interpreter import launch_trace
from tests.numerics import TOLERANCE, assert_close, error, randn

BF16 = torch.bfloat16
ON_GPU = pytest.mark.parametrize(
    "mainloop", [pytest.param(name, marks=pytest.mark.gpu) for name in ("portable", "hopper")], indirect=True
)


@coda.epilogue
def with_sums(acc, x: Tile, r: Row, c: Col) -> tuple[Tile, RowSum, ColSum, RowLogSumExp]:
    y = acc * r + x + c + 1.0  # not 0 past an edge, so a reduction with no mask shows
    return y, y, y, y


def check_with_sums(a, w, config):
    like, M, N = {"device": a.device, "dtype": a.dtype}, a.shape[:-1], len(w)
    inputs = {"x": randn(*M, N, **like), "r": randn(*M, **like), "c": randn(N, **like)}
    before = [x.clone() for x in (a, w, *inputs.values())]
    y = a.double() @ w.double().T * inputs["r"][..., None] + inputs["x"] + inputs["c"] + 1
    got = coda.gemm(a, w, with_sums, config=config, **inputs)
    assert [x.dtype for x in got] == [a.dtype] + [torch.float32] * 3
    assert_close(got[0], y, TOLERANCE[a.dtype])
    want = y.sum(-1), y.reshape(-1, N).sum(0), y.logsumexp(-1)
    torch.testing.assert_close([x.double() for x in got[1:]], want, rtol=1e-4, atol=1e-4 * y.abs().max().item() * 30)
    assert all(map(torch.equal, before, (a, w, *inputs.values())))


def padded(rows, columns, device, dtype=BF16):
    """Ragged, but with rows that TMA can read."""
    return randn(rows, -(-columns // 8) * 8, device=device, dtype=dtype, scale=columns**-0.25)[:, :columns]


@pytest.mark.parametrize("shape", [(1000, 999, 1001), (130, 264, 511), (1, 200, 64), (3, 1, 1)])
def test_ragged_shapes(shape, mainloop):
    M, N, K = shape
    config = None if mainloop.device == "cpu" else mainloop.config
    check_with_sums(padded(M, K, mainloop.device), padded(N, K, mainloop.device), config)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("transposed", ["", "a", "w", "aw"])
def test_dtypes_and_layouts_need_no_copy(dtype, transposed, mainloop):
    a, w = (
        padded(72, rows, mainloop.device, dtype).T if name in transposed else padded(rows, 72, mainloop.device, dtype)
        for name, rows in [("a", 150), ("w", 144)]
    )
    if dtype == torch.float32 and mainloop.config.mainloop == "hopper":
        with pytest.raises(ValueError, match="not fp32"):
            coda.gemm(a, w, config=mainloop.config)
        return
    with launch_trace.watch() as seen:
        assert_close(coda.gemm(a, w, config=mainloop.config), a.double() @ w.double().T, TOLERANCE[dtype])
    assert {a.data_ptr(), w.data_ptr()} <= {x.data_ptr() for x in seen[0].tensors.values()}


@pytest.mark.parametrize("transposed", [False, True])
def test_the_portable_mainloop_with_descriptors(transposed, device):
    a, w = padded(70, 100, device), padded(100, 90, device).T if transposed else padded(90, 100, device)
    check_with_sums(a, w, Config("portable", 32, 32, 32, tma=True))


VIEWS = {
    "unaligned-rows": lambda x: x[:33, :41].contiguous(),
    "unaligned-start": lambda x: x[:33, 1:42],
    "every-other": lambda x: x[:66:2, :82:2],
    "stride-0": lambda x: x[:1, :1].expand(33, 41),
}


@pytest.mark.parametrize("view", VIEWS)
def test_any_strides(view, device):
    a, w = (VIEWS[view](randn(70, 96, device=device, dtype=BF16, scale=0.4)) for _ in range(2))
    check_with_sums(a, w, None)
    assert coda.plan(a, w).config.mainloop == "portable"


@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(
    lead=st.lists(st.integers(1, 7), max_size=3),
    N=st.integers(1, 70),
    K=st.integers(1, 70),
    tile=st.sampled_from([(16, 32, 1), (32, 32, 2), (64, 16, 1), (32, 64, 4)]),
    group=st.integers(1, 4),
    dtype=st.sampled_from(list(TOLERANCE)),
)
def test_any_shape_and_tiling(lead, N, K, tile, group, dtype):
    torch.manual_seed(0)
    config = Config(tile_m=tile[0], tile_n=tile[1], tile_k=32, slices=tile[2], group=group)
    check_with_sums(randn(*lead, K, dtype=dtype), randn(N, K, dtype=dtype, scale=K**-0.5), config)


@coda.epilogue
def in_pairs(
    acc: Pair, p: Pair, c: Pair[Col], angles: Table, j: ColIndex, k: Scalar
) -> tuple[Pair, Pair[ColSum], RowLogSumExp, Tile]:
    u, v = acc[0] * p[0] + c[0] + angles[0], acc[1] * p[1] + c[1] * angles[1]
    return (u, v), (u, k), v, j


@pytest.mark.parametrize("dtype", [BF16, torch.float32])
def test_paired_kinds(dtype, mainloop):
    device, M, N = mainloop.device, 133, 138
    a, w = padded(M, 40, device), padded(N, 40, device)
    p, c = randn(N, M, device=device, dtype=dtype).T, randn(2 * N, device=device, dtype=dtype)[::2]
    table, positions = randn(7, 6, device=device, dtype=dtype), torch.randint(7, (M,), device=device)
    got = coda.gemm(
        a, w, in_pairs, p=p, c=c, angles=(table, positions), k=2, config=mainloop.config, out=[dtype, None, None, dtype]
    )
    z, angles = a.double() @ w.double().T * p, table[positions].repeat(1, N // 6).double()
    z[:, 0::2] += c[0::2].double() + angles[:, 0::2]
    z[:, 1::2] += c[1::2] * angles[:, 1::2]
    sums = z.sum(0)
    sums[1::2] = 2 * M
    index = torch.arange(N // 2, device=device).expand(M, -1)
    assert_close(got, (z, sums, z[:, 1::2].logsumexp(1), index), TOLERANCE[dtype])


@coda.epilogue
def table_itself(acc: Pair, angles: Table) -> Pair:
    return angles


@pytest.mark.parametrize("head", [16, 64, 96, 256])  # within a slice, two slices, three, and wider than the tile
def test_every_head_reads_the_same_row_of_a_table(head, mainloop):
    device, M, N = mainloop.device, 70, 768
    a, w, table = (randn(*shape, device=device, dtype=BF16) for shape in [(M, 16), (N, 16), (9, head)])
    positions, config = torch.randint(9, (M,), device=device), mainloop.config._replace(tile_n=128, slices=4)
    got = coda.gemm(a, w, table_itself, angles=(table, positions), config=config)
    assert torch.equal(got, table[positions].repeat(1, N // head))


@pytest.mark.parametrize(("left", "N"), [(5, 70), (8, 70), (8, 72)])  # TMA may write only the last
def test_nothing_is_written_past_an_edge(left, N, mainloop):
    a, w = padded(131, 40, mainloop.device), padded(N, 40, mainloop.device)
    canvas = torch.full((260, 160), 7.0, device=mainloop.device, dtype=BF16)
    out = canvas[3:134, left : left + N]
    assert coda.gemm(a, w, out=out, config=mainloop.config) is out
    assert_close(out, a.double() @ w.double().T, TOLERANCE[BF16])
    out.fill_(7.0)
    assert (canvas == 7).all()


def test_out_can_accumulate_and_take_a_reduction(mainloop):
    a, w = padded(131, 40, mainloop.device), padded(80, 40, mainloop.device)
    x, sumsq = randn(131, 80, device=mainloop.device), torch.empty(131, device=mainloop.device)
    want = x + a.double() @ w.double().T
    got = coda.gemm(
        a, w, epilogues.add_residual, residual=x, gamma=2.0, out=(x, torch.float16, sumsq), config=mainloop.config
    )
    assert got[0] is x and got[1].dtype == torch.float16 and got[2] is sumsq
    assert_close(got, (want, 2 * want, want.square().sum(1)), 1e-3)


@pytest.mark.parametrize(("M", "N", "K"), [(0, 8, 8), (8, 0, 8), (8, 8, 0)])
def test_empty_tensors(M, N, K, device):
    a, w, x = (randn(*shape, device=device, dtype=BF16) for shape in [(M, K), (N, K), (M, N)])
    y = x.float() + 1
    got = coda.gemm(a, w, with_sums, x=x, r=1.0, c=0.0)
    torch.testing.assert_close(got, (y.to(BF16), y.sum(1), y.sum(0), y.logsumexp(1)))


def test_squares_that_overflow_fp16_and_a_row_of_zeros(mainloop):
    like = {"device": mainloop.device, "dtype": torch.float16}
    residual = torch.full((2, 256), 300.0, **like)
    residual[1] = 0
    zeros = torch.zeros(256, 16, **like)
    _, _, sumsq = coda.gemm(
        zeros[:2], zeros, epilogues.add_residual, residual=residual, gamma=1.0, config=mainloop.config
    )
    assert sumsq.tolist() == [256 * 300.0**2, 0.0]


def test_log_sum_exp_of_infinite_logits(mainloop):
    x = randn(5, 600, device=mainloop.device)
    x[0, :512] = x[1, 256:] = x[2] = -math.inf
    x[3, 7], x[4, 9] = math.inf, math.nan
    zeros = torch.zeros(600, 16, device=mainloop.device, dtype=BF16)
    lse = coda.gemm(zeros[:5], zeros, with_sums, x=x, r=1.0, c=-1.0, config=mainloop.config)[3]
    torch.testing.assert_close(lse, x.logsumexp(1), equal_nan=True)


def test_partials_are_one_for_each_tile_and_every_run_gives_the_same_bits(mainloop):
    a, w = padded(300, 64, mainloop.device), padded(520, 64, mainloop.device)
    inputs = {"x": 0.0, "r": 1.0, "c": 0.0, "config": mainloop.config}
    tile = coda.plan(a, w, config=mainloop.config).config
    y = a.double() @ w.double().T + 1
    _, rows, columns, _ = with_sums.partials(a, w, **inputs)
    assert_close(rows, torch.stack([part.sum(1) for part in y.split(tile.tile_n, 1)]), 1e-5)
    assert_close(
        columns, torch.stack([part.sum(0) for part in y.split(64 if tile.mainloop == "hopper" else tile.tile_m)]), 1e-5
    )
    assert all(map(torch.equal, coda.gemm(a, w, with_sums, **inputs), coda.gemm(a, w, with_sums, **inputs)))


def test_inputs_may_be_numbers_0d_tensors_or_keep_their_axis(device):
    a, w = randn(2, 5, 16, device=device), randn(8, 16, device=device)
    for two in (2, 2.0, torch.tensor(2.0), torch.tensor(2.0, device=device), torch.full((2, 5, 1), 2.0, device=device)):
        assert_close(coda.gemm(a, w, epilogues.scale_rows, rstd=two), 2 * a.double() @ w.double().T, 1e-5)


def test_rows_of_integers_and_booleans_keep_their_type(mainloop):
    @coda.epilogue
    def pick(acc, big: Row, keep: Col) -> Tile:
        return coda.where(~keep & (big == 2**40 + 1), acc, 0.0)

    a, w = padded(2, 16, mainloop.device), padded(16, 16, mainloop.device)
    inputs = {"big": torch.tensor([2**40, 2**40 + 1]), "keep": torch.arange(16) % 2 == 0}
    got = coda.gemm(a, w, pick, config=mainloop.config, **{k: x.to(mainloop.device) for k, x in inputs.items()})
    assert (got != 0).tolist() == [[False] * 16, [False, True] * 8]


A, W = torch.ones(4, 8), torch.ones(6, 8)
ANGLES = torch.ones(3, 2), torch.zeros(4, dtype=torch.long)
REFUSALS = {
    r"`rstd` is a Row, so it must be \[4\]": lambda: coda.gemm(A, W, epilogues.scale_rows, rstd=torch.ones(6)),
    r"`rstd` is a Row.* \[1, 4\]": lambda: coda.gemm(A, A, epilogues.scale_rows, rstd=torch.ones(1, 4)),
    r"`bias` is a Col.* \[4, 1\]": lambda: coda.gemm(A, A, epilogues.gelu, bias=torch.ones(4, 1)),
    "`total` is a Tile": lambda: coda.gemm(A, W, epilogues.accumulate, total=torch.ones(6, 4)),
    "`rotated` is a Scalar": lambda: coda.gemm(A, W, epilogues.rope, angles=ANGLES, rotated=torch.ones(2)),
    "`w` has 5 rows": lambda: coda.gemm(A, W[:5], epilogues.swiglu),
    "`w` is on meta": lambda: coda.gemm(A, W.to("meta")),
    "`rstd` is on meta": lambda: coda.gemm(A, W, epilogues.scale_rows, rstd=torch.ones(4, device="meta")),
    "`a` is torch.float32 and `w` is torch.float16": lambda: coda.gemm(A, W.half()),
    "`a` is torch.float64": lambda: coda.gemm(A.double(), W.double()),
    "`a` must be a tensor": lambda: coda.gemm(A.numpy(), W),
    "wrong way round": lambda: coda.gemm(A, W.T),
    "needs `rstd`": lambda: coda.gemm(A, W, epilogues.scale_rows),
    "no input `r`. It takes: rstd": lambda: coda.gemm(A, W, epilogues.scale_rows, r=1.0),
    "@coda.epilogue": lambda: coda.gemm(A, W, torch.relu),
    "`angles` is a Table": lambda: coda.gemm(A, W, epilogues.rope, angles=ANGLES[0]),
    "head size that divides 6": lambda: coda.gemm(A, W, epilogues.rope, angles=(torch.ones(3, 4), ANGLES[1])),
    "from 0 to 2": lambda: coda.gemm(A, W, epilogues.rope, angles=(ANGLES[0], ANGLES[1] + 3)),
    "not differentiable": lambda: coda.gemm(A, torch.nn.Parameter(W)),
    r"`out` for a Tile must be \[4, 6\]": lambda: coda.gemm(A, W, out=torch.ones(6, 4)),
    "`out` needs an entry": lambda: coda.gemm(A, W, out=(None, None)),
    "`out` takes a tensor or dtype": lambda: coda.gemm(A, W, out=torch.int32),
    "`out` overlaps `a`": lambda: coda.gemm(A, torch.ones(8, 8), out=A),
    "`out` overlaps `total`": lambda: coda.gemm(A, A, epilogues.accumulate, total=(x := torch.ones(4, 4)), out=x.T),
    "expanded view": lambda: coda.gemm(A, W, out=torch.ones(6).expand(4, 6)),
    "must be a coda.Config": lambda: coda.gemm(A, W, config="portable"),
    "`config.tile_m` must be one of": lambda: coda.gemm(A, W, config=Config(tile_m=48)),
    "CPU tensors run in the interpreter": lambda: coda.gemm(A, W, config=Config("hopper")),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_bad_arguments_are_named(message):
    with pytest.raises((TypeError, ValueError, IndexError, RuntimeError), match=message):
        REFUSALS[message]()
    assert (A == 1).all()


def test_an_input_named_like_an_operand_does_not_let_out_overlap_that_operand():
    @coda.epilogue
    def f(acc, a: Col) -> Tile:
        return acc + a

    with pytest.raises(ValueError, match="`out` overlaps `a`"):
        coda.gemm(A, torch.ones(8, 8), f, a=torch.ones(8), out=A)


def test_out_may_be_other_columns_of_an_input():
    both = randn(4, 14)
    want = both[:, :8] @ W.T
    assert_close(coda.gemm(both[:, :8], W, out=both[:, 8:]), want, 1e-5)


def test_autograd_notices_a_write_to_out():
    saved = torch.ones(4, 6)
    loss = (saved * torch.ones(6, requires_grad=True)).sum()
    coda.gemm(A, W, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@ON_GPU
def test_an_output_of_more_than_2_to_the_31_elements(mainloop):
    if torch.cuda.mem_get_info()[0] < 6e9:
        pytest.skip("needs 6 GB on a GPU")
    a, w = padded(16_384, 64, "cuda"), padded(151_936, 64, "cuda")
    out = coda.gemm(a, w, config=mainloop.config)
    want = a[-2:].double() @ w.double().T
    assert_close(out[-2:], want, TOLERANCE[BF16])
    assert_close(epilogues.scale_rows.apply(out, rstd=2.0, out=out)[-2:], 2 * want, TOLERANCE[BF16])
    assert_close(coda.gemm(out, w[:, :16].T, config=mainloop.config)[-2:], 2 * want @ w[:, :16].double(), 2e-2)


@pytest.mark.gpu
def test_a_side_stream_on_the_last_gpu_and_a_cuda_graph():
    device = f"cuda:{torch.cuda.device_count() - 1}"
    a, w = padded(256, 64, device), padded(256, 64, device)
    coda.gemm(a, w)
    side = torch.cuda.Stream(device)
    side.wait_stream(torch.cuda.current_stream(device))
    with torch.cuda.stream(side):
        torch.cuda._sleep(10**8)  # a launch on any other stream would overtake the line below
        got = coda.gemm(a.mul_(2), w)
    side.synchronize()
    assert_close(got, a.double() @ w.double().T, TOLERANCE[BF16])
    with torch.cuda.device(device), torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        got = coda.gemm(a, w)
    a.neg_()
    graph.replay()
    assert_close(got, a.double() @ w.double().T, TOLERANCE[BF16])


@ON_GPU
def test_a_repeated_call_follows_its_new_tensors_and_keeps_none_alive(mainloop):
    before = torch.cuda.memory_allocated()
    for step in range(4):
        a, w, x = (padded(128, 128, "cuda") for _ in range(3))
        x, gamma = a if step == 0 else x, torch.tensor(step + 1.0) if step > 1 else 2.0
        for _ in range(2):
            a.neg_()
            got = coda.gemm(a, w, epilogues.add_residual, residual=x, gamma=gamma, config=mainloop.config)
            want = (a.double()[:, None] * w).sum(-1) + x  # no cuBLAS, which would keep a workspace
            assert_close(got, (want, want * gamma, want.square().sum(1)), TOLERANCE[BF16])
    assert epilogues.add_residual.launch_cache()
    del a, w, x, got, want
    assert torch.cuda.memory_allocated() == before


@pytest.mark.gpu
def test_a_repeated_call_fills_its_new_out_and_still_checks_it():
    w = padded(128, 128, "cuda")
    for _ in range(3):
        a, wide, sums = padded(128, 128, "cuda"), padded(128, 256, "cuda"), torch.ones(128, device="cuda")
        total, other = wide[:, :128], wide[:, 128:]
        want, version = a.double() @ w.double().T + total, wide._version
        assert coda.gemm(a, w, epilogues.accumulate, total=total, out=other) is other
        assert coda.gemm(a, w, epilogues.accumulate, total=total, out=total) is total
        assert_close((total, other), (want, want), TOLERANCE[BF16])
        assert wide._version >= version + 2
        coda.gemm(a, w, epilogues.log_odds_saving, target=0, rstd=sums, out=(other, sums, None))
        assert_close(sums, other[:, 1:].double().logsumexp(1), 1e-5)  # the target is left out
        with pytest.raises(ValueError, match="overlaps `total`"):
            coda.gemm(a, w, epilogues.accumulate, total=total, out=wide[:, 64:192])
    assert len(epilogues.accumulate.launch_cache()) >= 2


@pytest.mark.gpu
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("mainloop", ["hopper"], indirect=True)
def test_a_shared_tile_at_ragged_edges(transposed, mainloop):
    a, w = (padded(200, n, "cuda").T if transposed else padded(n, 200, "cuda") for n in (2990, 2499))
    check_with_sums(a, w, mainloop.config._replace(tile_n=256))


@pytest.mark.gpu
@pytest.mark.parametrize("tiles", [{"tile_m": 64, "tile_n": 256, "slices": 4}, {"tile_n": 64}, {"slices": 1}])
@pytest.mark.parametrize("mainloop", ["hopper"], indirect=True)
def test_other_tiles_on_the_hopper_mainloop(tiles, mainloop):
    check_with_sums(padded(3000, 200, "cuda"), padded(2504, 200, "cuda"), mainloop.config._replace(**tiles))


@pytest.mark.gpu
def test_fp32_follows_pytorchs_matmul_precision(monkeypatch):
    a, w = randn(128, 256, device="cuda"), randn(128, 256, device="cuda")
    assert error(coda.gemm(a, w), a.double() @ w.double().T) < 1e-6
    monkeypatch.setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32")
    assert 1e-5 < error(coda.gemm(a, w), a.double() @ w.double().T) < 2e-3


@pytest.mark.gpu
def test_a_position_outside_the_table_is_nan_on_a_gpu():
    a, angles = padded(4, 16, "cuda"), (torch.ones(3, 2, device="cuda"), torch.tensor([0, -1, 2, 3], device="cuda"))
    assert coda.gemm(a, a, epilogues.rope, angles=angles).isnan().all(1).tolist() == [False, True, False, True]
