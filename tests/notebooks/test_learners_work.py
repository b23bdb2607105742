"""Nothing typed is lost: a learner's steps in real JupyterLab. The tests share one server and one window."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from typer.testing import CliRunner

from coda_mini.cli import app
from coda_mini.course.figures.widget_snapshot import NO_PICTURE, STILL_PICTURE
from coda_mini.workshop import course_copy, lab, notebook_io, stubs
from tests.sample_course import cell, edit

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

from tools import browser  # noqa: E402
from tools.browser import NOTEBOOK  # noqa: E402

pytestmark = [pytest.mark.slow, pytest.mark.skipif(browser.find_chromium() is None, reason="needs Chromium")]

NAME = "02_scale_commutation.ipynb"
FRESH = stubs.generate(course_copy.SOURCE / "solutions" / NAME)
_, FIRST, SECOND, THIRD = stubs.exercises_in(FRESH)[:4]
PATIENCE = {"timeout": 120_000}


def answer_to(exercise):
    return f"{exercise.name} = 'typed for {exercise.id}'"


@dataclass
class Learner:
    page: playwright.Page
    server: dict
    course: Path

    @property
    def file(self):
        return self.course / "exercises" / NAME

    def open(self):
        path = f"{self.course.name}/exercises/{NAME}"
        self.page.evaluate("path => void jupyterapp.commands.execute('docmanager:open', { path })", path)
        browser.wait_for_kernel(self.page)

    def shown(self):
        return self.page.evaluate(f"{NOTEBOOK}.content.widgets.map(cell => cell.model.sharedModel.getSource())")

    def saved(self):
        return [each["source"] for each in notebook_io.read(self.file)["cells"]]

    def click_in(self, source):
        self.page.locator(".jp-Cell").nth(self.shown().index(source)).locator(".cm-content").click()

    def type_over(self, source, text):
        self.click_in(source)
        self.page.keyboard.press("Control+a")
        self.page.keyboard.insert_text(text)

    def run_in_new_cell(self, below, code):
        self.click_in(below)
        self.do("notebook:insert-cell-below")
        self.do("notebook:enter-edit-mode")
        self.page.keyboard.insert_text(code)
        self.do("notebook:run-cell")

    def do(self, command, answering=None):
        """Choose a command as from a menu, press the button named `answering` in its dialog, and wait for the end."""
        start = "id => { window.ended = false; jupyterapp.commands.execute(id).finally(() => window.ended = true) }"
        self.page.evaluate(start, command)
        if answering:
            self.page.locator(".jp-Dialog-button", has_text=answering).click()
        self.page.wait_for_function("window.ended")

    def save_and_close(self):
        self.do("docmanager:save")
        self.do("application:close")
        self.wait_until_disconnected()

    def wait_until_disconnected(self):
        self.page.evaluate(
            """async folder => {
                const { sessions } = jupyterapp.serviceManager;
                do await sessions.refreshRunning();
                while ([...sessions.running()].some(one => one.path.startsWith(folder) && one.kernel.connections));
            }""",
            self.course.name,
        )

    def command(self, *arguments):
        return CliRunner().invoke(app, [str(argument) for argument in arguments])

    def reset(self, exercise):
        return self.command("reset", exercise.id, "--course", self.course)


@pytest.fixture(scope="module")
def jupyterlab(tmp_path_factory):
    root, home = tmp_path_factory.mktemp("root"), tmp_path_factory.mktemp("home")
    with browser.serve(browser.lab_command(root), root, home) as server, playwright.sync_playwright() as driver:
        page = browser.launch_chromium(driver).new_page()
        page.set_default_timeout(PATIENCE["timeout"])
        page.goto(f"{server['url']}lab?token={server['token']}")
        page.locator(".jp-Launcher").wait_for()
        yield server, page, home


@pytest.fixture
def learner(jupyterlab, tmp_path, monkeypatch):
    """A learner with a new copy of a course that has one notebook of exercises, and that a test may upgrade."""
    server, page, home = jupyterlab
    (tmp_path / "solutions").mkdir()
    shutil.copy(course_copy.SOURCE / "solutions" / NAME, tmp_path / "solutions")
    notebook_io.write(tmp_path / "exercises" / NAME, FRESH)
    monkeypatch.setattr(course_copy, "SOURCE", tmp_path)
    monkeypatch.setattr(lab, "launch", lambda *_, **__: None)  # the server is running already
    monkeypatch.setenv("JUPYTER_RUNTIME_DIR", str(home / "runtime"))
    learner = Learner(page, server, Path(server["root_dir"], tmp_path.name))
    course_copy.update(learner.course)
    yield learner
    page.evaluate("[...jupyterapp.shell.widgets('main')].forEach(tab => tab.context && tab.dispose())")
    page.evaluate("jupyterapp.serviceManager.sessions.shutdownAll()")
    page.evaluate("jupyterapp.commands.execute('apputils:dismiss-notification')")


def release_a_new_version():
    solutions = course_copy.SOURCE / "solutions" / NAME
    title = notebook_io.read(solutions)["cells"][0]["source"]
    edit(solutions, title, f"{title} Now clearer.")
    assert stubs.regenerate(solutions, course_copy.SOURCE / "exercises" / NAME)


def test_reset_leaves_an_open_notebook_alone_and_works_once_it_is_closed(learner):
    edit(learner.file, FIRST.answer["source"], answer_to(FIRST))
    before = learner.file.read_bytes()
    learner.open()
    learner.type_over(SECOND.answer["source"], answer_to(SECOND))

    refused = learner.reset(FIRST)
    assert refused.exit_code == 1 and f'coda.stub("{FIRST.id}")' in refused.output
    assert learner.file.read_bytes() == before

    learner.save_and_close()
    assert learner.reset(FIRST).exit_code == 0
    assert answer_to(SECOND) in learner.saved() and FIRST.answer["source"] in learner.saved()


def test_a_fresh_stub_arrives_in_the_notebook_beside_unsaved_answers(learner):
    learner.open()
    for exercise in (FIRST, SECOND):
        learner.type_over(exercise.answer["source"], answer_to(exercise))
    expected = learner.shown()

    among_other_code = f'import coda_mini as coda  # typed\ncoda.stub("{FIRST.id}")'
    learner.run_in_new_cell(answer_to(FIRST), among_other_code)
    learner.run_in_new_cell(answer_to(SECOND), f'coda.stub("{SECOND.id}")')

    for exercise, added in ((FIRST, [among_other_code]), (SECOND, [])):
        below = expected.index(answer_to(exercise)) + 1
        expected[below:below] = [*added, exercise.answer["source"]]
    assert learner.shown() == expected


def test_reset_keeps_the_other_answer_of_a_merged_cell(learner):
    learner.open()
    for exercise in (FIRST, SECOND):
        learner.type_over(exercise.answer["source"], answer_to(exercise))
    learner.click_in(FIRST.check["source"])
    learner.do("notebook:delete-cell")
    learner.do("notebook:delete-cell")  # the second question
    learner.click_in(answer_to(FIRST))
    learner.do("notebook:merge-cell-below")
    assert f"{answer_to(FIRST)}\n\n{answer_to(SECOND)}" in learner.shown()
    learner.save_and_close()

    assert learner.reset(FIRST).exit_code == 0
    stub = learner.saved().index(FIRST.answer["source"])
    assert learner.saved()[stub + 1 : stub + 4] == [FIRST.check["source"], answer_to(SECOND), SECOND.check["source"]]


def test_reset_mends_a_split_answer_and_puts_a_deleted_exercise_in_its_place(learner):
    learner.open()
    untouched = learner.shown()
    learner.type_over(FIRST.answer["source"], f"def {FIRST.name}():\n    x = 1\n    return x")
    learner.page.keyboard.press("Home")
    learner.page.keyboard.press("Home")
    learner.do("notebook:split-cell-at-cursor")
    learner.click_in(SECOND.answer["source"])
    learner.do("notebook:move-cursor-up")
    for _ in ("question", "answer", "check"):
        learner.do("notebook:delete-cell")
    assert len(learner.shown()) == len(untouched) + 1 - 3
    learner.save_and_close()

    assert [learner.reset(exercise).exit_code for exercise in (SECOND, FIRST)] == [0, 0]
    assert learner.saved() == untouched


def test_an_upgrade_leaves_an_open_notebook_alone(learner):
    learner.open()
    learner.type_over(THIRD.answer["source"], answer_to(THIRD))
    release_a_new_version()

    assert f"Kept your exercises/{NAME}. The course has a newer one: to get it, close its tab" in (
        learner.command("lab", learner.course).output
    )
    learner.save_and_close()
    assert "move yours away" in learner.command("lab", learner.course).output
    assert answer_to(THIRD) in learner.saved()


@pytest.mark.parametrize("command", ["docmanager:save", "docmanager:reload"])
def test_going_back_to_a_file_upgraded_unseen_keeps_the_unsaved_work(learner, command):
    """With no kernel, as after the server was stopped for the upgrade, nothing shows that the notebook is open."""
    learner.open()
    learner.type_over(THIRD.answer["source"], answer_to(THIRD))
    learner.page.evaluate(f"{NOTEBOOK}.sessionContext.shutdown()")
    release_a_new_version()
    assert "Kept" not in learner.command("lab", learner.course).output

    learner.do(command, answering=re.compile("Reload|Revert"))
    assert "Now clearer." in learner.shown()[0]
    expect(learner.page.get_by_text("Your unsaved changes are kept in backups/")).to_be_visible(**PATIENCE)
    learner.page.locator(".jp-toast-button", has_text="Open").click()
    learner.page.wait_for_function(f"{NOTEBOOK}.context.path.startsWith('backups/') && {NOTEBOOK}.context.isReady")
    assert answer_to(THIRD) in learner.shown()


def test_a_reloaded_page_says_to_run_its_widgets_and_wraps_between_words(learner):
    source = """
import ipywidgets
from coda_mini.course.figures import style, widgets

@style.drawing
def draw(size):
    "A picture."
    return style.subplots()[0]

print("1234567890 " * 40)
display(ipywidgets.IntProgress(), widgets.explore(draw, size=widgets.slider("size", [1, 2])))
"""
    notebook_io.write(learner.file, FRESH | {"cells": [cell(source)]})
    learner.open()
    assert browser.run_all(learner.page) == []
    outputs = learner.page.locator(".jp-OutputArea")
    expect(outputs.get_by_role("slider")).to_be_visible(**PATIENCE)
    expect(outputs).not_to_contain_text("Run the cell")
    learner.do("docmanager:save")
    learner.page.reload()

    for note in (STILL_PICTURE, NO_PICTURE):
        expect(outputs).to_contain_text(note.strip("*"), **PATIENCE)
    expect(outputs.locator("img")).to_be_visible()
    expect(outputs.locator("pre")).to_have_css("word-break", "normal")
