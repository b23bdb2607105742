"""Reducing a run's outputs to what is worth committing: small, repeatable, and about no one machine."""

import re
import sys
import tempfile
from pathlib import Path
from typing import Any

from coda_mini.course.figures.widget_snapshot import WIDGET_VIEW, as_still_pictures

Output = dict[str, Any]

ROOT = Path(__file__).resolve().parent.parent

_REPLACEMENTS = [
    (r"[^\s\"'>]*/ipykernel_\d+/\d+\.py", "<cell>"),
    *((rf"(?<![\w/+]){re.escape(str(folder))}/", "") for folder in (sys.prefix, sys.base_prefix, ROOT)),
    (r"[^\s\"'>]*/site-packages/", ""),  # only now: those folders' names may hold spaces
    (rf"(?<![\w/+]){re.escape(tempfile.gettempdir())}/", "<tmp>/"),
    (rf"(?<![\w/+]){re.escape(str(Path.home()))}/", "~/"),
    (r" at 0x[0-9a-f]{6,}", ""),
]


def scrub(text: str) -> str:
    for pattern, replacement in _REPLACEMENTS:
        text = re.sub(pattern, replacement, text)
    return text


def clean(outputs: list[Output]) -> list[Output]:
    joined: list[Output] = []
    for output in as_still_pictures(outputs):
        # Where one message of a stream ends and the next begins depends on timing.
        if joined and "name" in output and joined[-1].get("name") == output["name"]:
            joined[-1] = {**output, "text": joined[-1]["text"] + output["text"]}
        else:
            joined.append(output)
    return [output for output in map(_clean, joined) if output is not None]


def _clean(output: Output) -> Output | None:
    if output["output_type"] == "stream":
        # A progress bar is a line that redraws itself.
        text = re.sub(r"(?m)^[^\n]*\r[^\n]*\n?", "", output["text"].replace("\r\n", "\n"))
        return {**output, "text": scrub(text).splitlines(keepends=True)} if text.strip() else None
    if output["output_type"] == "error":
        message = scrub(output["evalue"])
        return {**output, "evalue": message, "traceback": [f"{output['ename']}: {message}"]}
    data = {kind: value for kind, value in output["data"].items() if kind != WIDGET_VIEW}
    if not data or (WIDGET_VIEW in output["data"] and set(data) == {"text/plain"}):
        return None  # a widget with no picture of its first state is nothing without a kernel
    for kind in data:
        if kind.startswith("text/"):
            data[kind] = scrub(data[kind]).splitlines(keepends=True)
    return {**output, "data": data}
