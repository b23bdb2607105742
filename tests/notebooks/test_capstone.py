"""What the capstone's text says of the verifier and the search, which none of its cells runs."""

import re

import pytest

from coda_mini.judge.search import search
from coda_mini.judge.verifier import verify
from coda_mini.workshop import notebook_io
from tests.notebooks.course import ROOT

pytestmark = pytest.mark.slow

CELLS = [cell["source"] for cell in notebook_io.read(ROOT / "solutions/18_let_a_machine_write_it.ipynb")["cells"]]
TASK, CHAIN = re.findall(r"(?s)```python\n(.*?)```", "\n".join(CELLS))


def test_the_verifier_accepts_the_solution(tmp_path):
    pytest.importorskip("triton")
    imports, answer = (next(cell for cell in CELLS if words in cell) for words in ("import coda", "def distillation"))
    (tmp_path / "distil.py").write_text(TASK)
    (tmp_path / "mine.py").write_text(f"{imports}\n{answer}\ncandidate = distillation_loss\n")
    report = verify(tmp_path / "distil.py", tmp_path / "mine.py", device="cpu", compiled=False)
    assert report.accepted, report


@pytest.mark.parametrize(("algebra", "kernels"), [(True, 3), (False, 4)])
def test_the_search_finds_the_three_kernels_only_once_it_is_given_the_algebra(tmp_path, algebra, kernels):
    pytest.importorskip("triton")
    defined = CHAIN.replace("- student))", "- student + student_lse))").replace("total + student_lse", "1 * total")
    (tmp_path / "distil.py").write_text(TASK + (CHAIN if algebra else defined))
    source = search(tmp_path / "distil.py", out=tmp_path).winner.proposal.source
    assert source.count("@coda.epilogue") == kernels, source
