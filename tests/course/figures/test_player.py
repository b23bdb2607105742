import pytest
import torch
import triton
import triton.language as tl
from hypothesis import given, settings
from hypothesis import strategies as st

import coda_mini as coda
from coda_mini.course.figures import player
from coda_mini.course.figures.player import CLASH, EARLIER, READ, UNTOUCHED, WRITTEN, frames, play, states
from coda_mini.epilogues import add_residual


@triton.jit
def copy_tiles(x, out, M, N, row_stride, column_stride, TILE: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    inside = (rows < M) & (columns < N)
    tl.store(out + rows * N + columns, tl.load(x + rows * row_stride + columns * column_stride, inside), inside)


@triton.jit
def overlap(x, STEP: tl.constexpr):
    tl.store(x + tl.program_id(0) * STEP + tl.arange(0, 4), 1.0)


def copy(x):
    M, N = x.shape
    copy_tiles[triton.cdiv(M, 4), triton.cdiv(N, 4)](x, torch.empty(M, N), M, N, *x.stride(), TILE=4)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 3), st.booleans())
def test_each_program_shows_its_own_tile_whatever_the_strides(M, N, step, transposed):
    base = torch.randn(30, 30)
    x = (base.T if transposed else base)[1::step, 2::step][:M, :N]
    done = torch.zeros(M, N, dtype=torch.bool)
    for frame in frames(lambda: copy(x)):
        tile = torch.zeros_like(done)
        m, n, _ = frame.program
        tile[4 * m : 4 * m + 4, 4 * n : 4 * n + 4] = True
        assert states(frame, "x").tolist() == torch.where(tile, READ, UNTOUCHED).tolist()
        assert states(frame, "out").tolist() == torch.where(tile, WRITTEN, done * EARLIER).tolist()
        assert not (states(frame, "out", shown=1) == WRITTEN).any()
        done |= tile
    assert done.all()


def test_two_programs_that_write_one_element_clash():
    second = frames(lambda: overlap[(2,)](torch.empty(8), STEP=3))[1]
    assert states(second, "x").tolist() == [[EARLIER] * 3 + [CLASH] + [WRITTEN] * 3 + [UNTOUCHED]]


def test_the_sliders_step_through_launches_programs_and_accesses():
    def run():
        copy(torch.randn(6, 8))
        overlap[(2,)](torch.empty(8), STEP=4)

    explorer = play(run, start=0)
    assert explorer.picture.alt == "copy_tiles: program (0, 0) of 2 × 2 read 64 B and wrote 64 B"
    explorer.controls["shown"].value = 1
    assert explorer.picture.alt.endswith("The latest was a load from x")
    explorer.controls["program"].value = 5
    assert explorer.picture.alt == "overlap: program 1 of 2 wrote 16 B"


def test_a_library_gemm_is_shown_in_the_epilogues_own_names():
    a, w, config = torch.randn(40, 32), torch.randn(48, 32), coda.Config(tile_m=32, tile_n=32, tile_k=32)

    def run():
        coda.gemm(a, w, add_residual, residual=torch.randn(40, 48), gamma=torch.randn(48), config=config)

    launch = frames(run)[0].launch
    titles = [player._title(launch, name) for name in launch.tensors]
    assert titles == ["a", "w", "residual", "gamma", "output 0", "output 1", "RowSum partials"]
    assert play(run).picture.alt.startswith("add_residual: program")


def test_what_cannot_be_played_is_refused_with_the_reason():
    with pytest.raises(TypeError, match=r"play\(lambda: f\(x\)\)"):
        play(torch.ones(3))
    with pytest.raises(ValueError, match="Nothing to play"):
        play(lambda: torch.ones(3) * 2)
    with pytest.raises(ValueError, match="smaller tensors"):
        play(lambda: overlap[(1,)](torch.empty(player.MOST_ELEMENTS + 1), STEP=4))


@pytest.mark.gpu
def test_a_run_on_a_gpu_is_sent_to_the_cpu():
    with pytest.raises(ValueError, match="small CPU tensors"):
        play(lambda: overlap[(1,)](torch.empty(4, device="cuda"), STEP=4))
