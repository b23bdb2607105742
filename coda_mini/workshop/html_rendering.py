"""Markdown, maths, code and notebooks as HTML that needs no script and no network."""

import re
from collections.abc import Iterator
from html import escape, unescape
from typing import Any

import pygments
from latex2mathml.converter import convert
from markdown_it import MarkdownIt
from mdit_py_plugins.dollarmath import dollarmath_plugin
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

from coda_mini.workshop.notebook_io import Cell, Notebook
from coda_mini.workshop.present import Notes, slideshow_of

_COLOURS = re.compile(r"\x1b\[[\d;]*m")


def code_styles() -> str:
    light, dark = (HtmlFormatter(style=name).get_token_style_defs("pre") for name in ("friendly", "github-dark"))
    return "\n".join(
        ["@media not (prefers-color-scheme: dark) {", *light, "}", "@media (prefers-color-scheme: dark) {", *dark, "}"]
    )


def code(source: str, language: str = "python") -> str:
    try:
        coloured = pygments.highlight(source, get_lexer_by_name(language), HtmlFormatter(nowrap=True))
    except ClassNotFound:
        coloured = escape(source)
    return f'<pre class="code">{coloured}</pre>\n'


def _maths(latex: str, options: dict[str, Any]) -> str:
    """MathML, which browsers draw themselves."""
    latex = latex.replace("{aligned}", "{align*}")  # the converter knows only this name for it
    latex = re.sub(r"(\\[bB]ig[)\]])\^", r"{\1}^", latex)  # or Chromium shrinks the bracket
    latex = re.sub(r"(\\(?:sin|cos|tanh|log))(?=[ \\])", r"\\,\1\\,", latex)  # TeX adds these spaces itself
    return convert(latex, display="block" if options["display_mode"] else "inline")


_MARKDOWN = (
    MarkdownIt("commonmark", {"highlight": lambda source, language, _: code(source, language)})
    .enable("table")
    .use(dollarmath_plugin, renderer=_maths, double_inline=True, allow_labels=False)
)


def markdown(text: str) -> str:
    return re.sub(r"<h(\d)>(.*?)</h\1>", _anchored, _MARKDOWN.render(text))


def _anchored(heading: re.Match[str]) -> str:
    """Notebooks link to a heading as JupyterLab names it, and the manual as a code host does."""
    words = unescape(re.sub("<.*?>", "", heading[2]))
    names = dict.fromkeys(name.replace(" ", "-") for name in (words, re.sub(r"[^\w -]", "", words.lower())))
    return "".join(f'<a id="{escape(name)}"></a>' for name in names) + heading[0]


def notebook(book: Notebook, notes: bool) -> str:
    """Every cell, with its stored outputs. Speaker notes are left out unless `notes`."""
    return "\n".join(part for cell in book["cells"] for part in _cell(cell, notes))


def _cell(cell: Cell, notes: bool) -> Iterator[str]:
    if slideshow_of(cell).get("slide_type") == "notes" and not notes:
        return
    if cell["cell_type"] == "markdown":
        yield markdown(cell["source"])
    elif cell["cell_type"] == "code":
        yield code(cell["source"])
        yield from (f'<div class="output">{_output(output)}</div>' for output in cell.get("outputs", []))
    if notes and (note := Notes.of(cell)):
        said = "".join(f"<p><b>{escape(label)}:</b> {escape(text)}</p>" for label, text in note.parts.items())
        length = f", {note.minutes:g} min" if note.minutes else ""
        yield f"<aside><p><b>Speaker notes</b>{length}</p>{said}</aside>"


def _output(output: dict[str, Any]) -> str:
    data = {kind: "".join(value) for kind, value in output.get("data", {}).items()}
    plain = data.get("text/plain") or "".join(output.get("text", "")) or "\n".join(output.get("traceback", []))
    if "image/png" in data:
        width = output.get("metadata", {}).get("image/png", {}).get("width")
        size = f' width="{int(width)}"' if width else ""
        return f'<img src="data:image/png;base64,{escape(data["image/png"].strip())}" alt="{escape(plain)}"{size}>'
    if "text/html" in data:
        return data["text/html"]
    if text := data.get("text/markdown") or data.get("text/latex"):
        return markdown(text)
    return f"<pre>{escape(_COLOURS.sub('', plain))}</pre>"
