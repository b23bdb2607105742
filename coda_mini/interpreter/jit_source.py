"""A Triton function from generated source."""

import linecache
from typing import Any


def jit_from_source(source: str, name: str, namespace: dict[str, Any]) -> Any:
    """Run `source`, and return the jit function `name` that it defines. Triton looks for its text in linecache."""
    filename = f"<{namespace['__name__']}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    exec(compile(source, filename, "exec"), namespace)
    return namespace[name]
