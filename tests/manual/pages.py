"""The manual's pages, read as a code host reads them: fenced blocks, inline code, and the commands in both."""

import functools
import itertools
import re
import shlex
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))}


@functools.cache
def _tokens(page):
    return MarkdownIt().enable("table").parse(PAGES[page].read_text(encoding="utf-8"))


def _section(page, heading):
    """The tokens from that heading to the next one of its level or above."""
    tokens = _tokens(page)
    headings = [index for index, token in enumerate(tokens) if token.type == "heading_open"]
    [start] = [index for index in headings if tokens[index + 1].content == heading]
    ends = (index for index in headings if index > start and tokens[index].tag <= tokens[start].tag)
    return tokens[start : next(ends, None)]


def blocks(page, language=None, under=None):
    tokens = _section(page, under) if under else _tokens(page)
    code = (token for token in tokens if token.type in ("fence", "code_block"))
    return [token.content for token in code if language in (None, token.info)]


def block(page, start):
    [found] = [code for code in blocks(page) if code.startswith(start)]
    return found


def spans(page):
    return [child.content for token in _tokens(page) for child in token.children or () if child.type == "code_inline"]


def commands(script):
    """The words of each command, from its program's name on, without what it is redirected to."""
    for line in script.replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=";&>")
        lexer.whitespace_split = True
        for is_gap, group in itertools.groupby(lexer, lambda word: word in (";", "&&")):
            words = list(itertools.takewhile(lambda word: word != ">", group))
            if words[:1] == ["ncu"]:
                words = words[words.index("python") :]
            while words and re.fullmatch(r"do|sudo|-iu|\$name|[A-Z_]+=.*", words[0]):
                del words[0]
            if words and not is_gap:
                yield [words[0].rpartition("bin/")[2], *words[1:]]


def inline_commands(page):
    """Most inline code is no command, and comes out as the words of a program that nobody asks about."""
    return [words for span in spans(page) if not span.count("'") % 2 for words in commands(span)]


def fenced_commands(page):
    return [words for script in blocks(page, "sh") for words in commands(script)]


def every_command(*start):
    """Each distinct command in the manual that starts with these words."""
    found = (words for page in PAGES for words in (*fenced_commands(page), *inline_commands(page)))
    return sorted({tuple(words) for words in found if tuple(words[: len(start)]) == start})
