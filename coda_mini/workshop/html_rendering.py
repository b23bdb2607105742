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
_LONG_TEXT = 30  # characters, of a formula or a table's cell, that may not fit across a phone
_PHONE_PIXELS = 480  # page.html's 30rem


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
    if options["display_mode"]:
        mathml = "".join(convert(formula, display="block") for formula in _side_by_side(latex))
    elif len(latex) > _LONG_TEXT:
        mathml = f'<span class="long-math">{convert(latex)}</span>'
    else:
        mathml = convert(latex)
    return mathml.replace("\\_", "_")  # the converter keeps the backslash inside \text


def _side_by_side(latex: str) -> list[str]:
    """The formulas that `\\qquad` separates. A browser never breaks a formula, but can put these one under another."""
    formulas = [formula for formula in latex.split(r"\qquad") if formula.strip()]
    pairs = (("{", "}"), (r"\left", r"\right"), (r"\begin", r"\end"))
    each_is_whole = all(formula.count(start) == formula.count(end) for formula in formulas for start, end in pairs)
    return formulas if each_is_whole else [latex]


_MARKDOWN = (
    MarkdownIt("commonmark", {"highlight": lambda source, language, _: code(source, language)})
    .enable("table")
    .use(dollarmath_plugin, renderer=_maths, double_inline=True, allow_labels=False)
)


def markdown(text: str) -> str:
    html = re.sub(r"<h(\d)>(.*?)</h\1>", _anchored, _MARKDOWN.render(text))
    return re.sub(r"<td(\b[^>]*>(.*?)</td>)", _marked_if_prose, html)


def _marked_if_prose(cell: re.Match[str]) -> str:
    """A table that is too wide squeezes every column to its longest word, unless the style sheet can pick these out."""
    is_prose = len(re.sub("<.*?>", "", cell[2])) > _LONG_TEXT
    return f'<td class="prose"{cell[1]}' if is_prose else cell[0]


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
        image = f'<img src="data:image/png;base64,{escape(data["image/png"].strip())}" alt="{escape(plain)}"{size}>'
        is_wide = width and int(width) > _PHONE_PIXELS
        return f'<div class="wide" style="--width: {int(width)}">{image}</div>' if is_wide else image
    if "text/html" in data:
        return data["text/html"]
    if text := data.get("text/markdown") or data.get("text/latex"):
        return markdown(text)
    return f"<pre>{escape(_COLOURS.sub('', plain))}</pre>"
