import pytest
import torch

import coda_mini as coda
from coda_mini import epilogues
from coda_mini.measure.memory import memory


@pytest.mark.parametrize("where", ["cpu", "meta"])
def test_a_freed_tensor_stops_counting(where):
    x = torch.ones(1000, device=where)
    with memory() as used:
        ((x + 1) * 2).sum()
    assert used.steps == [("add", 4000), ("mul", 8000), ("sum", 4004)]
    assert used.peak == 8000


def test_views_and_work_in_place_take_nothing():
    x = torch.ones(10, 10)
    with memory() as used:
        torch.neg(x.T[2:].add_(1), out=x.T[2:])
    assert (used.steps, used.peak) == ([], 0)


def test_a_view_keeps_its_whole_storage():
    with memory() as used:
        corner = torch.ones(1000)[:1]
        corner + 1
    assert used.peak == 4004


def test_what_autograd_saves_counts_until_the_backward_pass():
    x = torch.ones(1000, requires_grad=True)
    with memory() as used:
        loss = x.exp().sum()
        torch.ones(1)
        loss.backward()
        torch.ones(1)
    assert [held for name, held in used.steps if name == "ones"] == [4008, 4008]  # exp(x), and then x.grad instead
    assert used.peak > 8000


def test_a_fused_loss_holds_only_its_partials(device):
    a, w = torch.randn(128, 32, device=device).half(), torch.randn(1024, 32, device=device).half()
    target, config = torch.zeros(128, dtype=torch.int64, device=device), coda.Config(tile_n=128)
    with memory() as used:
        coda.gemm(a, w, epilogues.cross_entropy, target=target, config=config)
    assert 2 * 8 * 128 * 4 <= used.peak < 128 * 1024 * 2 / 8


@pytest.mark.gpu
def test_the_cards_allocator_agrees():
    x = torch.ones(2**20, device="cuda")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    with memory() as used:
        ((x + 1) * 2).neg()
    assert used.peak == pytest.approx(torch.cuda.max_memory_allocated() - before, rel=0.25)
