"""Page through decks as `coda-mini present` shows them: python -m tools.decks --help"""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import typer
from playwright.sync_api import Page, sync_playwright

from coda_mini.workshop import course_copy, present
from tools import browser

FOOTER, FAULT, NOTICE = ".coda-footer", ".coda-fault", ".coda-notice"
# At 1280 x 720, code is then 15 pixels high, prose 22, and the text in a figure 14.
SMALLEST_FIT = 0.9

_SETTLE = """async () => {
    const frame = () => new Promise(requestAnimationFrame);
    const viewport = document.querySelector(".jp-Deck .jp-WindowedPanel-viewport");
    for (let still = 0, last; still < 3; ) {
        await frame();
        const now = viewport.offsetHeight + document.body.style.cssText;
        [still, last] = [now === last ? still + 1 : 0, now];
    }
}"""
_MEASURE = """() => {
    const cells = [...document.querySelectorAll(".jp-deck-mod-onscreen")];
    const parts = cells.flatMap(cell => [cell, ...cell.querySelectorAll("img, table, .cm-line, pre, mjx-math")]);
    const outside = ({left, top, right, bottom}) => left < 0 || top < 0 || right > innerWidth || bottom > innerHeight;
    const scrolls = node => node.scrollWidth > node.clientWidth + 1 || node.scrollHeight > node.clientHeight + 4;
    const boxes = document.querySelectorAll(
        ".jp-Deck .jp-WindowedPanel-outer, .jp-deck-mod-onscreen :is(.cm-scroller, .jp-OutputArea-output)");
    return {
        fit: Number(document.body.style.getPropertyValue("--fit")),
        overflows: parts.some(part => outside(part.getBoundingClientRect())) || [...boxes].some(scrolls),
        blank: !cells.some(cell => cell.matches(".jp-deck-mod-visible") && cell.offsetHeight > 20),
        bad_maths: cells.some(cell => cell.querySelector("mjx-merror")),
    };
}"""

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@dataclass
class Projector:
    """A 1280 x 720 browser on one server. `faults` collects all that went wrong since a deck was opened."""

    page: Page
    url: str
    course: Path
    faults: list[str] = field(default_factory=list)

    def open(self, name: str, *, run: bool) -> None:
        self.open_file(present.find(name), run=run)

    def open_file(self, path: str, *, run: bool) -> None:
        """Present the notebook at `path` within the course, and wait until it has run, if it is to."""
        self.page.goto("about:blank")
        self.faults.clear()
        self.page.goto(f"{self.url}{present.view(run)}/tree/{path}")
        state = "/^(live|stopped|kernel)/" if run else "/^stored/"
        self.page.wait_for_function(f"{state}.test(document.querySelector('{FOOTER}')?.dataset.state)")
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")
        if fault := self.page.text_content(FAULT):
            self.faults.append(fault)

    def slides(self) -> Iterator[int]:
        """Turn the pages to the end, checking every step. Yields each slide's number once all of it is on show."""
        footer = self.page.locator(FOOTER)
        for left in range(int(footer.get_attribute("data-steps-left") or 0), -1, -1):
            self.page.wait_for_function(f"document.querySelector('{FOOTER}').dataset.stepsLeft == {left}")
            self.page.evaluate(_SETTLE)
            number = int(footer.get_attribute("data-slide") or 0)
            found = self.page.evaluate(_MEASURE)
            fit = found.pop("fit")
            found[f"shrunk to {fit:.0%}"] = fit < SMALLEST_FIT
            faults = (f"slide {number}: {fault}" for fault, present in found.items() if present)
            self.faults += [fault for fault in faults if fault not in self.faults]
            if not self.page.locator(".jp-deck-mod-onscreen:not(.jp-deck-mod-visible)").count():
                yield number
            self.page.keyboard.press("PageDown")


@contextmanager
def projector() -> Iterator[Projector]:
    """Run `coda-mini present` on a fresh copy of the course. A request to any other server is a fault."""
    with tempfile.TemporaryDirectory() as scratch:
        root, home = Path(scratch, "course"), Path(scratch, "home")
        course_copy.update(root)
        command = ["env", f"XDG_CACHE_HOME={home}", sys.executable, "-m", "coda_mini", "present", "00", "--no-browser"]
        with browser.serve(command, root, home) as server, sync_playwright() as playwright:
            page = browser.launch_chromium(playwright).new_page(viewport={"width": 1280, "height": 720})
            page.set_default_timeout(browser.START_SECONDS * 1000)
            shown = Projector(page, server["url"], root)
            page.on("pageerror", lambda error: shown.faults.append(f"exception: {error}"))
            page.on("console", lambda said: shown.faults.extend([f"console: {said.text}"] * (said.type == "error")))
            page.on(
                "request",
                lambda sent: shown.faults.extend(
                    [f"outside request: {sent.url}"] * (not sent.url.startswith((shown.url, "data:", "blob:")))
                ),
            )
            page.request.get(f"{shown.url}api/me?token={server['token']}")
            yield shown


@app.command()
def main(
    lessons: Annotated[list[str], typer.Argument(help="Lesson numbers, or talk.")],
    out: Annotated[Path, typer.Option(help="The folder for the pictures.")] = Path("build/slides"),
    run: Annotated[bool, typer.Option(help="Run all cells first, or show the stored outputs.")] = False,
) -> None:
    """Save a picture of every slide, and name those that do not fit."""
    clean = True
    with projector() as shown:
        for lesson in lessons:
            shown.open(lesson, run=run)
            for number in shown.slides():
                shown.page.screenshot(path=out / f"{lesson}-{number:02}.png", animations="disabled")
            print(f"{lesson}: {'; '.join(shown.faults) or 'fits'}", flush=True)
            clean &= not shown.faults
    sys.exit(int(not clean))


if __name__ == "__main__":
    app()
