"""Input at each limit is read, and input far past it is refused, under a cap on memory and on CPU time."""

import json
import os
import subprocess
import sys
import zipfile

import pytest

from coda_mini.judge.grading import collect_files, submissions
from coda_mini.workshop import course_copy, notebook_io
from tests.judge.grading.classroom import FILE, answered, as_bytes, hand_in, zip_of
from tests.sample_course import cell, notebook

CAPPED = """
import json, os, pathlib, resource, sys, psutil
from coda_mini.judge.grading import assignment, submissions
task = assignment.load()
for line in sys.stdin:
    path, megabytes, seconds = json.loads(line)
    if not os.fork():
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + megabytes * 10**6,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (seconds,) * 2)
        try:
            roster = submissions.find([pathlib.Path(path)], task)
            said = [file.problem or "read" for files in roster.files.values() for file in files if file.is_notebook]
        except Exception as error:
            said = [repr(error)]
        print(json.dumps(" ".join(said)), flush=True)
        os._exit(0)
    if os.wait()[1]:
        print('"passed the cap"', flush=True)
"""
pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's caps")]


@pytest.fixture(scope="module")
def read():
    with subprocess.Popen(
        [sys.executable, "-c", CAPPED], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as reader:

        def under_a_cap(path, megabytes, seconds):
            print(json.dumps([str(path), megabytes, seconds]), file=reader.stdin, flush=True)
            return json.loads(reader.stdout.readline())

        yield under_a_cap


def one(content):
    return lambda folder: hand_in(folder, {f"ana/{FILE}": content()})


def zipped(files):
    return lambda folder: zip_of(folder / "x.zip", files(), zipfile.ZIP_STORED)


def ten_gigabytes(folder):
    os.truncate(hand_in(folder, {FILE: b"{"}) / FILE, 10**10)
    return folder


def declared(name, size):
    def make(folder):
        with zipfile.ZipFile(folder / "x.zip", "w") as archive:
            archive.writestr(name, "{}")
            archive.infolist()[0].file_size = size
        return folder / "x.zip"

    return make


def deep_folders(folder):
    return hand_in(folder, {"ana/" + "a/" * 600 + FILE: answered()})


PAST = {
    "over 50 MB": ten_gigabytes,
    "over 5,000 cells": one(lambda: notebook(*[{"cell_type": "raw"}] * 200_000)),
    "200,000 characters": one(lambda: notebook(cell("x;" * 10**7))),
    "10,000 lines": one(lambda: notebook(cell("x\n" * 99_000))),
    "2,000 MB": declared(FILE, 10**12),
    "50,000 files": zipped(lambda: dict.fromkeys(map(str, range(collect_files.MAX_ENTRIES + 1)), b"")),
    "over 200 MB": declared("ana.zip", collect_files.MAX_INNER_ZIP + 1),
    "over 1,000 characters": zipped(lambda: {"a" + " (1)" * 15_000 + ".ipynb": answered()}),
    "path of over 1,000": deep_folders,
}
AT = {
    "bytes": one(lambda: as_bytes(notebook(cell("x" * (notebook_io.MAX_BYTES - 1000), kind="markdown")))),
    "cells": one(lambda: notebook(*[cell("x = 1")] * notebook_io.MAX_CELLS)),
    "characters": one(lambda: notebook(cell("x;" * (submissions.MAX_CODE // 2)))),
    "lines": one(lambda: notebook(cell("%time x\n" * 49 + "x\n" * (submissions.MAX_LINES - 50)))),
    "files": zipped(lambda: {FILE: answered()} | {f"ana/{n}": b"" for n in range(collect_files.MAX_ENTRIES - 1)}),
    "path": zipped(lambda: {"a/" * 490 + "x.ipynb": answered()}),
}


@pytest.mark.parametrize("limit", PAST)
def test_past_a_limit_is_a_quick_refusal_in_the_manuals_figures(read, tmp_path, limit):
    assert limit in read(PAST[limit](tmp_path), megabytes=200, seconds=3)
    figure = limit.rpartition("over ")[2]
    assert figure in (course_copy.SOURCE / "docs/instructor/grading.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("limit", AT)
def test_at_a_limit_is_read(read, tmp_path, limit):
    assert read(AT[limit](tmp_path), megabytes=500, seconds=20) == "read"
