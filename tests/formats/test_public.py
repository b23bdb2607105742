"""The promise of the manual: a line of public-names.txt stays for good, and may only gain an optional argument."""

import ast
import functools
import importlib
import inspect
import pkgutil
from pathlib import Path

from typer.main import get_command

from coda_mini.cli import app
from coda_mini.workshop import notebook_io
from tests.manual.pages import PAGES, ROOT, blocks, spans

FROZEN = Path(__file__).with_name("public-names.txt")
PACKAGES = ("coda_mini", "coda_mini.functional", "coda_mini.judge.verifier", "coda_mini.judge.search")
MEMBERS = {
    "coda_mini.course.checks": "exercise Function Formula Value Kernel Epilogue Launcher",
    "coda_mini.kernels.decorator.Epilogue": "apply backward partials reference source",
    "coda_mini.nn.convert.Checkpoint": "forward to_hf",
}


def exported():
    return {f"{package}.{name}" for package in PACKAGES for name in importlib.import_module(package).__all__}


def used_by(path):
    """The names that a notebook imports from the package, and those that it takes from an imported module."""
    nodes = []
    for cell in notebook_io.read(path)["cells"]:
        if cell["cell_type"] == "code":
            lines = (line for line in cell["source"].splitlines() if not line.startswith(("%", "!")))
            nodes += ast.walk(ast.parse("\n".join(lines)))
    imported = {"coda": "coda_mini"}
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("coda_mini"):
            imported |= {alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names}
    modules = {alias: name for alias, name in imported.items() if inspect.ismodule(find(name))}
    taken = (node for node in nodes if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in modules)
    return {*imported.values(), *(f"{modules[node.value.id]}.{node.attr}" for node in taken)}


find = functools.cache(pkgutil.resolve_name)


def described(name):
    """The name with its parameters. Annotations, and any default but a plain constant, are left out."""
    found = find(name)
    if name.startswith("coda_mini.kernels.hopper."):  # a lesson shows their source, and never calls them
        return name
    found = found if inspect.isclass(found) else getattr(found, "fn", found)  # of a jit function or an epilogue
    if not callable(found) or (inspect.isclass(found) and issubclass(found, Exception)):
        return name
    parameters = []
    for one in inspect.signature(found).parameters.values():
        plain = one.default is one.empty or isinstance(one.default, int | float | str | None)
        parameters.append(one.replace(annotation=one.empty, default=one.default if plain else ...))
    return f"{name}{inspect.Signature(parameters)}".replace("Ellipsis", "...")


def command_lines(command, name="coda-mini"):
    for one in command.params:
        if one.opts[0].startswith("--"):
            yield from (f"{name} {option}" for option in (*one.opts, *one.secondary_opts))
    arguments = [one.metavar for one in command.params if not one.opts[0].startswith("--")]
    yield " ".join([name, *arguments])
    for word, inner in getattr(command, "commands", {}).items():
        yield from command_lines(inner, f"{name} {word}")


def present(frozen):
    names = exported() | {f"{home}.{name}" for home, members in MEMBERS.items() for name in members.split()}
    names = names.union(*map(used_by, [*ROOT.glob("lessons/*.ipynb"), *ROOT.glob("solutions/*.ipynb")]))
    # What an earlier release's notebooks imported stays, though today's may not import it.
    names |= {line.partition("(")[0] for line in frozen if line.startswith("coda_mini")}
    return {*map(described, names), *command_lines(get_command(app))}


def test_the_public_names_and_signatures_are_the_frozen_ones():
    frozen = set(FROZEN.read_text(encoding="utf-8").splitlines())
    now = present(frozen)
    assert frozen - now == set(), "Users' code and answered notebooks depend on these."
    assert now - frozen == set(), "If these are to be kept for good, add them to public-names.txt."


def test_nothing_is_exported_that_the_manual_does_not_show():
    code = " ".join(code for page in PAGES.keys() - {"compatibility.md"} for code in (*spans(page), *blocks(page)))
    words = set("".join(letter if letter.isalnum() or letter == "_" else " " for letter in code).split())
    assert {name for name in exported() if name.rpartition(".")[2] not in words} == set()
    assert {name.rpartition(".")[2] for name in exported() if ".judge." in name} <= set(spans("compatibility.md"))
