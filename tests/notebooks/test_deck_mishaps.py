"""A deck survives its presenter: typos, stray keys and dead kernels, in real JupyterLab on a tiny notebook."""

import re
import time

import pytest

from coda_mini.course.lessons import LESSONS
from coda_mini.workshop import course_copy, notebook_io, present

expect = pytest.importorskip("playwright.sync_api").expect

from tools import browser, decks  # noqa: E402

pytestmark = [pytest.mark.slow, pytest.mark.skipif(browser.find_chromium() is None, reason="needs Chromium")]

PATIENCE = 60  # seconds
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
WIDGET = f"""slider = ipywidgets.IntSlider()
display(slider._repr_mimebundle_() | {{"image/png": "{PIXEL}"}}, raw=True)"""
# A cell's type, its `slideshow` metadata and its source. The code is on slides 2, 3 and 4.
CELLS = [
    ("markdown", {"slide_type": "slide", "notes": {"ask": "Why?"}}, "# Opening"),
    ("code", {"slide_type": "skip"}, "import itertools, os, time, ipywidgets\nruns = itertools.count(1)"),
    ("markdown", {"slide_type": "slide", "notes": "Go slowly."}, "## Counting"),
    ("code", {"slide_type": "fragment"}, "print('run', next(runs))"),
    ("markdown", {"slide_type": "skip"}, "Prose.\n\n" * 40),
    ("markdown", {"slide_type": "slide", "notes": {"minutes": 2}}, "## Later"),
    ("code", {}, "print('fresh')"),
    ("markdown", {"slide_type": "slide"}, "## A widget"),
    ("code", {"lines": 1}, WIDGET),
    ("markdown", {"slide_type": "skip"}, "Prose.\n\n" * 40),
]


class Deck:
    """The tiny notebook, written under `name` and presented."""

    def __init__(self, projector, name, *, run):
        self.projector, self.page, self.name = projector, projector.page, name
        self.path = projector.course / name
        stored = {"execution_count": 1, "outputs": [{"output_type": "stream", "name": "stdout", "text": "stored"}]}
        cells = [
            {"id": f"cell-{index}", "cell_type": kind, "metadata": {"slideshow": slideshow}, "source": source}
            | (stored if kind == "code" else {})
            for index, (kind, slideshow, source) in enumerate(CELLS)
        ]
        metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
        notebook_io.write(self.path, {"cells": cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": 5})
        self.original = self.path.read_bytes()
        projector.open_file(name, run=run)
        self.footer, self.fault, self.notice = map(self.page.locator, (decks.FOOTER, decks.FAULT, decks.NOTICE))

    def on_show(self, selector):
        return self.page.locator(f".jp-deck-mod-visible {selector}")

    @property
    def output(self):
        return self.on_show(".jp-OutputArea-output")

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def go_to_counting(self):
        self.press("PageUp", "Home", "Space", "Space")

    def retype(self, source):
        self.on_show(".cm-content:visible").click()
        self.press("Control+a")
        self.page.keyboard.insert_text(source)

    def expect_state(self, state):
        expect(self.footer).to_have_attribute("data-state", state)

    def leave(self):
        self.page.get_by_title("Exit Deck").click()
        expect(self.footer).to_be_hidden()

    def wait_until_saved(self, source, path=None):
        deadline = time.monotonic() + PATIENCE
        while source not in sources(path or self.path):
            assert time.monotonic() < deadline, f"{source!r} was not saved"
            self.page.wait_for_timeout(200)


def sources(path):
    return [cell["source"] for cell in notebook_io.read(path)["cells"]]


@pytest.fixture(scope="module")
def projector():
    expect.set_options(timeout=PATIENCE * 1000)
    with decks.projector() as shown:
        yield shown
    expect.set_options(timeout=None)


def test_an_edit_outlasts_leaving_presenting_another_and_presenting_again(projector):
    first = Deck(projector, "lessons/first.ipynb", run=False)
    first.leave()
    projector.page.wait_for_timeout(1500)  # for JupyterLab to store its layout, which holds this notebook

    # It has a lesson's name, so that bringing the course up to date would replace it if it took it for unedited.
    second = Deck(projector, present.find(LESSONS[1].number), run=False)
    second.go_to_counting()
    second.retype("print('typed on stage')")
    second.leave()
    page = second.page
    expect(page.locator(".jp-Cell:visible", has_text="typed on stage")).to_be_in_viewport()
    expect(page.locator("h2:visible", has_text="Counting")).to_be_in_viewport()
    second.wait_until_saved("print('typed on stage')")

    page.locator(".cm-content:visible", has_text="typed on stage").click()
    second.press("End")
    page.keyboard.type(" # and after")
    second.wait_until_saved("print('typed on stage') # and after")
    expect(page.locator(".jp-Cell:visible", has_text="and after")).to_be_in_viewport()

    course_copy.update(projector.course)
    projector.open_file(second.name, run=False)
    second.go_to_counting()
    expect(second.on_show(".cm-content:visible")).to_have_text("print('typed on stage') # and after")
    assert first.path.read_bytes() == first.original


def test_an_edit_waits_for_the_server_and_never_overwrites_another(projector):
    deck = Deck(projector, "lessons/contested.ipynb", run=False)
    deck.go_to_counting()
    deck.page.route("**/api/contents/**", lambda request: request.abort())
    deck.retype("ours = 1")
    expect(deck.fault).to_contain_text("Your edit is not saved yet: the server does not answer")
    deck.page.unroute("**/api/contents/**")
    deck.wait_until_saved("ours = 1")
    expect(deck.footer).to_contain_text("edit saved")

    theirs = deck.path.read_text().replace("ours = 1", "theirs = 2")
    deck.path.write_text(theirs)
    deck.retype("ours = 3")
    expect(deck.fault).to_contain_text("your edit is saved in lessons/contested.edited_")
    (copy,) = deck.path.parent.glob("contested.edited_*.ipynb")
    deck.wait_until_saved("ours = 3", copy)
    assert deck.path.read_text() == theirs


def test_stray_keys_and_clicks_change_nothing(projector):
    deck = Deck(projector, "lessons/stray.ipynb", run=True)
    page = deck.page
    keys = "d d x v a b m y z c o 1 0 0 i i X Shift+M Shift+Z Shift+L Backspace Delete Enter Tab Escape CapsLock ."
    shortcuts = "Control+a Control+b Control+f Control+Shift+d Control+Shift+l Control+Shift+ArrowUp Alt+w"
    structural = "Control+Shift+Minus Control+Shift+m Control+Shift+q Control+Shift+d Control+b Alt+w"

    def expect_unchanged(title):
        expect(deck.on_show(":is(h1, h2)")).to_contain_text(title)
        expect(deck.on_show(":is(h1, h2)")).to_be_visible()
        expect(page.locator(".jp-Cell")).to_have_count(len(CELLS))
        expect(page.locator(".jp-Dialog")).to_have_count(0)
        deck.expect_state("live")

    deck.press(*keys.split(), *shortcuts.split(), "Shift+Enter", "Alt+Enter")
    expect(deck.notice).to_have_text("This slide has no code to run.")
    deck.on_show("h1").dblclick()
    deck.on_show("h1").click(button="right")
    expect(page.locator(".lm-Menu:visible")).to_have_count(0)
    expect_unchanged("Opening")

    deck.go_to_counting()
    deck.press(*keys.split(), *shortcuts.split(), "x")
    expect(deck.notice).to_contain_text("X does nothing here")
    deck.on_show(".cm-content:visible").click()
    deck.press(*structural.split(), "Home", "ArrowUp", "ArrowUp", "End", "ArrowDown", "ArrowDown", "Escape", "d", "d")
    expect_unchanged("Counting")
    expect(deck.output).to_have_text("run 1")

    deck.press("End")
    deck.on_show(".noUi-handle").click()
    deck.press(*keys.replace("Tab Escape", "").split())
    expect_unchanged("A widget")

    page.reload()  # a clicker's F5
    expect(deck.footer).to_have_attribute("data-slide", "4")
    deck.expect_state("live")
    assert deck.path.read_bytes() == deck.original  # running alone saves nothing


def test_a_typo_or_an_endless_loop_stops_the_run_and_later_slides_keep_their_outputs(projector):
    deck = Deck(projector, "lessons/typo.ipynb", run=False)
    deck.go_to_counting()
    deck.retype("pritn('run')")
    deck.press("Escape", "R")
    deck.expect_state("stopped at slide 2")
    expect(deck.output).to_contain_text("NameError")
    deck.press("Space")
    expect(deck.output).to_have_text("stored")
    expect(deck.fault).to_contain_text("NameError: name 'pritn' is not defined")
    deck.press("Escape")
    expect(deck.fault).to_be_hidden()

    deck.go_to_counting()
    deck.retype("print('looping')\nwhile True: time.sleep(0.1)")
    deck.press("Escape", "r")
    expect(deck.output).to_have_text("looping")
    deck.press("Space", "i", "i")
    expect(deck.fault).to_contain_text("KeyboardInterrupt")
    expect(deck.output).to_have_text("stored")

    deck.go_to_counting()
    deck.retype("print('mended')")
    deck.press("Escape", "r", "Space")
    deck.expect_state("live")
    expect(deck.output).to_have_text("fresh")
    expect(deck.fault).to_be_hidden()


def test_a_dead_kernel_is_announced_and_the_slides_still_show(projector):
    deck = Deck(projector, "lessons/dead.ipynb", run=True)
    deck.go_to_counting()
    deck.retype("os._exit(1)")
    deck.press("Control+Enter")
    deck.expect_state("kernel died")
    expect(deck.fault).to_contain_text("Press R")
    expect(deck.output).to_have_text("run 1")
    deck.press("PageDown")
    expect(deck.output).to_have_text("fresh")
    deck.press("PageDown")
    expect(deck.on_show("img")).to_be_attached()
    expect(deck.page.locator(".jp-Dialog")).to_have_count(0)

    deck.go_to_counting()
    deck.retype("print('again', next(runs))")
    deck.press("Escape", "r")
    deck.expect_state("live")
    expect(deck.output).to_have_text("again 1")
    deck.press("End")
    expect(deck.on_show(".noUi-handle")).to_be_visible()


def test_the_notes_window_shows_any_notes_and_runs_the_cell(projector):
    deck = Deck(projector, "lessons/notes.ipynb", run=False)
    with deck.page.expect_popup() as opened:
        deck.press("Shift+N")
    speaker = opened.value
    notes = speaker.locator("body")
    expect(notes).to_contain_text("Why?")
    expect(notes).not_to_contain_text(re.compile("NaN|Minutes"))
    for key in ("Space", "Space", "Control+Enter"):
        speaker.keyboard.press(key)
    expect(deck.output).to_have_text("run 1")  # so the hidden cell that it needs has run first
    expect(notes).to_contain_text("Go slowly.")

    deck.on_show("h2").click()
    deck.press("Control+Enter")
    expect(deck.output).to_have_text("run 2")
    expect(deck.output).to_be_visible()
    speaker.keyboard.press("Space")
    expect(notes).to_contain_text("Minutes 0 to 2")
    speaker.close()
