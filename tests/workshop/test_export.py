import re
from urllib.parse import unquote, urlsplit

import pytest
from playwright.sync_api import sync_playwright

from coda_mini.course.lessons import LESSONS
from coda_mini.workshop import course_copy, html_rendering
from coda_mini.workshop.export import export
from tools.browser import find_chromium


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    out = tmp_path_factory.mktemp("site")
    return {path: path.read_text() for path in export(out, solutions=True, notes=True)}


@pytest.fixture
def one_lesson(monkeypatch):
    files = {name: path for name, path in course_copy.originals().items() if LESSONS[2].stem in name}
    monkeypatch.setattr(course_copy, "originals", lambda: files)


def test_every_link_leads_to_a_page_and_every_formula_is_converted(site):
    faults = []
    for path, text in site.items():
        for url in map(urlsplit, re.findall(r'<a href="([^"]*)"', text)):
            target = (path.parent / unquote(url.path)).resolve() if url.path else path
            anchor = f'id="{unquote(url.fragment)}"' if url.fragment else "<main>"
            if not url.scheme and anchor not in site.get(target, ""):
                faults.append((path.name, url.geturl()))
        faults += [(path.name, left) for left in re.findall(r"<m[ion][^>]*>(\\[a-zA-Z]+|&(?:amp;)?<)", text)]
        prose = re.sub(r"(?s)<(pre|code|style)\b.*?</\1>|<[^>]*>", "", text)
        faults += [(path.name, left) for left in re.findall(r"\$.{0,30}", prose)]
    assert faults == []
    assert sum("<math" in text and "data:image/png" in text for text in site.values()) >= 10


def test_solutions_are_left_out_unless_asked_for_even_after_an_export_that_had_them(one_lesson, tmp_path):
    solution = tmp_path / "solutions" / f"{LESSONS[2].stem}.html"
    assert solution in export(tmp_path, solutions=True) and "BEGIN SOLUTION" in solution.read_text()
    (tmp_path / "solutions/mine.html").write_text("mine")
    pages = export(tmp_path)
    assert set(tmp_path.rglob("*.html")) == {*pages, tmp_path / "solutions/mine.html"}
    text = "".join(page.read_text() for page in pages)
    assert "YOUR CODE HERE" in text and "BEGIN SOLUTION" not in text and 'href="../solutions' not in text


def test_someone_elses_page_is_not_replaced(one_lesson, tmp_path):
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(course_copy.WorkspaceError, match="not from an earlier export"):
        export(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("notes", [False, True])
def test_notes_show_only_when_asked_for_and_printed_text_stays_text(notes):
    slideshow = {"notes": {"minutes": 2, "ask": "Is a < b?"}}
    outputs = [{"output_type": "stream", "text": ["\x1b[31m<b>\n"]}]
    cells = [
        {"cell_type": "code", "source": "print('<b>')", "metadata": {"slideshow": slideshow}, "outputs": outputs},
        {"cell_type": "markdown", "source": "Pause here", "metadata": {"slideshow": {"slide_type": "notes"}}},
    ]
    html = html_rendering.notebook({"cells": cells}, notes)
    assert "<pre>&lt;b&gt;\n</pre>" in html
    assert ("Is a &lt; b?" in html, "Pause here" in html) == (notes, notes)


@pytest.mark.slow
@pytest.mark.skipif(not find_chromium(), reason="needs Chromium")
def test_a_browser_draws_the_pages_and_asks_for_nothing_else(site):
    pages = [path for path in site if "coda_mini" not in path.parts]
    asked, errors = set(), []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=find_chromium()).new_page(offline=True)
        page.on("request", lambda request: asked.add(request.url))
        page.on("console", lambda message: errors.append(message.text))  # a request that the page's policy stopped
        for path in pages:
            page.goto(path.as_uri())
            assert page.evaluate("[...document.images].every(image => image.naturalWidth && image.alt)"), path
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), path
    assert errors == []
    assert {url for url in asked if not url.startswith("data:")} == {path.as_uri() for path in pages}


@pytest.mark.parametrize(
    ("latex", "count"),
    [(r"a = b \qquad c = d", 2), (r"\left(a \qquad b\right)", 1), (r"\begin{aligned}a \qquad b\end{aligned}", 1)],
)
def test_formulas_side_by_side_are_parted_only_where_each_is_whole(latex, count):
    assert html_rendering.markdown(f"$$ {latex} $$").count("<math") == count


PHONE_FAULTS = """() => {
    const scrolls = node => node.scrollWidth > node.clientWidth + 1 && getComputedStyle(node).overflowX !== "visible";
    const hasEdge = node => getComputedStyle(node).backgroundAttachment.includes("local");
    const saysSo = node => getComputedStyle(node, "::before").content.includes("Scroll");
    const nodes = [...document.querySelectorAll("main :not(pre *, math *)")];
    return [
        document.documentElement.scrollWidth > innerWidth && "too wide",
        nodes.some(node => scrolls(node) && !hasEdge(node) && !saysSo(node)) && "scrolls with no cue",
        [...document.images].some(image => !(image.clientWidth >= 0.6 * image.getAttribute("width"))) && "tiny figure",
    ].filter(Boolean);
}"""


@pytest.mark.slow
@pytest.mark.skipif(not find_chromium(), reason="needs Chromium")
def test_every_page_can_be_read_on_a_small_phone(site):
    faults = {}
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium())
        page = browser.new_page(viewport={"width": 320, "height": 640})
        for path in site:
            page.goto(path.as_uri())
            faults[path] = page.evaluate(PHONE_FAULTS)
    assert {path: found for path, found in faults.items() if found} == {}
