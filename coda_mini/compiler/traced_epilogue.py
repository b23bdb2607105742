"""An epilogue as the compiler sees it: a signature, and a Triton function for each way of supplying its inputs."""

import abc
import contextlib
import functools
import hashlib
import itertools
import types
from collections.abc import Callable, Iterator
from typing import Any

from coda_mini.compiler.codegen import write_source
from coda_mini.compiler.errors import EpilogueError
from coda_mini.compiler.global_names import Scope
from coda_mini.compiler.graph import Graph, Supplied, any_tensors, trace
from coda_mini.compiler.signature import Signature, read_signature, with_paired_defaults

_serial = itertools.count()


class CompiledEpilogue(abc.ABC):
    """What the runtime needs of an epilogue, whether it was traced from a function or derived from another."""

    name: str
    key: str  # stands for it in a PyTorch graph
    signature: Signature

    @abc.abstractmethod
    def graph(self, supplied: tuple[Supplied, ...]) -> Graph: ...

    def jit_function(self, supplied: tuple[Supplied, ...]) -> Any:
        if supplied not in self._jit_functions:
            function = _jit(write_source(self.name, self.signature, self.graph(supplied)))
            function.definition = self  # so that a trace of launches can name the epilogue
            self._jit_functions[supplied] = function
        return self._jit_functions[supplied]

    def launch_cache(self) -> dict[Any, Any]:
        return self._launch_cache

    def _forget(self) -> None:
        self._jit_functions: dict[tuple[Supplied, ...], Any] = {}
        self._launch_cache: dict[Any, Any] = {}

    def __repr__(self) -> str:
        return f"<epilogue {self.name}>"


class TracedEpilogue(CompiledEpilogue):
    def __init__(self, fn: Callable[..., Any]) -> None:
        if not isinstance(fn, types.FunctionType):
            raise EpilogueError(f"@epilogue goes directly above a plain `def`, but it was given {fn!r}.")
        functools.update_wrapper(self, fn)
        self.name = fn.__name__
        self._forget()
        with self._named_errors():
            self.signature = read_signature(fn)
        self.fn = with_paired_defaults(fn, self.signature)
        # This traces the function now, so that a mistake is reported in the cell that made it.
        self.key = f"{self.name}_{next(_serial)}_{digest(self.source)}"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._scope.enclose(self.fn)(*args, **kwargs)

    @property
    def source(self) -> str:
        """The Triton function that the mainloop calls on each tile, when every input is a tensor."""
        return write_source(self.name, self.signature, self.graph(any_tensors(self.signature)))

    def graph(self, supplied: tuple[Supplied, ...]) -> Graph:
        with self._named_errors():
            return trace(self, self.signature, supplied)

    def launch_cache(self) -> dict[Any, Any]:
        """Every call asks for this first, so here is where an edited cell is noticed."""
        if not self._scope.is_current():
            self._forget()
        return self._launch_cache

    def derived(self) -> dict[Any, Any]:
        """The epilogues that were derived from this one, as it now stands."""
        if not self._scope.is_current():
            self._forget()
        return self._derived

    def _forget(self) -> None:
        super()._forget()
        self._scope = Scope()
        self._derived: dict[Any, Any] = {}

    @contextlib.contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except EpilogueError as error:
            error.args = (f"In epilogue `{self.name}`: {error}",)
            raise

    def __reduce__(self) -> str:
        """Like a function, it is pickled by its name, and a copy of it is itself."""
        return self.__qualname__  # type: ignore[attr-defined]


def digest(source: str) -> str:
    return hashlib.sha256(source.encode()).hexdigest()[:16]


def _jit(source: str) -> Any:
    """Turn generated source into a jit function. Triton loads only now, so that `reference` works without it."""
    import triton

    from coda_mini.interpreter.jit_source import jit_from_source
    from coda_mini.kernels import device_math, tile_io

    module_name = f"epilogue_{digest(source)}"  # keeps it apart from its namesakes in Triton's cache
    modules = {"triton": triton, "tl": triton.language, "tile_io": tile_io, "device_math": device_math}
    function_name = source.split("def ")[1].split("(")[0]
    return jit_from_source(source, function_name, {"__name__": module_name, **modules})
