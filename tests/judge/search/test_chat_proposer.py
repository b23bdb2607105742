import ast
import json
import os
import subprocess
import sys

import pytest

from coda_mini.judge.search import chat_prompt, chat_proposer
from coda_mini.judge.search.proposals import Attempt, Proposal, ProposerError
from coda_mini.judge.verifier.report import Report
from coda_mini.judge.verifier.task import find
from tests.judge.search.chat_server import KEY, failure, holds_key, reply, serving

TASK = find("z-loss")
CODE = '"""One GEMM."""\nimport torch\n\n\ndef candidate(a):\n    return a\n'
BLOCK = f"```python\n{CODE}```"
DRAFT = BLOCK.replace("return a", "return None")
BEST = Attempt(Proposal("best = 1", "fused"), Report("t", True, error=0.00123, launches=2, bytes=123456789))
LAST = Attempt(Proposal("last = 1", "moved γ"), Report("t", False, "wrong", "Row 3 differs."))


def propose(text, finish="stop"):
    with serving(reply(text, finish)) as server:
        (proposal,) = chat_proposer.proposer(server.url, "small")(TASK, [], [])
    return proposal


def question_in(request):
    return request.body["messages"][0]["content"]


ANSWERS = {
    "amid prose": f"Here it is:\n{BLOCK}\nGood luck.",
    "no fence": CODE,
    "no language": BLOCK.replace("python", ""),
    "tildes": BLOCK.replace("```", "~~~"),
    "crlf": BLOCK.replace("\n", "\r\n"),
    "in a list": "1. The file:\n\n" + "".join(f"     {line}\n" for line in BLOCK.split("\n")),
    "in tags": f"<answer>\n{BLOCK}\n</answer>",
    "never closed": BLOCK.removesuffix("```"),
    "after a draft": f"{DRAFT}\nOr better:\n{BLOCK}",
    "before an example": f"{BLOCK}\n```python\ncandidate(torch.ones(1))\n```\n```sh\npython it.py\n```",
    "in pieces": "```sh\npip install it\n```\n" + BLOCK.replace("torch\n", "torch\n```\nThen:\n```python"),
    "after reasoning": f"<think>\n{DRAFT}\n```python\n</think>{BLOCK}",
    "after reasoning that the template opened": f"Perhaps\n{DRAFT}\n</think>\n{CODE}",
}


@pytest.mark.parametrize("form", ANSWERS)
def test_the_code_is_found(form):
    assert propose(ANSWERS[form]) == Proposal(CODE, "small: One GEMM.")


def test_a_reply_that_was_cut_off_after_its_code_is_used():
    assert propose(BLOCK, "length").source == propose(f"{BLOCK}\nUse it so:\n```python\ncand", "length").source == CODE


def test_broken_code_is_left_for_the_verifier_to_explain():
    assert propose("```python\ndef candidate(:\n```").source == "def candidate(:\n"


@pytest.mark.parametrize(
    ("text", "finish", "problem"),
    [
        ("Epilogues are useful.\rprint(1)\x00\x1b[2J\ud83d", "stop", "defined no `candidate`"),
        ("coding: nonsense", "stop", "defined no `candidate`"),
        (None, "content_filter", "defined no `candidate`"),
        ("```python\nimport torch\n```", "stop", "defined no `candidate`"),
        (f"<think>{DRAFT}</think>I give up.", "stop", "defined no `candidate`"),
        (f"<think>{DRAFT}", "length", "limit on tokens"),
        (BLOCK.removesuffix("\n```"), "length", "limit on tokens"),
        (BLOCK.removesuffix("```"), "length", "limit on tokens"),
        (CODE, "length", "limit on tokens"),
        pytest.param(BLOCK * 2000, "stop", "over 100,000 characters", id="endless"),
    ],
)
def test_a_reply_with_no_whole_candidate_becomes_comments(text, finish, problem):
    proposal = propose(text, finish)
    assert problem in proposal.note and (text or "")[:6] in proposal.source
    assert ast.parse(proposal.source.encode()).body == []


def test_the_question_holds_the_reference_the_task_and_the_reports():
    with serving(reply(BLOCK)) as server:
        list(chat_proposer.proposer(server.url, "small")(TASK, [BEST], [LAST]))
    expected = ["# Epilogues on one page", "RowLogSumExp", TASK.source.strip(), "best = 1", "last = 1"]
    expected += ["error 0.00123, launches 2, bytes 123456789.", "Rejected (wrong): Row 3 differs."]
    assert [part for part in expected if part not in question_in(server.requests[0])] == []


def test_the_question_stays_bounded():
    huge = Attempt(Proposal("a" * 10**5), Report("t", False, "error", "b" * 10**5 + "the cause"))
    text = chat_prompt.question(TASK, [], [huge] * 50)
    assert "the cause" in text and len(text) < len(chat_prompt.question(TASK, [], [])) + 21_000


def test_a_question_that_does_not_fit_is_asked_again_without_the_code():
    too_long = failure(400, "The prompt has 9000 tokens, but the model takes at most 8192")
    with serving(too_long, reply(BLOCK), too_long) as server:
        proposer = chat_proposer.proposer(server.url, "small")
        assert [proposal.source for proposal in proposer(TASK, [BEST], [LAST])] == [CODE]
        with pytest.raises(ProposerError, match="longer context"):
            list(proposer(TASK, [], []))
    shorter = question_in(server.requests[1])
    assert "Row 3 differs" in shorter and "last = 1" not in shorter


SMALL_TASK = """
import torch

def make_inputs(rows):
    return torch.randn(rows, 32).half(), torch.randn(32, 32).half()

def reference(a, w):
    return torch.relu(a @ w.T)
"""
SHOWS_ITS_ENVIRONMENT = """
import os
raise ValueError([item for item in os.environ.items() if item[0] == "LANG" or "sk-test" in item[1]])
def candidate(a, w): ...
"""
RIGHT = """
import coda_mini as coda

@coda.epilogue
def relu(acc) -> coda.Tile:
    return coda.relu(acc)

def candidate(a, w):
    return coda.gemm(a, w, relu)
"""


@pytest.mark.slow
def test_a_whole_search_feeds_reports_back_and_shows_the_key_to_no_one(tmp_path):
    pytest.importorskip("triton")
    (tmp_path / "task.py").write_text(SMALL_TASK)
    script = [failure(429, KEY, Retry_After="0"), reply(f"Your key is {KEY}"), reply(SHOWS_ITS_ENVIRONMENT)]
    with serving(*script, reply(RIGHT), failure(400, KEY)) as server:
        command = [sys.executable, "-m", "coda_mini", "search", "task.py", "--endpoint", server.url, "--model", "mock"]
        environment = os.environ | {chat_proposer.KEY_VARIABLE: KEY}
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600)
    assert "The winner is number 3" in done.stdout + done.stderr, done.stdout + done.stderr
    assert {request.headers["Authorization"] for request in server.requests} == {f"Bearer {KEY}"}
    questions = [question_in(request) for request in server.requests]
    assert "defined no `candidate`" in questions[2] and "[('LANG', " in questions[3] and "Accepted" in questions[4]
    written = [path.read_text() for path in tmp_path.rglob("*") if path.is_file()]
    assert len(written) > 4 and not holds_key(json.dumps([done.stdout, done.stderr, written, questions]))
