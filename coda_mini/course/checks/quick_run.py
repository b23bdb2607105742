"""A quicker way to run an answer again, for the searches that explain a failure."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch


@contextmanager
def epilogues_in_pytorch() -> Iterator[None]:
    """`gemm` and `apply` give their epilogue's `reference`, which is many times quicker than interpreting them."""
    from coda_mini.runtime import gemm

    in_the_interpreter = gemm.run

    def run(epilogue: Any, a: Any, w: Any, inputs: Any, out: Any, config: Any, finish: bool = True) -> Any:
        if out is not None or not finish:
            return in_the_interpreter(epilogue, a, w, inputs, out, config, finish=finish)
        return epilogue.reference(a, torch.eye(a.shape[-1], dtype=a.dtype) if w is None else w, **inputs)

    with mock.patch.object(gemm, "run", run):
        yield
