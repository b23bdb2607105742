"""The notebooks in real JupyterLab."""

from functools import partial

import pytest

from coda_mini.workshop import notebook_io
from tests.notebooks.course import LESSONS, each
from tests.sample_course import cell, notebook

expect = pytest.importorskip("playwright.sync_api").expect

from tools import browser  # noqa: E402

pytestmark = pytest.mark.skipif(browser.find_chromium() is None, reason="needs Chromium")

CONTROLS = ".noUi-handle, select, input[type=checkbox]"


def there_and_back(control):
    """Two actions: one moves the control a step, and the other puts it back."""
    if control.get_attribute("type") == "checkbox":
        return [control.click] * 2
    if control.get_attribute("role") == "slider":
        at_end = float(control.get_attribute("aria-valuenow")) == float(control.get_attribute("aria-valuemax"))
        keys = ["ArrowLeft", "ArrowRight"] if at_end else ["ArrowRight", "ArrowLeft"]
        return [partial(control.press, key) for key in keys]
    first, count = control.evaluate("menu => [menu.selectedIndex, menu.length]")
    return [partial(control.select_option, index=index) for index in ((first + 1) % count, first)]


def move_every_control(page):
    """Move each control from its widget's first state, and see the picture change. Returns how many there were."""
    moved = 0
    for widget in page.locator(".jp-OutputArea-output > .widget-vbox").all():
        picture = widget.locator(".widget-html-content img")
        for number, control in enumerate(widget.locator(CONTROLS).all(), start=1):
            for move in there_and_back(control):
                before = picture.get_attribute("src")
                move()
                try:
                    expect(picture).not_to_have_attribute("src", before, timeout=30_000)
                    expect(picture).to_be_visible()
                except AssertionError:
                    raise AssertionError(f"Control {number} changed no picture in: {widget.inner_text()!r}") from None
            moved += 1
    assert moved == page.locator(".jp-OutputArea").locator(CONTROLS).count()
    return moved


def test_maths_and_each_kind_of_control_work_in_jupyterlab(tmp_path):
    source = """
from coda_mini.course.figures import style, widgets

@style.drawing
def draw(**values):
    "The controls' values."
    figure, axes = style.subplots()
    axes.set_title(str(values))
    return figure

widgets.explore(draw, a=widgets.slider("a", [1, 2], 2), b=widgets.choice("b", "xy"), c=widgets.switch("c"))
"""
    path = tmp_path / "lessons" / "widgets.ipynb"
    made = notebook(cell("$x^2$", kind="markdown"), cell(source), cell("1 / 0"))
    notebook_io.write(path, made | {"metadata": notebook_io.read(LESSONS[0])["metadata"]})
    with browser.open_notebook(path) as page:
        assert browser.run_all(page) == ["ZeroDivisionError: division by zero"]
        expect(page.locator("mjx-container")).to_be_visible()
        assert move_every_control(page) == 3
        assert browser.screenshots(page, tmp_path, "page")[0].read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
@each(LESSONS)
def test_a_lesson_runs_and_each_control_changes_its_picture(path):
    with browser.open_notebook(path) as page:
        assert browser.run_all(page) == []
        assert page.locator("mjx-merror").all_inner_texts() == []
        assert move_every_control(page) > 0 or path.stem == "00_start_here"  # the start page has no widget
