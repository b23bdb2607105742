import json
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, replace

import psutil
import pytest
import torch
from PIL import Image

from coda_mini.course.figures.race import suite_chart
from coda_mini.gpus import CARDS
from coda_mini.measure import benchmark, records, suites
from coda_mini.measure.records import BenchError
from coda_mini.measure.suites import kernel
from coda_mini.runtime import arguments
from coda_mini.workshop import bench as bench_module
from coda_mini.workshop import notebook_io
from coda_mini.workshop.bench import bench
from tests.measure.simulated_gpu import SimulatedGpu, made_up_record
from tests.mishaps import full_disk
from tests.sample_course import cell, notebook


@pytest.fixture(autouse=True)
def own_record(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "PACKAGED", tmp_path / "recorded.json")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    records.merge([made_up_record("kernel", "a"), made_up_record("kernel", "b"), made_up_record()], records.PACKAGED)


@pytest.fixture
def toy_suite(monkeypatch):
    gpu = SimulatedGpu(monkeypatch)

    def case(ms):
        entry = gpu.costing("coda", ms, torch.sin)
        return lambda device: benchmark.Benchmark({"coda": entry}, (torch.ones(3),), floor=gpu.costing("floor", 5))

    monkeypatch.setattr(suites, "names", lambda: ["kernel"])
    monkeypatch.setattr(suites, "cases", lambda suite: {"a": case(6), "c": case(7)})
    monkeypatch.setattr(torch.compiler, "reset", lambda: None)


def test_a_card_with_no_fp8_runs_the_other_cases(toy_suite, monkeypatch, capsys):
    cases = {"fp8": kernel.CASES["d2048-fp8-swiglu"]} | suites.cases("kernel")
    monkeypatch.setattr(suites, "cases", lambda suite: cases)
    monkeypatch.setattr(arguments, "card_of", lambda device: CARDS["sm_80"])
    bench(as_json=True)
    printed = capsys.readouterr()
    assert [entry["case"] for entry in json.loads(printed.out)] == ["a", "c"] and "has no fp8" in printed.err


def test_recorded_json_can_be_narrowed(capsys):
    bench(recorded=True, as_json=True, suites=["kernel"], cases=["b"])
    (entry,) = json.loads(capsys.readouterr().out)
    assert (entry["suite"], entry["case"], entry["gpu"], entry["ms"]["floor"]) == ("kernel", "b", "Test Card", 2.0)


def test_a_charts_caption_names_every_run_and_fits_above_the_bars():
    record = replace(made_up_record("kernel", "a"), gpu="NVIDIA H100 80GB HBM3")
    runs = [replace(record, date=f"2026-12-0{day}") for day in (1, 2, 3)]
    figure = suite_chart.__wrapped__(runs)  # the Figure, before it becomes a PNG
    figure.draw_without_rendering()
    (caption,) = figure.texts
    assert all(run.label in caption.get_text() for run in runs)
    assert caption.get_window_extent().x1 < figure.bbox.x1
    assert caption.get_window_extent().y0 > figure.axes[0].title.get_window_extent().y1


def test_recorded_text_and_chart(capsys, tmp_path):
    bench(recorded=True, chart=tmp_path / "chart.png")
    assert capsys.readouterr().out.count("Recorded earlier") == 3
    with Image.open(tmp_path / "chart.png") as chart:
        assert chart.width > 1000


def test_an_empty_record_says_so(capsys, tmp_path):
    records.PACKAGED.unlink()
    bench(recorded=True)
    bench(recorded=True, as_json=True)
    text, as_json = capsys.readouterr().out.splitlines()
    assert "No timings are recorded" in text and json.loads(as_json) == []
    with pytest.raises(BenchError, match="no benchmark timings"):
        bench(recorded=True, chart=tmp_path / "chart.png")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "need an NVIDIA GPU"),
        ({"suites": ["kernal"]}, "The suites are .*kernel"),
        ({"recorded": True, "cases": ["z"]}, "They hold: a, b"),
        ({"recorded": True, "record": True}, "nothing to record"),
    ],
)
def test_mistakes_say_what_to_do(monkeypatch, options, message):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(BenchError, match=message):
        bench(**options)


def test_a_run_merges_into_the_record(toy_suite, capsys):
    bench(record=True, as_json=True)
    assert [entry["ms"] for entry in json.loads(capsys.readouterr().out)] == [
        {"coda": 6, "floor": 5},
        {"coda": 7, "floor": 5},
    ]
    kept = {record.case: record.gpu for record in records.load()}
    assert kept == {"a": "Simulated", "b": "Test Card", "c": "Simulated", "test-race": "Test Card"}


def test_a_run_of_one_case_leaves_the_record_alone(toy_suite, capsys):
    before = records.load()
    bench(cases=["c"])
    assert capsys.readouterr().out.count("Timed now") == 1 and records.load() == before


def test_timings_that_a_full_disk_cannot_take_are_still_shown(toy_suite, capsys):
    before = records.load()
    with full_disk(after=1), pytest.raises(BenchError, match="No space left"):
        bench(record=True)
    assert capsys.readouterr().out.count("Timed now") == 1 and records.load() == before


RECORDING = (
    "import os, pathlib\nfrom coda_mini.measure import records\n"
    f"record = records.Record(**{asdict(made_up_record(case='from-a-lesson'))!r})\n"
    "records.merge([record], pathlib.Path(os.environ[records.RECORD_VARIABLE]))"
)


def test_suite_lessons_collects_what_the_notebooks_record(toy_suite, tmp_path, monkeypatch, capfd):
    notebook_io.write(tmp_path / "lessons" / "01_toy.ipynb", notebook(cell(RECORDING)))
    monkeypatch.setattr(bench_module, "SOURCE", tmp_path)
    bench(suites=["lessons"], as_json=True)
    assert [entry["case"] for entry in json.loads(capfd.readouterr().out)] == ["from-a-lesson"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="benchmarks run on Linux")
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_a_signal_keeps_the_lessons_done_and_ends_the_one_under_way(tmp_path, number):
    notebook_io.write(tmp_path / "lessons" / "01_toy.ipynb", notebook(cell(RECORDING)))
    notebook_io.write(
        tmp_path / "lessons" / "02_toy.ipynb", notebook(cell("open('here', 'w')\nimport time; time.sleep(200)"))
    )
    script = (
        "import pathlib, torch; from coda_mini import cli; from coda_mini.workshop import bench\n"
        "torch.cuda.is_available, bench.SOURCE = lambda: True, pathlib.Path.cwd()\n"
        "cli.app(['bench', '--suite', 'lessons', '--record-to', 'timings.json'])"
    )
    process, deadline = psutil.Popen([sys.executable, "-c", script], cwd=tmp_path), time.monotonic() + 300
    while not (tmp_path / "lessons" / "here").exists():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.1)
    family = process.children(recursive=True)
    process.send_signal(number)
    process.wait(60)
    _, left = psutil.wait_procs(family, timeout=15)
    assert family and all(one.status() == psutil.STATUS_ZOMBIE for one in left)
    assert [record.case for record in records.load(tmp_path / "timings.json")] == ["from-a-lesson"]


def test_printing_the_record_needs_no_torch():
    script = (
        "import sys; from coda_mini.workshop.bench import bench; bench(recorded=True); exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0
