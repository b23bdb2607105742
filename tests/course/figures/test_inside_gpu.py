import os
import re
import subprocess
import sys

import pytest
import torch
import triton
import triton.language as tl

from coda_mini.course.figures import inside_gpu
from coda_mini.workshop import notebook_io
from tests.notebooks.course import ROOT


@pytest.mark.parametrize(
    ("stride", "first", "sectors", "used"),
    [(1, 0, 4, 100), (1, 3, 5, 80), (1, 8, 4, 100), (2, 0, 8, 50), (16, 8, 32, 12)],
)
def test_the_widget_counts_a_warps_sectors(stride, first, sectors, used):
    assert f"{sectors} sectors fetched, and {used}% " in inside_gpu.draw_sectors(stride, first).alt


def test_enough_warps_leave_no_idle_turn():
    explorer = inside_gpu.explore_waiting()
    explorer.controls["warps"].value = 8
    assert "8 of every 8 turns" in explorer.picture.alt


@triton.jit
def gather(x_ptr, out_ptr):
    i = tl.arange(0, 4)
    tl.store(out_ptr + i, tl.load(x_ptr + 3 * i, mask=i < 3, other=0.0))


def test_offsets_are_those_that_the_kernel_used_without_the_masked_ones():
    load, store = inside_gpu.offsets_used(lambda: gather[(1,)](torch.ones(7), torch.empty(4)))
    assert (load.tolist(), store.tolist()) == ([0, 3, 6], [0, 1, 2, 3])


@pytest.mark.slow
def test_the_lessons_script_runs_in_tritons_own_interpreter(tmp_path):
    cells = notebook_io.read(ROOT / "lessons/04b_inside_the_gpu.ipynb")["cells"]
    (script,) = re.findall(r"(?s)```python\n(.*?)```", "\n".join(cell["source"] for cell in cells))
    assert "coda" not in script
    (tmp_path / "double.py").write_text(script)
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    done = subprocess.run([sys.executable, "double.py"], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.stdout == "20.0\n", done.stderr
