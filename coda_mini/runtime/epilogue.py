"""`@epilogue`: a pure, elementwise function of the accumulator, ready to run wherever there is one."""

import contextlib
import functools
import itertools
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch

from coda_mini.compiler.codegen import Form, write_source
from coda_mini.compiler.global_names import Scope
from coda_mini.compiler.signature import read_signature, with_paired_defaults
from coda_mini.compiler.tracer import EpilogueError
from coda_mini.runtime import custom_op, gemm, reference
from coda_mini.runtime.config import Config

_serial = itertools.count()


class Epilogue:
    """What `@epilogue` returns. Pass it to `gemm`, or call it from another epilogue as a plain function."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        if not isinstance(fn, types.FunctionType):
            raise EpilogueError(f"@epilogue goes directly above a plain `def`, but it was given {fn!r}.")
        functools.update_wrapper(self, fn)
        self.name = fn.__name__
        self._scope = Scope()
        self._programs: dict[tuple[Form, ...], Any] = {}
        self._replays: dict[Any, Any] = {}
        with self._named_errors():
            self.signature = read_signature(fn)
        self.fn = with_paired_defaults(fn, self.signature)
        source = self._write_source()  # now, so that a mistake is reported in the cell that made it
        self.key = f"{self.name}_{next(_serial)}_{gemm.digest(source)}"
        custom_op.EPILOGUES[self.key] = self

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._scope.enclose(self.fn)(*args, **kwargs)

    @property
    def source(self) -> str:
        """The Triton function that the mainloop calls on each tile, when every input is a tensor."""
        return self._write_source()

    def apply(self, x: torch.Tensor, /, *, out: Any = None, **inputs: Any) -> Any:
        """Run as a kernel of its own, with the accumulator read from `x`."""
        return custom_op.run(self, x, None, inputs, out)

    def partials(self, a: torch.Tensor, w: torch.Tensor, /, *, config: Config | None = None, **inputs: Any) -> Any:
        """As `gemm`, but each reduction comes back unfinished, with one partial for each tile along its first axis."""
        return gemm.run(self, a, w, inputs, config=config, finish=False)

    def reference(self, a: torch.Tensor, w: torch.Tensor, /, **inputs: Any) -> Any:
        """What `gemm` means: this function on whole tensors, in plain PyTorch with a wide accumulator."""
        return reference.run(self, a, w, inputs)

    def replays(self) -> dict[Any, Any]:
        """Earlier launches. Every call asks for them first, so this is where an edited cell is noticed."""
        if not self._scope.is_current():
            self._scope, self._programs, self._replays = Scope(), {}, {}
        return self._replays

    def program(self, forms: tuple[Form, ...]) -> Any:
        """The jit function for one mix of input forms."""
        if forms not in self._programs:
            self._programs[forms] = gemm.jit(self._write_source(forms))
            self._programs[forms].definition = self
        return self._programs[forms]

    def _write_source(self, forms: tuple[Form, ...] | None = None) -> str:
        with self._named_errors():
            return write_source(self.name, self, self.signature, forms or (Form.TENSOR,) * len(self.signature.inputs))

    @contextlib.contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except EpilogueError as error:
            error.args = (f"In epilogue `{self.name}`: {error}",)
            raise

    def __repr__(self) -> str:
        return f"<epilogue {self.name}>"


def epilogue(fn: Callable[..., Any]) -> Epilogue:
    """Make an epilogue of `fn(acc, ...)`. Its annotations say what it reads and writes:

    @epilogue
    def add_residual(acc, residual: Tile, gamma: Col) -> tuple[Tile, Tile, RowSum]:
        x = acc + residual
        return x, x * gamma, x * x
    """
    return Epilogue(fn)
