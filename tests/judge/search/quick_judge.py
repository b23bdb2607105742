"""A stand-in for the verifier's child process: the same verdicts in milliseconds, from `.reference` in fp64."""

from unittest import mock

import torch

from coda_mini.judge.search import beam_search
from coda_mini.judge.verifier.report import Report
from coda_mini.judge.verifier.task import load
from coda_mini.runtime import gemm
from tests.manual.pages import blocks


def as_tuple(x):
    return x if isinstance(x, tuple) else (x,)


def judge(task, path):
    names = vars(load(task.source, "quick_task"))
    inputs = [x.double() if torch.is_tensor(x) and x.is_floating_point() else x for x in names["make_inputs"](11)]
    moved = []

    def run(epilogue, a, w, given, out, config=None):
        results = epilogue.reference(a, torch.eye(a.shape[-1], dtype=a.dtype) if w is None else w, **given)
        moved.append(sum(x.nbytes for x in (a, w, *given.values(), *as_tuple(results)) if torch.is_tensor(x)))
        return results

    try:
        with mock.patch.object(gemm, "run", run):
            got = load(path.read_text(encoding="utf-8"), "quick_candidate").candidate(*inputs)
        torch.testing.assert_close(
            as_tuple(got), as_tuple(names["reference"](*inputs)), rtol=1e-4, atol=1e-5, check_dtype=False
        )
    except Exception as error:
        return Report(task.name, False, "wrong" if isinstance(error, AssertionError) else "crashed", repr(error))
    return Report(task.name, True, None, "Accepted.", error=0.0, launches=len(moved), bytes=sum(moved))


def verify_many(task, paths, **_):
    return (judge(task, path) for path in paths)


def use():
    return mock.patch.object(beam_search, "verify_many", verify_many)


def examples():
    """The Python in the manual's page. The first is the task of GEMM, residual, RMSNorm, GEMM."""
    return blocks("search.md", "python")
