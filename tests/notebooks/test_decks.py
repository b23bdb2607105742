"""Every deck as `coda-mini present` shows it, on one server and in one browser."""

import pytest

from coda_mini.course.lessons import LESSONS
from coda_mini.workshop import notebook_io, present
from tests.notebooks.course import ROOT

expect = pytest.importorskip("playwright.sync_api").expect

from tools import browser, decks  # noqa: E402

pytestmark = [pytest.mark.slow, pytest.mark.skipif(browser.find_chromium() is None, reason="needs Chromium")]

ON_SHOW = ".jp-deck-mod-visible"
LINES_WITH_A_BACKGROUND = """lines => lines
    .filter(line => getComputedStyle(line).backgroundColor !== "rgba(0, 0, 0, 0)")
    .map(line => line.textContent)"""


def slideshows(name):
    return [cell["metadata"].get("slideshow", {}) for cell in notebook_io.read(ROOT / present.find(name))["cells"]]


def slide_numbers(name):
    count = sum(show.get("slide_type") in ("slide", "subslide") for show in slideshows(name))
    return list(range(1, count + 1))


@pytest.fixture(scope="module")
def projector():
    with decks.projector() as shown:
        yield shown


@pytest.mark.parametrize("name", [*(lesson.number for lesson in LESSONS), present.TALK])
def test_every_slide_fits_with_no_error_and_no_outside_request(projector, name):
    projector.open(name, run=False)
    assert list(projector.slides()) == slide_numbers(name)
    assert projector.faults == []


def test_the_talk_runs_by_itself_and_its_widget_is_live(projector):
    projector.open(present.TALK, run=True)
    page, moved = projector.page, 0
    for _ in projector.slides():
        for slider in page.locator(f"{ON_SHOW} .noUi-handle").all():
            picture = page.locator(f"{ON_SHOW} .widget-html-content img")
            before = picture.get_attribute("src")
            slider.press("ArrowLeft")  # moves the slider, and does not turn the page
            expect(picture).not_to_have_attribute("src", before, timeout=30_000)
            moved += 1
    assert moved == 1
    assert projector.faults == []


def test_notes_follow_the_slides_in_a_window_of_their_own(projector):
    projector.open(present.TALK, run=False)
    page = projector.page
    first, second, *_ = (show["notes"] for show in slideshows(present.TALK) if "notes" in show)
    with page.expect_popup() as opened:
        page.keyboard.press("n")
    speaker = opened.value
    expect(speaker.locator("body")).to_contain_text(first["ask"])
    speaker.keyboard.press("Space")
    expect(speaker.locator("body")).to_contain_text(second["misconception"])
    expect(page.locator(decks.FOOTER)).to_have_attribute("data-slide", "2")
    assert second["misconception"] not in page.locator("body").text_content()
    speaker.close()
    page.keyboard.press("ArrowLeft")
    expect(page.locator(decks.FOOTER)).to_have_attribute("data-slide", "1")


def test_titles_stay_in_one_place_and_new_lines_are_marked(projector):
    projector.open("07", run=False)
    page, tops, marked = projector.page, set(), set()
    for number in projector.slides():
        headings = page.locator(f"{ON_SHOW} :is(h2, h3)")
        tops |= {round(heading.bounding_box()["y"]) for heading in headings.all()}
        assert number == 1 or headings.count() or page.locator(".jp-Deck [data-title]").count()
        marked |= set(page.locator(f"{ON_SHOW} .cm-line:visible").evaluate_all(LINES_WITH_A_BACKGROUND))
    assert len(tops) == 1
    assert marked and all("# new" in line for line in marked)


def test_a_slide_that_is_too_full_and_a_console_error_are_noticed(projector):
    projector.open("00", run=False)
    projector.page.locator(f"{ON_SHOW} h1").evaluate("node => { node.style.height = '900px'; console.error('oh') }")
    next(projector.slides())
    assert {"slide 1: overflows", "console: oh"} <= set(projector.faults)
