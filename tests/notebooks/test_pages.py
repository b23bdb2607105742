"""What a reader sees without running anything."""

import json
import re
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from coda_mini.course.figures.widget_snapshot import WIDGET_VIEW
from coda_mini.workshop import course_copy, notebook_io
from tests.notebooks.course import LESSONS, ROOT, SOLUTIONS, TALK, each, name

PAGES = [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/**/*.md"))]


def prose(path):
    if path.suffix != ".ipynb":
        return path.read_text()
    return "\n\n".join(cell["source"] for cell in notebook_io.read(path)["cells"] if cell["cell_type"] == "markdown")


def render(path):
    return MarkdownIt().enable("table").render(re.sub(r"(?s)\$\$.*?\$\$|\$[^$\n`]+\$", "", prose(path)))


def anchors(path):
    """A heading's anchor as a code host writes it, and as JupyterLab does."""
    headings = [re.sub("<.*?>", "", text) for text in re.findall(r"<h\d>(.*?)</h\d>", render(path))]
    headings += [re.sub(r"[^\w -]", "", heading.lower()) for heading in headings]
    return {heading.replace(" ", "-") for heading in headings}


@each([*LESSONS, TALK, *SOLUTIONS, *PAGES])
def test_links_resolve(path):
    broken, copied = [], course_copy.originals()
    for link in re.findall(r'<(?:a|img)\b[^>]*?(?:href|src)="([^"]*)"', render(path)):
        url = urlsplit(link)
        if url.scheme:
            continue
        target = (path.parent / unquote(url.path)).resolve() if url.path else path
        if not target.exists():
            broken.append(f"{link}: no such file")
        elif name(path) in copied and name(target) not in copied:
            broken.append(f"{link}: not in a learner's copy of the course")
        elif url.fragment and target.suffix in (".md", ".ipynb") and unquote(url.fragment) not in anchors(target):
            broken.append(f"{link}: no such heading")
    assert broken == []


@each([*LESSONS, TALK, *SOLUTIONS])
def test_a_built_notebook_is_small_and_names_no_machine(path):
    notebook = notebook_io.read(path)
    # The builder keeps no Python version, and JupyterLab adds one: so this is a copy that a learner ran and saved.
    if "version" in notebook["metadata"].get("language_info", {}):
        pytest.skip("saved from Jupyter")
    text = json.dumps(notebook)
    assert len(text) < 600_000
    assert WIDGET_VIEW not in text
    assert not re.search(r"/(home|root|Users|tmp)/\w+/|site-packages|ipykernel_\d", text)


# Later lessons still have wider code, and slides that begin with a code cell.
UP_TO_LESSON_10 = [path for path in LESSONS if path.name < "11"]


@each(UP_TO_LESSON_10)
def test_code_fits_a_1280_pixel_window(path):
    code = (cell["source"] for cell in notebook_io.read(path)["cells"] if cell["cell_type"] == "code")
    assert [line for source in code for line in source.splitlines() if len(line) > 88] == []


@each(UP_TO_LESSON_10)
def test_every_slide_starts_with_a_title(path):
    for cell in notebook_io.read(path)["cells"]:
        if cell["metadata"].get("slideshow", {}).get("slide_type") in ("slide", "subslide"):
            assert cell["cell_type"] == "markdown" and cell["source"].startswith("#"), cell["source"]
