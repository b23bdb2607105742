"""`coda-mini search` against a real language model, which `transformers serve` runs on loopback.

It needs `pip install "transformers[serving]"` and downloads the model, so its name keeps it out of every other run:

    .venv/bin/pytest -s tests/judge/search/try_real_model.py

The model is too small to write a kernel. This tests the protocol.
"""

import os
import socket
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from coda_mini.judge.search import chat_proposer
from coda_mini.judge.search.log import read_log
from coda_mini.judge.search.proposals import ProposerError
from coda_mini.judge.verifier.task import Task, find
from tests.judge.search.chat_server import KEY, holds_key

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", MODEL, "--host=127.0.0.1"]
    command += [f"--port={port}", "--device=cpu", "--dtype=float32", "--default-seed=0"]
    log = tmp_path_factory.mktemp("serve") / "log"
    with log.open("w") as file, psutil.Popen(command, stdout=file, stderr=file) as server:
        try:
            deadline = time.monotonic() + 600
            while server.poll() is None and not any(one.status == "LISTEN" for one in server.net_connections()):
                assert time.monotonic() < deadline, log.read_text()
                time.sleep(0.5)
            assert server.poll() is None, log.read_text()
            yield f"http://127.0.0.1:{port}"
        finally:
            for process in [*server.children(recursive=True), server] if server.poll() is None else []:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


def test_a_search_spends_its_budget_on_the_models_own_replies(address, tmp_path):
    command = [sys.executable, "-m", "coda_mini", "search", "z-loss", "--endpoint", f"{address}/v1", "--model", MODEL]
    command += ["--budget", "3", "--max-tokens", "200", "--out", tmp_path]
    done = subprocess.run(command, env=os.environ | {chat_proposer.KEY_VARIABLE: KEY}, capture_output=True, text=True)
    print(done.stdout, done.stderr)
    search = read_log(tmp_path / "z-loss-1")
    print(*(attempt.proposal.source for attempt in search.attempts), sep="\n")
    assert search.ending == "The budget is spent." and done.returncode == (search.winner is None)
    assert [attempt.proposal.note.partition(":")[0] for attempt in search.attempts] == [MODEL] * 3
    written = [path.read_text() for path in tmp_path.rglob("*") if path.is_file()]
    assert not any(map(holds_key, [done.stdout, done.stderr, *written]))


def test_each_mistake_is_named(address):
    task = find("z-loss")
    huge = Task("huge", task.path, "x = 1\n" * 5000)
    for path, model, given, said in [
        ("/v1", "another", task, "pinned to.*Check --model"),
        ("", MODEL, task, "404.*--endpoint"),
        ("/v1", MODEL, huge, "longer context"),
    ]:
        with pytest.raises(ProposerError, match=said) as caught:
            list(chat_proposer.proposer(address + path, model, max_tokens=1)(given, [], []))
        print(caught.value)
