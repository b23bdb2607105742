"""The benchmarks. Each file here is a suite, named after the file.

To add a case, add an entry to a suite's `CASES`: its name, and a function that builds its `Benchmark` on a device.
To add a suite, add a file with a `CASES` of its own. Nothing else needs to know.
"""

import importlib
import pkgutil
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from coda_mini.measure.benchmark import Benchmark


def names() -> list[str]:
    return sorted(module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_"))


def cases(suite: str) -> "dict[str, Callable[[str], Benchmark]]":
    return importlib.import_module(f"{__name__}.{suite}").CASES
