"""The lessons on paper, and their exercises, run where Triton cannot be installed."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
PYTORCH_ONLY = ("01", "02", "03", "12")

RUN_CELLS = """
import sys

sys.modules["triton"] = None

from pathlib import Path
from IPython.core.interactiveshell import InteractiveShell
from coda_mini.workshop import notebook_io

shell = InteractiveShell.instance()
for path in sys.argv[1:]:
    shell.reset()
    for cell in notebook_io.read(Path(path))["cells"]:
        if cell["cell_type"] == "code" and "raises-exception" not in notebook_io.tags(cell):
            shell.run_cell("".join(cell["source"]), store_history=True).raise_error()
    print("ran", path)
"""


def test_pytorch_only_lessons_and_solutions_run_without_triton(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    paths = [
        path
        for folder in ("lessons", "solutions")
        for path in sorted((ROOT / folder).glob("*.ipynb"))
        if path.name.startswith(PYTORCH_ONLY)
    ]
    command = [sys.executable, "-c", RUN_CELLS, *paths]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert run.returncode == 0, run.stdout[-3000:] + run.stderr[-3000:]
    assert len(paths) >= 6 and all(f"ran {path}" in run.stdout for path in paths)


def test_every_other_lesson_says_in_its_first_cell_why_it_cannot_run():
    paths = [path for path in sorted(ROOT.glob("lessons/*.ipynb")) if not path.name.startswith(PYTORCH_ONLY)]
    program = """
import sys
sys.modules["triton"] = None
from pathlib import Path
from coda_mini.course import machine
from coda_mini.workshop import notebook_io
for path in sys.argv[1:]:
    try:
        exec(next(cell["source"] for cell in notebook_io.read(Path(path))["cells"] if cell["cell_type"] == "code"), {})
    except machine.TritonMissing as reason:
        print(reason)
"""
    run = subprocess.run([sys.executable, "-c", program, *paths], capture_output=True, text=True, timeout=300)
    assert run.stdout.count("This lesson runs Triton kernels") == len(paths) > 0, run.stderr[-3000:]
