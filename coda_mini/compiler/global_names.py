"""What an epilogue may take from outside its arguments: constants, tile functions and other functions.

The function runs with globals that vet each name as it is looked up, and remember what it meant.
If a notebook cell later gives that name a new meaning, the epilogue is traced again.
"""

import types
from collections.abc import Callable, Mapping
from typing import Any

from coda_mini.compiler import ops
from coda_mini.compiler.errors import ELEMENTWISE, EpilogueError


class Scope:
    def __init__(self) -> None:
        # What each name meant when it was first looked up. A later look-up must not hide that it has changed since.
        self.globals: dict[tuple[int, str], tuple[Mapping[str, Any], Any]] = {}
        self.closures: dict[int, tuple[types.CellType, Any]] = {}

    def is_current(self) -> bool:
        for (_, name), (namespace, value) in self.globals.items():
            if namespace.get(name) is not value:
                return False
        return not self.closures or all(cell.cell_contents is value for cell, value in self.closures.values())

    def enclose(self, fn: Any) -> Callable[..., Any]:
        """The same function, with everything that it looks up passing through `vet`."""
        closure = []
        for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
            self.closures.setdefault(id(cell), (cell, cell.cell_contents))
            closure.append(types.CellType(self.vet(name, cell.cell_contents)))
        namespace = _Globals(self, fn.__globals__)
        enclosed = types.FunctionType(fn.__code__, namespace, None, fn.__defaults__, tuple(closure))
        enclosed.__kwdefaults__ = fn.__kwdefaults__
        return enclosed

    def look_up(self, namespace: Mapping[str, Any], name: str, spelled: str) -> Any:
        self.globals.setdefault((id(namespace), name), (namespace, namespace[name]))
        return self.vet(spelled, namespace[name])

    def vet(self, name: str, value: Any) -> Any:
        home = getattr(value, "__module__", None) or type(value).__module__
        if isinstance(value, types.ModuleType):
            return _Module(self, name, value)
        if type(value).__name__ == "constexpr":
            return value.value
        if _is_plain_data(value) or home in (ops.__name__, "math"):
            return value
        if callable(value) and home.split(".")[0] in ("torch", "triton", "numpy"):
            if twin := ops.BY_NAME.get(getattr(value, "__name__", "")):
                return twin
            raise EpilogueError(f"`{name}` is not a tile function: docs/epilogues.md lists those. {ELEMENTWISE}")
        if isinstance(fn := getattr(value, "fn", value), types.FunctionType):  # an epilogue, a jit function or a helper
            return self.enclose(fn)
        raise EpilogueError(f"`{name}` is a {type(value).__name__} from outside the function. Pass it as an input.")


def _is_plain_data(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain_data, value))
    return value is None or isinstance(value, int | float | str)


class _Globals(dict[str, Any]):
    def __init__(self, scope: Scope, namespace: dict[str, Any]) -> None:
        self.scope, self.namespace = scope, namespace

    def __missing__(self, name: str) -> Any:
        # A stray `eps` or `d` from another cell is far more often a forgotten input than a constant.
        if name not in self.namespace:  # a builtin such as `abs`, until a later cell defines its own
            self.scope.globals.setdefault((id(self.namespace), name), (self.namespace, None))
            raise KeyError(name)
        if _is_plain_data(self.namespace[name]) and not name.isupper():
            raise EpilogueError(
                f"`{name}` is a global variable. Make it an input, as in `{name}: Scalar`, "
                f"or, if it is a constant, name it `{name.upper()}`."
            )
        return self.scope.look_up(self.namespace, name, name)


class _Module:
    def __init__(self, scope: Scope, name: str, module: types.ModuleType) -> None:
        self._scope, self._name, self._module = scope, name, module

    def __getattr__(self, name: str) -> Any:
        getattr(self._module, name)  # loads a lazy attribute, or says that there is none
        return self._scope.look_up(vars(self._module), name, f"{self._name}.{name}")
