"""Finding a task, and turning a task's or a candidate's file into a module."""

import codecs
import importlib.util
import linecache
import sys
import types
from dataclasses import dataclass, field
from pathlib import Path

SHIPPED = Path(__file__).parents[1] / "tasks"
LONGEST = 10**6  # bytes of source


class TaskError(Exception):
    """The task or the request is at fault, so nothing is known about the candidate."""


@dataclass(frozen=True)
class Task:
    name: str
    path: Path
    source: str = field(repr=False)


def shipped() -> list[str]:
    return sorted(path.stem.replace("_", "-") for path in SHIPPED.glob("[!_]*.py"))


def find(name_or_path: str | Path | Task) -> Task:
    """A shipped task by its name, or any other by its file."""
    if isinstance(name_or_path, Task):
        return name_or_path
    name, path = str(name_or_path).replace("_", "-"), Path(name_or_path)
    if name in shipped():
        path = SHIPPED / f"{name.replace('-', '_')}.py"
    elif path.is_file():
        name = path.stem
    else:
        raise TaskError(f"There is no task {str(path)!r}. Give a Python file, or one of: {', '.join(shipped())}.")
    try:
        return Task(name, path, read_source(path))
    except (SyntaxError, OSError) as error:
        raise TaskError(f"The task {path} cannot be read: {error}") from None


def read_source(path: Path) -> str:
    """A Python file's text, however an editor saved it. Raises SyntaxError if it is not Python."""
    with path.open("rb") as file:
        content = file.read(LONGEST + 1)
    if len(content) > LONGEST:
        raise SyntaxError(f"the file is longer than {LONGEST:,} bytes")
    try:
        if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # as Windows PowerShell writes
            content = content.decode("utf-16").encode()
        source = importlib.util.decode_source(content)
        compile(source, path.name, "exec", dont_inherit=True)
    except (ValueError, RecursionError, MemoryError) as error:
        raise SyntaxError(f"the file is not Python text in UTF-8 ({type(error).__name__})") from None
    return source


def load(source: str, name: str) -> types.ModuleType:
    """Runs `source` as a module. Triton and tracebacks look for its text in linecache."""
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = filename = f"<{name}>"
    linecache.cache[filename] = (len(source), None, [f"{line}\n" for line in source.split("\n")], filename)
    exec(compile(source, filename, "exec", dont_inherit=True), vars(module))
    return module
