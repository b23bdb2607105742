import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from filelock import FileLock

from coda_mini.course.checks import progress, read_progress
from coda_mini.course.checks.progress import record_progress
from tests.mishaps import full_disk


@pytest.fixture
def record(tmp_path, monkeypatch):
    """The progress file of a learner at work in exercises/."""
    (tmp_path / "exercises").mkdir()
    monkeypatch.chdir(tmp_path / "exercises")
    monkeypatch.delenv("PYTEST_VERSION")
    monkeypatch.setenv("CODA_MINI_PROGRESS", str(tmp_path / "progress.json"))
    return tmp_path / "progress.json"


def test_a_pass_is_kept_and_only_attempts_count(record):
    for id, status in [("a", "wrong"), ("a", "passed"), ("a", "wrong"), ("b", "wrong"), ("c", "unattempted")]:
        record_progress(id, status)
    assert json.loads(record.read_text()) == {"format": 1, "exercises": {"a": "passed", "b": "wrong"}}
    assert read_progress() == {"a": "passed", "b": "wrong"}


def test_solutions_and_tests_are_not_progress(record, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("PYTEST_VERSION", "9")
        record_progress("a", "passed")
    (record.parent / "solutions").mkdir()
    monkeypatch.chdir(record.parent / "solutions")
    record_progress("a", "passed")
    assert not record.exists()


def test_writers_at_once_lose_nothing(record, monkeypatch):
    monkeypatch.setattr(progress, "LOCK_SECONDS", 60)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: record_progress(f"id-{n}", "passed"), range(20)))
    assert len(read_progress()) == 20


@pytest.mark.parametrize("content", [b"", b'{"format": 1, "exer', b"[]", b"\xff\xfe\x00", b'{"format": "one"}'])
def test_a_damaged_file_is_set_aside_each_time(record, content, capsys):
    for _ in range(2):
        record.write_bytes(content)
        assert read_progress() == {}
        record_progress("a", "passed")
        assert read_progress() == {"a": "passed"}
    assert [path.read_bytes() for path in record.parent.glob("progress.json.damaged-*")] == [content] * 2
    assert "is damaged. It is kept as progress.json.damaged-" in capsys.readouterr().err


def test_a_later_format_is_left_alone(record, capsys):
    record.write_text('{"format": 2}')
    record_progress("a", "passed")
    assert read_progress() == {} and record.read_text() == '{"format": 2}'
    assert capsys.readouterr().err.count("from a later coda-mini") == 2


def test_a_full_disk_keeps_the_record_and_says_so(record, capsys):
    record_progress("a", "passed")
    with full_disk():
        record_progress("b", "passed")
    assert read_progress() == {"a": "passed"} and "not added to your progress" in capsys.readouterr().err


def test_a_file_that_cannot_be_written_is_no_error(record, monkeypatch):
    monkeypatch.setattr(progress, "LOCK_SECONDS", 0.01)
    with FileLock(f"{record}.lock"), ThreadPoolExecutor(1) as pool:
        pool.submit(record_progress, "a", "passed").result()
    assert read_progress() == {}
    record.write_text("a file where a folder is needed")
    monkeypatch.setenv("CODA_MINI_PROGRESS", str(record / "progress.json"))
    record_progress("a", "passed")
    assert read_progress() == {}
