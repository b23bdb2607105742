"""Imports go one way between the layers, and in no circle between modules."""

import ast
import graphlib
import importlib.util
import sys
from pathlib import Path

import coda_mini

PACKAGE = Path(coda_mini.__file__).parent
LAYERS = [
    {"files", "paths", "gpus", "moved_modules", "line_wrapping"},
    {"interpreter"},
    {"kernels"},
    {"compiler"},
    {"runtime"},
    {"epilogues"},
    {"nn", "functional"},
    {"measure"},
    {"course"},
    {"workshop"},
    {"judge"},
    {"cli", "__main__"},
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names}


def imports(source, package):
    """The dotted name of everything imported, with `coda.gemm` counted as an import of its home."""
    tree, names, aliases = ast.parse(source), [], set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
            aliases |= {alias.asname or alias.name for alias in node.names if alias.name == "coda_mini"}
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{module}.{alias.name}" for alias in node.names]
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in aliases:
            names.append(f"coda_mini.{node.attr}")
    homes = {f"coda_mini.{name}": f"coda_mini.{home}" for name, home in coda_mini._HOMES.items()}
    return {homes.get(name, name) for name in names}


def all_imports():
    for path in sorted(PACKAGE.rglob("*.py")):
        parts = path.relative_to(PACKAGE).with_suffix("").parts
        if parts != ("__init__",):
            for name in imports(path.read_text(), ".".join(["coda_mini", *parts[:-1]])):
                yield parts[0], "/".join(parts), name.split(".")


def test_every_form_of_import_is_seen():
    source = "import coda_mini as coda\ndef f():\n    from ..judge import run\n    coda.race()"
    assert imports(source, "coda_mini.kernels") == {"coda_mini", "coda_mini.judge.run", "coda_mini.course.race"}


def test_imports_go_one_way():
    upward = [
        f"{module} imports {'.'.join(name)}"
        for layer, module, name in all_imports()
        if name[0] == "coda_mini" and name[1:] and HEIGHT.get(name[1], 0) > HEIGHT[layer]
    ]
    assert upward == []


def test_no_modules_import_each_other():
    files = {path.relative_to(PACKAGE).with_suffix("").as_posix() for path in PACKAGE.rglob("*.py")}
    needs = {module: set() for module in files}
    for _, module, name in all_imports():
        prefixes = ("/".join(name[1:length]) for length in range(len(name), 1, -1))
        imported = next((path for prefix in prefixes for path in (prefix, f"{prefix}/__init__") if path in files), None)
        if name[0] == "coda_mini" and imported not in (None, module):
            needs[module].add(imported)
    assert set(graphlib.TopologicalSorter(needs).static_order()) == files  # a circle raises, and is listed


def test_the_library_needs_nothing_of_the_courses():
    # transformers is optional, for converting checkpoints.
    allowed = {*sys.stdlib_module_names, "coda_mini", "torch", "triton", "numpy", "ml_dtypes", "wrapt", "transformers"}
    foreign = [
        f"{module} imports {name[0]}"
        for layer, module, name in all_imports()
        if HEIGHT[layer] <= HEIGHT["nn"] and name[0] not in allowed
    ]
    assert foreign == []
