"""Whatever a page names exists: each command and its options, each path, each name in Python, and each variable."""

import argparse
import pkgutil
import re
import sys
import tomllib
from pathlib import Path

import pytest
from typer.main import get_command

from coda_mini.cli import app
from coda_mini.judge.verifier.task import shipped
from coda_mini.measure import records
from coda_mini.workshop import warm_up
from tests.manual.pages import PAGES, ROOT, block, blocks, every_command, fenced_commands, inline_commands, spans

CLI = get_command(app)
each_page = pytest.mark.parametrize("page", PAGES)
# JupyterHub's and JupyterLab's.
FOREIGN_OPTIONS = {"--ip", "--url", "--FileContentsManager.pre_save_hook"}
# The reader makes these, by following a recipe.
MADE = {"tests/course/exercises/answers_unit_rows.py"}


def subcommands(group=CLI):
    for command in group.commands.values():
        yield from subcommands(command) if hasattr(command, "commands") else [command]


def options(*commands):
    return [{*option.opts, *option.secondary_opts} for one in commands for option in one.params]


def tool(name):
    assert (ROOT / f"{name.replace('.', '/')}.py").is_file()
    return pytest.importorskip(name)


def parse(words, whole):
    """The values that the real command line reads. A sentence may leave out what is required, and a block may not."""
    command = CLI
    while words and hasattr(command, "commands") and not words[0].startswith("-"):
        command, words = command.commands[words[0]], words[1:]
    if command is CLI:
        assert all({word} in options(CLI) for word in words)
        return {}
    try:
        return command.make_context(command.name, list(words)).params
    except Exception as error:
        if whole or type(error).__name__ not in ("MissingParameter", "NoArgsIsHelpError"):
            raise
        return {}


@pytest.fixture
def desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("week3").mkdir()
    Path("week3/checks.py").touch()
    Path("class.csv").touch()


@each_page
def test_each_command_of_ours_parses_and_asks_for_things_that_exist(page, desk):
    inline = [["coda-mini", *words] if words[0] in CLI.commands else words for words in inline_commands(page)]
    recorded = records.load()
    for whole, found in ((True, fenced_commands(page)), (False, inline)):
        for words in (words[1:] for words in found if words[0] == "coda-mini"):
            given = parse(words, whole)
            assert set(given.get("suite") or ()) <= {"NAME", *(record.suite for record in recorded)}, words
            assert set(given.get("case") or ()) <= {record.case for record in recorded}, words
            assert given.get("task") in (None, "TASK", *shipped()) or given["task"].endswith(".py"), words
            assert warm_up.notebooks_of(given.get("plan") or "all")


@pytest.mark.parametrize("words", ["grade --lesion 02", "hub begin", "verify z-loss", "search z-loss --budget none"])
def test_a_wrong_command_would_not_parse(words):
    with pytest.raises(Exception, match=r"lesion|begin|(?i:file)|integer"):
        parse(words.split(), whole=True)


@pytest.mark.parametrize("words", every_command("python", "-m"), ids=" ".join)
def test_each_command_for_authors_parses(words, monkeypatch):
    module, arguments = tool(words[2]), list(words[3:])
    if hasattr(module, "app"):
        monkeypatch.chdir(ROOT)
        # `--from` must name a file, which the line before it in the recipe makes.
        get_command(module.app).make_context(words[2], [re.sub(r"^/tmp/.*", __file__, word) for word in arguments])
    elif hasattr(module, "argparse"):
        parse_args = argparse.ArgumentParser.parse_args
        monkeypatch.setattr(argparse.ArgumentParser, "parse_args", lambda self: sys.exit(parse_args(self, arguments)))
        with pytest.raises(SystemExit) as stopped:
            module.main()
        assert isinstance(stopped.value.code, argparse.Namespace)
    elif words[2] == "tools.one_call":
        assert tuple(arguments) in {(record.suite, record.case) for record in records.load()}
    else:
        assert arguments == []


def test_each_option_in_a_sentence_or_a_table_exists():
    ours = options(CLI, *subcommands(), get_command(tool("tools.build").app))
    named = {re.split("[ =]", span)[0] for page in PAGES for span in spans(page) if re.match(r"--\w", span)}
    assert named - FOREIGN_OPTIONS - set().union(*ours) == set()


def test_each_option_is_in_the_manual():
    named = set(re.findall(r"--[a-z-]+", "\n".join(code for page in PAGES for code in (*spans(page), *blocks(page)))))
    assert [names for names in options(CLI, *subcommands()) if min(names).startswith("--") and not names & named] == []


@each_page
def test_each_path_in_the_project_exists(page):
    code = " ".join([*spans(page), *blocks(page, "sh")])
    folders = (
        "coda_mini|compiler|runtime|interpreter|kernels|nn|measure|tests|tools|docs|lessons|solutions|exercises|\\.ci"
    )
    paths = set(re.findall(rf"(?<![\w/.-])(?:{folders})/[\w./-]*|environment\.yml", code)) - MADE
    assert [path for path in paths if not (ROOT / path).exists() and not (ROOT / "coda_mini" / path).exists()] == []


def test_each_path_in_the_readmes_tree_exists():
    folders = [ROOT]
    for line in block("README.md", "lessons/").splitlines():
        branches, name = re.match(r"([│├└─ ]*)(\S+)", line).groups()
        depth = len(branches) // 4
        folders[depth + 1 :] = [folders[depth] / name]
        assert folders[-1].exists()


@each_page
def test_each_name_in_the_package_resolves(page):
    for name in re.findall(r"(?<![\w./])coda(?:_mini)?(?:\.\w+)+", " ".join(spans(page))):
        assert pkgutil.resolve_name(re.sub(r"^coda\.", "coda_mini.", name)) is not None


def test_each_variable_and_extra_exists():
    code = "\n".join(code for page in PAGES for code in (*spans(page), *blocks(page)))
    files = [*ROOT.glob("coda_mini/**/*.py"), ROOT / "tests/workshop/try_real_hub.py"]
    read = {name for path in files for name in re.findall(r'"(CODA_MINI_\w+)"', path.read_text(encoding="utf-8"))}
    assert set(re.findall(r"CODA_MINI_\w+", code)) <= read
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["optional-dependencies"]
    asked = ",".join(re.findall(r'(?:"\.|\.whl)\[([\w,]+)\]', code)).split(",")
    assert set(asked) <= extras.keys() <= set(spans("install.md"))


def test_the_versions_to_install_are_the_makefiles():
    pins = r"(?:torch|triton)==\d[\d.]*"
    ours = set(re.findall(pins, (ROOT / "Makefile").read_text(encoding="utf-8")))
    assert set(re.findall(pins, PAGES["workshops.md"].read_text(encoding="utf-8"))) == ours
    assert all(f"| {pin.partition('==')[2]} |" in PAGES["install.md"].read_text(encoding="utf-8") for pin in ours)
