import contextlib

import pytest
import torch
import torch.nn.functional as F
import triton
import triton.language as tl

import coda_mini as coda
from coda_mini import epilogues
from coda_mini.gpus import CARDS, compile_only

M, N, K = 6, 32, 16
X = M * N * 2  # the bytes of x


def rows(function):
    with coda.traffic() as t:
        function()
    return [(row.name, row.bytes_read, row.bytes_written) for row in t.rows]


def randn(*shape, device="cpu"):
    return torch.randn(shape, device=device, dtype=torch.bfloat16)


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])
@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x, w: x * x, [("mul", X, X)]),
        (lambda x, w: x + w[0].expand(M, N), [("add", X + 2 * N, X)]),
        (lambda x, w: x[:, ::2].float(), [("to_copy", X // 2, X)]),
        (lambda x, w: x.mul_(2), [("mul_", X, X)]),
        (lambda x, w: x.copy_(w[:M]), [("copy_", X, X)]),
        (lambda x, w: torch.neg(w[:M], out=x), [("neg", X, X)]),
        (lambda x, w: torch.zeros_like(x), [("zeros_like", 0, X)]),
        (lambda x, w: x.T.contiguous(), [("clone", X, X)]),
        (lambda x, w: F.linear(x.view(2, 3, N), w), [("mm", X + 2 * K * N, 2 * M * K)]),
        (lambda x, w: F.rms_norm(x, (N,), w[0]), [("rms_norm", X + 2 * N, X + 4 * M)]),
        (lambda x, w: F.dropout(x), [("native_dropout", X, X + M * N)]),
        (lambda x, w: (x.T, x.reshape(-1), x.chunk(2), x.detach(), x.contiguous(), x.to(x.dtype), x[0, 0].item()), []),
        (lambda x, w: (torch.empty_like(x), x.new_empty(5), x[:0] + 1, x.unsqueeze_(0)), []),
    ],
)
def test_eager_operators_count_alike_on_cpu_and_gpu(device, mode, function, expected):
    x, w = randn(M, N, device=device), randn(K, N, device=device)
    with mode():
        assert rows(lambda: function(x, w)) == expected


def test_a_lookup_reads_only_what_it_picks():
    table, ids = randn(1000, N), torch.arange(M)
    assert rows(lambda: F.embedding(ids, table)) == [("embedding", X + 8 * M, X)]


def test_counting_rms_norm_changes_neither_its_value_nor_its_gradients(device):
    x, gamma, dy = randn(M, N, device=device).requires_grad_(), randn(N, device=device), randn(M, N, device=device)

    def step():
        y = F.rms_norm(x, (N,), gamma.requires_grad_(), 1e-6)
        return y, *torch.autograd.grad(y, (x, gamma), dy)

    with coda.traffic() as t:
        counted = step()
    assert all(map(torch.equal, counted, step()))
    assert [row.name for row in t.rows] == ["rms_norm", "rms_norm_backward"]
    assert (t.rows[1].bytes_read, t.rows[1].bytes_written) == (2 * X + 2 * N + 4 * M, X + 2 * N)


@triton.jit
def scale_rows(x, scale, unused, out, total, N, TILE: tl.constexpr):
    row = tl.program_id(0)
    columns = tl.arange(0, TILE)
    source, target = x + row * N + columns, out + row * N + columns
    for start in range(0, N, TILE):
        mask = start + columns < N
        tl.store(target, tl.load(source, mask) * tl.load(scale + start + columns, mask), mask)
        source += TILE
        target += TILE
    if row == 0:
        tl.atomic_add(total, 1.0)


def launch_scale_rows(device, programs=M):
    x, scale, out = randn(M, N, device=device), randn(N, device=device), randn(M, N, device=device)
    unused, total = randn(99, device=device), torch.zeros(1, device=device)
    with coda.traffic() as t:
        scale_rows[(programs,)](x, scale, unused, out, total, N, TILE=16)
    return t


def test_a_raw_kernel_is_one_launch_and_each_byte_counts_once(device):
    t = launch_scale_rows(device)
    assert (t.launches, t.bytes_written) == (1, X + 4)
    assert t.bytes_read - (X + 2 * N) in (0, 4)  # the atomic's own read
    assert t.basis == ("measured" if device == "cpu" else "from shapes")


def test_the_interpreter_counts_only_what_was_touched():
    assert launch_scale_rows("cpu", programs=M // 2).bytes_written == X // 2 + 4


def test_a_compiled_kernel_tells_reads_from_writes():
    with compile_only(CARDS["sm_90"]):
        t = launch_scale_rows("cpu")
    assert (t.launches, t.bytes_read, t.bytes_written, t.basis) == (1, X + 2 * N + 4, X + 4, "from shapes")


@pytest.mark.parametrize(
    ("device", "how"), [("cpu", "run"), ("cpu", "compile"), pytest.param("cuda", "run", marks=pytest.mark.gpu)]
)
def test_a_fused_gemm_moves_its_operands_and_nothing_else(device, how):
    a, w, rstd = randn(M, K, device=device), randn(2 * N, K, device=device), torch.ones(M, device=device)
    with compile_only(CARDS["sm_80"]) if how == "compile" else contextlib.nullcontext(), coda.traffic() as t:
        coda.gemm(a, w, epilogues.swiglu, rstd=rstd)
    assert (t.launches, t.bytes_read, t.bytes_written) == (1, a.nbytes + w.nbytes + rstd.nbytes, X)
    assert "swiglu" in t.rows[0].name


def test_blocks_nest_and_stop_counting_after_an_error():
    x = randn(M, N)
    with coda.traffic() as outer:
        with contextlib.suppress(ZeroDivisionError), coda.traffic() as inner:
            F.rms_norm(x + 1, (N,))
            raise ZeroDivisionError
        x + 2
    x + 3
    assert (inner.launches, outer.launches) == (2, 3)


def test_the_table_says_where_each_count_comes_from():
    t = launch_scale_rows("cpu")
    with coda.traffic() as eager:
        torch.ones(1000)
    t.rows += eager.rows
    assert t.basis == "measured and from shapes"
    assert [line.split() for line in repr(t).splitlines()][2] == ["ones", "0", "4,000", "from", "shapes"]
    assert "2 launches" in t._repr_html_()


def test_counting_neither_compiles_nor_spoils_a_later_compilation():
    graphs = []
    compiled = torch.compile(lambda x: x.sin() + 1, backend=lambda graph, inputs: graphs.append(graph) or graph)
    with coda.traffic() as t:
        compiled(torch.empty(3))
    assert (t.launches, t.saw_compiled, graphs) == (2, True, [])
    assert "torch.compile is switched off" in repr(t)
    compiled(torch.ones(3))
    assert len(graphs) == 1
