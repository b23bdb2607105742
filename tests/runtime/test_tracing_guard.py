"""PyTorch's tools either see the whole of a call, or refuse it by name."""

import copy
import pickle
import threading

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import coda_mini as coda
from coda_mini import epilogues
from coda_mini.measure.compile_report import compile_reports
from tests.numerics import assert_close, randn

A, W, R = randn(9, 8), randn(6, 8), randn(9)


def scaled(a):
    return epilogues.accumulate.apply(coda.gemm(a, W, epilogues.scale_rows, rstd=R), total=1.0)


class Scaled(torch.nn.Module):
    def forward(self, a):
        return scaled(a)


TRACERS = {
    "make_fx": lambda: make_fx(scaled)(A),
    "make_fx before dispatch": lambda: make_fx(scaled, pre_dispatch=True)(A),
    "export": lambda: torch.export.export(Scaled(), (A,)).module(),
}


@pytest.mark.parametrize("tracer", TRACERS)
def test_a_traced_graph_follows_its_input(tracer):
    assert_close(TRACERS[tracer]()(2 * A), 2 * A.double() @ W.double().T * R[:, None] + 1, 1e-5)


def test_fake_tensors_give_the_shape():
    with FakeTensorMode():
        assert coda.gemm(torch.empty(3, 9, 8), torch.empty(6, 8), epilogues.swiglu).shape == (3, 9, 3)


def with_a_tangent():
    with forward_ad.dual_level():
        assert_close(coda.gemm(A, W), A @ W.T, 1e-5)  # no tangent is lost here
        coda.gemm(A, W, epilogues.scale_rows, rstd=forward_ad.make_dual(R, R))


REFUSED = {
    "vmap": lambda: torch.vmap(scaled)(torch.stack([A, A])),
    "torch.func": lambda: torch.func.grad(lambda a: scaled(a).sum())(A),
    "forward-mode": with_a_tangent,
    "torch.jit.trace": lambda: torch.jit.trace(scaled, A),
    "`partials` cannot be traced": lambda: make_fx(lambda a: epilogues.swiglu.partials(a, W))(A),
    "`a` must be a plain, dense tensor": lambda: coda.gemm(A.to_sparse(), W),
    "`w` must be a plain, dense tensor": lambda: coda.gemm(A, torch.complex(W, W).conj().imag),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("message", REFUSED)
def test_what_would_drop_the_work_is_refused(message):
    with pytest.raises((NotImplementedError, TypeError), match=message):
        REFUSED[message]()


def test_a_module_that_holds_an_epilogue_can_be_copied_and_pickled():
    module = torch.nn.Linear(2, 2)
    module.epilogue = epilogues.swiglu
    assert copy.deepcopy(module).epilogue is pickle.loads(pickle.dumps(module)).epilogue is epilogues.swiglu


def test_a_compile_report_in_one_thread_and_a_gemm_in_another_leave_each_other_alone():
    results = []

    def while_another_thread_multiplies():
        thread = threading.Thread(target=lambda: results.append(coda.gemm(A, W)))
        thread.start()
        thread.join()

    assert compile_reports(while_another_thread_multiplies, "sm_80") == []
    assert_close(results[0], A @ W.T, 1e-5)
