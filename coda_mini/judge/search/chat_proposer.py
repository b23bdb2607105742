"""The proposer that asks a language model. Whatever it proposes is the model's own text, and is never corrected."""

import ast
import re
import textwrap
import warnings
from collections.abc import Iterator

from markdown_it import MarkdownIt

from coda_mini.judge.search.chat_client import KEY_VARIABLE, Endpoint, PromptTooLong, Reply
from coda_mini.judge.search.chat_prompt import question
from coda_mini.judge.search.proposals import Attempt, Proposal, Proposer
from coda_mini.judge.verifier.task import Task

__all__ = ["KEY_VARIABLE", "proposer"]

LONGEST_ANSWER = 100_000  # characters, not counting the reasoning
_DEFINES_CANDIDATE = re.compile(r"^(def +candidate\b|candidate *=)", re.MULTILINE)
# Models indent their fences and wrap them in tags, either of which would hide them from plain CommonMark.
_MARKDOWN = MarkdownIt("zero").enable("fence")


def proposer(
    endpoint: str, model: str, *, key: str | None = None, max_tokens: int | None = None, timeout: float = 600
) -> Proposer:
    """Asks `model` for one candidate a round. `endpoint` is an address such as http://127.0.0.1:8000/v1."""
    server = Endpoint(endpoint, model, key, max_tokens, timeout)

    def propose(task: Task, beam: list[Attempt], last_round: list[Attempt]) -> Iterator[Proposal]:
        try:
            reply = server.ask(question(task, beam, last_round))
        except PromptTooLong:
            if not beam and not last_round:
                raise
            reply = server.ask(question(task, beam, last_round, with_code=False))
        yield _proposal(reply, model)

    return propose


def _proposal(reply: Reply, model: str) -> Proposal:
    text = reply.text.encode(errors="replace").decode()  # half a surrogate pair could not be saved
    # A chat template may have opened the reasoning itself, and a reply that was cut off never closes it.
    answer = re.split(r"<think(?:ing)?>", re.split(r"</think(?:ing)?>", text)[-1])[0]
    if len(answer) > LONGEST_ANSWER:
        problem = f"was over {LONGEST_ANSWER:,} characters long"
    elif source := _code(answer, reply.truncated):
        return Proposal(source, _one_line(f"{model}: {_summary(source)}"))
    elif reply.truncated:
        problem = "reached the limit on tokens before its code was whole"
    else:
        problem = "defined no `candidate`"
    # As comments, it is logged, counted and fed back like any other attempt, yet none of it runs.
    quoted = "".join(f"# {_one_line(line, 200)}\n" for line in text[:2000].splitlines())
    return Proposal(f"# The reply {problem}. It began:\n#\n{quoted}", _one_line(f"{model}: the reply {problem}"))


def _code(answer: str, truncated: bool) -> str | None:
    """The last block that defines `candidate`: earlier ones are drafts, and later ones show how to call it."""
    fences = [token for token in _MARKDOWN.parse(answer) if token.type == "fence"]
    if not fences:
        return answer.strip() + "\n" if not truncated and _DEFINES_CANDIDATE.search(answer) and _parse(answer) else None
    start, end = fences[-1].map or (0, 0)
    if truncated and end - start < len(fences[-1].content.splitlines()) + 2:  # it has no closing line
        fences.pop()
    blocks = [textwrap.dedent(token.content).strip() + "\n" for token in fences]
    while blocks and not _DEFINES_CANDIDATE.search(blocks[-1]):
        blocks.pop()
    if not blocks:
        return None
    *before, last = blocks
    if re.search(r"^(import|from) ", last, re.MULTILINE):
        return last
    # With no imports of its own, it ends a file that was given in pieces.
    return "\n\n".join([*(block for block in before if _parse(block) and not _DEFINES_CANDIDATE.search(block)), last])


def _parse(source: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _summary(source: str) -> str:
    tree = _parse(source)
    return ((tree and ast.get_docstring(tree)) or "no description").partition("\n")[0]


def _one_line(text: str, most: int = 160) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text[:most]).rstrip()
