"""A public module that has moved can still be imported by its released name, and is the very same module."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "coda_mini.kernels.cards": "coda_mini.gpus",
    "coda_mini.kernels.decorator": "coda_mini.runtime.api",
    "coda_mini.kernels.epilogues": "coda_mini.epilogues",
}


class Finder:
    """The last entry of `sys.meta_path`, so Python asks it only for a module that has no file."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Python's default, an empty module, will do."""

    def exec_module(self, placeholder: ModuleType) -> None:
        # An import returns whatever it finds in `sys.modules` afterwards.
        sys.modules[placeholder.__name__] = importlib.import_module(MOVED[placeholder.__name__])
