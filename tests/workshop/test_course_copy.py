import errno
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from coda_mini.workshop import course_copy, notebook_io, stubs
from tests.sample_course import NAME, edit, write_course

EXERCISES = f"exercises/{NAME}"


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setattr(course_copy, "SOURCE", write_course(tmp_path / "source"))
    return course_copy.SOURCE


@pytest.fixture
def copy(source, tmp_path):
    assert course_copy.update(tmp_path / "my course") == []
    return tmp_path / "my course"


def upgrade(source, lesson=("Start", "Begin"), exercises=("Größe", "Size")):
    edit(source / course_copy.FIRST_LESSON, *lesson)
    edit(source / "solutions" / NAME, *exercises)
    assert stubs.regenerate(source / "solutions" / NAME, source / EXERCISES)


def run_and_save(path, printed="hello"):
    """What JupyterLab leaves after Run All."""
    notebook = notebook_io.read(path)
    notebook["metadata"]["language_info"] = {"name": "python", "version": "3.12.0"}
    notebook["cells"][1].update(
        execution_count=1, outputs=[{"output_type": "stream", "name": "stdout", "text": printed}]
    )
    notebook["cells"][1]["metadata"]["scrolled"] = True
    notebook_io.write(path, notebook)


def fail_writes(monkeypatch, error, when=lambda path: True):
    write = course_copy.write_atomically

    def failing(path, content):
        if when(path):
            raise error
        write(path, content)

    monkeypatch.setattr(course_copy, "write_atomically", failing)


def test_a_copy_has_the_course_and_source_that_cannot_shadow_the_package(source, copy):
    assert (copy / EXERCISES).read_bytes() == (source / EXERCISES).read_bytes()
    assert (copy / course_copy.FIRST_LESSON).is_file()
    assert list(copy.glob("coda_mini/*/*.py"))
    assert not list(copy.rglob("__init__.py"))


def test_an_upgrade_renews_the_untouched_and_keeps_the_answered(source, copy):
    edit(copy / EXERCISES, "size = ...", "size = 7")
    work = (copy / EXERCISES).read_bytes()
    assert course_copy.update(copy) == []
    upgrade(source)
    assert course_copy.update(copy) == [EXERCISES]
    assert (copy / EXERCISES).read_bytes() == work
    assert "Begin" in (copy / course_copy.FIRST_LESSON).read_text()


def test_a_notebook_that_was_only_run_keeps_its_outputs_until_its_text_is_upgraded(source, copy):
    run_and_save(copy / EXERCISES)
    assert course_copy.update(copy) == []
    assert "hello" in (copy / EXERCISES).read_text()
    upgrade(source)
    assert course_copy.update(copy) == []
    assert (copy / EXERCISES).read_bytes() == (source / EXERCISES).read_bytes()


def test_new_stored_outputs_reach_a_notebook_that_was_never_saved(source, copy):
    run_and_save(source / EXERCISES, "new timings")
    course_copy.update(copy)
    assert "new timings" in (copy / EXERCISES).read_text()


@pytest.mark.parametrize("change", [{"attachments": {"a.png": {}}}, {"metadata": {"slideshow": {"notes": "Ask"}}}])
def test_a_pasted_picture_or_a_speaker_note_is_work(source, copy, change):
    notebook = notebook_io.read(copy / course_copy.FIRST_LESSON)
    notebook["cells"][0].update(change)
    notebook_io.write(copy / course_copy.FIRST_LESSON, notebook)
    upgrade(source)
    assert course_copy.update(copy) == [course_copy.FIRST_LESSON]


def test_a_damaged_notebook_is_kept(source, copy):
    (copy / EXERCISES).write_text('{"cells": [{"source": "size = 7"')
    upgrade(source)
    assert course_copy.update(copy) == [EXERCISES]


@pytest.mark.parametrize("edited", [False, True])
def test_a_file_that_left_the_course_stays_only_if_it_was_edited(source, copy, edited):
    (source / course_copy.FIRST_LESSON).unlink()
    if edited:
        edit(copy / course_copy.FIRST_LESSON, "Start", "Mine")
    assert course_copy.update(copy) == []
    assert (copy / course_copy.FIRST_LESSON).exists() == edited


def test_a_manifest_cannot_remove_a_file_outside_the_copy(source, copy):
    manifest = json.loads((copy / course_copy.MANIFEST).read_text())
    manifest["files"][f"../source/{EXERCISES}"] = manifest["files"][EXERCISES]
    (copy / course_copy.MANIFEST).write_text(json.dumps(manifest))
    course_copy.update(copy)
    assert (source / EXERCISES).is_file()


def test_answers_in_the_checkout_do_not_reach_a_copy(source, tmp_path):
    edit(source / EXERCISES, "size = ...", "size = 7")
    course_copy.update(tmp_path / "copy")
    assert notebook_io.read(tmp_path / "copy" / EXERCISES) == stubs.generate(source / "solutions" / NAME)


def test_another_checkout_is_left_alone(source, tmp_path):
    (tmp_path / "clone/coda_mini").mkdir(parents=True)
    (tmp_path / "clone/coda_mini/__init__.py").touch()
    assert course_copy.update(tmp_path / "clone") == []
    assert [path.name for path in (tmp_path / "clone").rglob("*")] == ["coda_mini", "__init__.py"]


def test_what_an_interrupted_upgrade_renewed_is_renewed_by_the_next(source, copy, monkeypatch):
    upgrade(source)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        fail_writes(patch, KeyboardInterrupt, lambda path: path.parent.name == "lessons")
        course_copy.update(copy)
    assert "Size" in (copy / EXERCISES).read_text()
    upgrade(source, ("Begin", "Go"), ("Size", "Width"))
    assert course_copy.update(copy) == []
    assert "Width" in (copy / EXERCISES).read_text()


def test_a_full_disk_stops_only_an_upgrade_and_loses_nothing(source, copy, monkeypatch):
    edit(copy / EXERCISES, "size = ...", "size = 7")
    before = {path: path.read_bytes() for path in copy.rglob("*") if path.is_file()}
    fail_writes(monkeypatch, OSError(errno.ENOSPC, "No space left on device"))
    assert course_copy.update(copy) == []
    upgrade(source)
    with pytest.raises(course_copy.WorkspaceError, match="my course: No space left on device"):
        course_copy.update(copy)
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize("manifest", ["", "[]", '{"format": 1, "files": 3}'])
def test_a_damaged_manifest_loses_nothing(copy, manifest):
    edit(copy / EXERCISES, "size = ...", "size = 7")
    (copy / course_copy.MANIFEST).write_text(manifest)
    assert course_copy.update(copy) == [EXERCISES]
    assert "size = 7" in (copy / EXERCISES).read_text()


def test_a_copy_from_a_later_version_is_refused(copy):
    (copy / course_copy.MANIFEST).write_text(json.dumps({"format": course_copy.FORMAT + 1}))
    with pytest.raises(course_copy.WorkspaceError, match="later coda-mini"):
        course_copy.update(copy)


def test_two_at_once_make_one_whole_copy(source, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(course_copy.update, [tmp_path / "copy"] * 2)) == [[], []]
    assert (tmp_path / "copy" / EXERCISES).read_bytes() == (source / EXERCISES).read_bytes()


def test_the_copy_is_found_from_inside_it(source, copy, monkeypatch):
    monkeypatch.chdir(copy / "exercises")
    assert course_copy.find() == copy
    monkeypatch.chdir(copy.parent)
    assert course_copy.find() == source
