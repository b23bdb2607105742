import json
import subprocess
import sys
from dataclasses import asdict

import pytest

from coda_mini.measure import records
from coda_mini.measure.records import BenchError, Ceilings
from tests.measure.simulated_gpu import made_up_record


def test_merging_replaces_by_suite_and_case(tmp_path):
    path = tmp_path / "new folder" / "timings.json"
    records.merge([made_up_record("kernel", "a"), made_up_record("kernel", "b"), made_up_record("block", "a")], path)
    records.merge([made_up_record("kernel", "a", gpu="Newer")], path)
    found = [(r.suite, r.case, r.gpu) for r in records.load(path)]
    assert found == [("block", "a", "Test Card"), ("kernel", "a", "Newer"), ("kernel", "b", "Test Card")]


def test_processes_that_merge_at_once_lose_nothing(tmp_path):
    script = f"""
import pathlib, sys
from coda_mini.measure import records
for i in range(10):
    record = records.Record(**{asdict(made_up_record())!r} | {{"case": f"{{sys.argv[1]}}-{{i}}"}})
    records.merge([record], pathlib.Path(sys.argv[2]))
"""
    path = tmp_path / "timings.json"
    writers = [subprocess.Popen([sys.executable, "-c", script, name, path]) for name in "abcd"]
    assert [writer.wait(60) for writer in writers] == [0] * 4
    assert len(records.load(path)) == 40


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    path = tmp_path / "timings.json"
    records.merge([made_up_record()], path)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert records.load(path) == [made_up_record()]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"format": 1, "rec', "not a file of timings"),
        ("[1, 2]", "not a file of timings"),
        (json.dumps({"format": 1, "records": [{"suite": "x"}]}), "not a file of timings"),
        (json.dumps({"format": 1, "records": [asdict(made_up_record(ms={"coda": "2"}))]}), "a record's `ms`"),
        (json.dumps({"format": 1, "records": [asdict(made_up_record(case=None))]}), "a record's `case`"),
        (json.dumps({"format": 2}), "Upgrade"),
    ],
    ids=range(6),
)
def test_another_kind_of_file_is_refused_and_kept(tmp_path, content, message):
    path = tmp_path / "timings.json"
    path.write_text(content)
    with pytest.raises(BenchError, match=message):
        records.merge([made_up_record()], path)
    assert path.read_text() == content


def test_merging_keeps_a_field_that_a_later_version_added(tmp_path):
    path, later = tmp_path / "timings.json", asdict(made_up_record(case="a")) | {"driver": "600"}
    path.write_text(json.dumps({"format": 1, "records": [later]}))
    records.merge([made_up_record(case="b")], path)
    assert json.loads(path.read_text())["records"][0] == later


def test_recorded_ceilings_are_the_newest(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "PACKAGED", tmp_path / "recorded.json")
    assert records.recorded_ceilings() is None
    records.merge([made_up_record(case="a", gpu="New", date="2001-01-01"), made_up_record()], records.PACKAGED)
    assert records.recorded_ceilings() == Ceilings("New", 1e12, 1e14)


def test_the_packaged_record_is_current_and_consistent():
    assert json.loads(records.PACKAGED.read_text())["format"] == records.FORMAT
    for record in records.load():
        assert all(0 < record.spread[name][0] <= ms <= record.spread[name][1] for name, ms in record.ms.items())
