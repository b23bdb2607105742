"""The search itself: its budget, its choice of a winner, its files and its command."""

import json
import random
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from typer.testing import CliRunner

from coda_mini.cli import app
from coda_mini.judge.search import Proposal, ProposerError, SearchError, beam_search, read_log, search
from coda_mini.judge.verifier import Report, verify
from coda_mini.judge.verifier.task import shipped
from tests.judge.search import quick_judge
from tests.mishaps import damage, full_disk, scramble
from tools import search_tasks


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def judged(monkeypatch):
    """A judge for candidates that are only figures: `# 2 5` takes 2 ms when first timed, and 5 ms when timed again."""
    seen = []

    def verify_many(task, paths, peers, **_):
        for path in paths:
            seen.append(path.read_text())
            figure = seen[-1].split()[1 + peers]
            if figure == "interrupt":
                raise KeyboardInterrupt
            if figure == "wrong":
                yield Report(task.name, False, "wrong_values", "It is wrong.\x1b[2J")
            else:
                yield Report(
                    task.name, True, None, "", "a card", 0.0, 1, 1, ms={"candidate": float(figure), "floor": 1}
                )

    monkeypatch.setattr(beam_search, "verify_many", verify_many)
    return seen


def rounds(*figures):
    remaining = list(figures)
    return lambda *_: [Proposal(f"# {one}\n", one) for one in remaining.pop(0)] if remaining else []


def test_a_lucky_time_does_not_win(judged):
    result = search("z-loss", rounds(["1 9", "2 3", "3 4", "4 1"]))
    assert [one.number for one in result.finalists] == [1, 2, 3]
    assert (result.winner.number, result.winner.cost) == (2, 3)
    heading = "# Found by `coda-mini search` for z-loss.\n# Timed on a card: 3.000 ms, 3.00 × the floor.\n"
    assert (result.folder / "winner.py").read_text(encoding="utf-8") == f"{heading}\n# 2 3\n"


def test_a_slow_floor_does_not_make_a_finalist_win(monkeypatch):
    def verify_many(task, paths, **_):
        for path in paths:
            ms = dict(zip(["candidate", "floor"], map(float, path.read_text().split()[1:]), strict=True))
            yield Report(task.name, True, None, "", "a card", 0.0, 1, 1, ms=ms)

    monkeypatch.setattr(beam_search, "verify_many", verify_many)
    assert search("z-loss", rounds(["0.92 0.81", "0.90 0.75"])).winner.number == 2


def test_a_lucky_pass_does_not_win(judged, capsys):
    assert search("z-loss", rounds(["1 wrong", "2 2"])).winner.number == 2
    result = search("z-loss", rounds(["1 wrong"]))
    assert result.winner is None and not (result.folder / "winner.py").exists()
    assert "There is no winner. The last was rejected: It is wrong.?[2J" in capsys.readouterr().out


def test_the_proposer_gets_the_beam_and_the_last_reports(judged):
    inner, heard = rounds(["5 5", "wrong", "4 4"], ["4 4", "6 6", "3 3"]), []

    def proposer(task, beam, last_round):
        heard.append(([one.number for one in beam], [one.report.accepted for one in last_round]))
        return inner()

    search("z-loss", proposer)
    assert heard == [([], []), ([3, 1], [True, False, True]), ([6, 3, 1], [True] * 3)]


def test_an_endless_proposer_stops_at_the_budget_and_a_repeat_is_not_verified(judged):
    made = []

    def proposer(*_):
        while True:
            made.append(Proposal("# 1 1\n"))
            yield made[-1]

    result = search("z-loss", proposer, budget=5)
    assert (len(made), len(result.attempts), len(judged), result.ending) == (5, 5, 2, "The budget is spent.")


@pytest.mark.parametrize("last", [ProposerError("No quota."), "only a string"])
def test_a_proposer_that_gives_up_loses_nothing(judged, last):
    def proposer(*_):
        yield Proposal("# 1 1 \ud800\n", "\ud800\x1b[2J")
        if isinstance(last, Exception):
            raise last
        yield last

    result = search("z-loss", proposer)
    assert re.search("The proposer stopped. (No quota|A proposer yields)", result.ending)
    assert read_log(result.folder).winner == result.winner == result.finalists[0]


@pytest.mark.parametrize("options", [{"budget": 0}, {"budget": 2.5}, {"proposer": "moves"}])
def test_bad_arguments_are_refused(options):
    with pytest.raises(SearchError, match="not"):
        search("z-loss", **options)
    assert not Path("searches").exists()


def test_searches_never_share_a_folder(judged):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: search("z-loss", rounds([f"{n} {n}"])), range(1, 9)))
    assert sorted(result.folder.name for result in results) == [f"z-loss-{n}" for n in range(1, 9)]
    assert [read_log(result.folder).winner.cost for result in results] == list(range(1, 9))


def test_an_interrupt_keeps_the_log_and_names_the_best_so_far(judged, capsys):
    with pytest.raises(KeyboardInterrupt):
        search("z-loss", rounds(["2 2", "1 1"], ["3 3", "interrupt"]))
    kept = read_log("searches/z-loss-1")
    assert ([one.cost for one in kept.attempts], kept.winner, kept.ending) == ([2, 1, 3], None, "")
    assert str(Path("candidates/02.py")) in capsys.readouterr().out


@pytest.mark.parametrize("room", range(9))
def test_a_full_disk_names_the_file_and_leaves_whole_ones(judged, room):
    with full_disk(after=room), pytest.raises(OSError, match="No space") as raised:
        search("z-loss", rounds(["2 2", "1 1"]))
    assert "z-loss-1" in raised.value.filename and read_log("searches/z-loss-1").task == "z-loss"
    assert all(re.search(r"# \d \d\n$", path.read_text("utf-8")) for path in Path().rglob("*.py"))
    assert not list(Path().rglob("*.tmp"))


SAMPLE = Path(__file__).parents[2] / "formats/1/search.jsonl"  # never to be edited: every release must read it


def test_the_first_format_still_opens():
    result = read_log(SAMPLE)
    assert (result.task, len(result.attempts), result.winner.number) == ("norm", 7, 7)
    assert [one.report.reason for one in result.attempts if not one.report.accepted] == ["wrong_values"]
    assert result.winner.cost < result.attempts[0].cost and "def candidate" in result.winner.proposal.source


def test_a_log_cut_anywhere_gives_its_whole_lines():
    content, path = SAMPLE.read_bytes(), Path("log.jsonl")
    for size in random.Random(0).sample(range(content.index(b"\n"), len(content)), 50):
        path.write_bytes(content[:size])
        result = read_log(path)
        assert len(result.attempts + result.finalists) == min(8, content[: size + 1].count(b"\n") - 1)


def test_a_log_saved_on_windows_is_the_same():
    Path("log.jsonl").write_text(SAMPLE.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert read_log(".").attempts == read_log(SAMPLE).attempts


@pytest.mark.parametrize(
    ("content", "message"),
    [("", "holds no search"), ("hello\n", "not a search's log"), ('{"format": 2}\n', "format 2.*Upgrade")],
)
def test_another_file_is_refused(content, message):
    Path("log.jsonl").write_text(content)
    with pytest.raises(SearchError, match=message):
        read_log("log.jsonl")


def test_a_damaged_log_opens_or_is_explained():
    rng, refused = random.Random(0), 0
    lines = [json.loads(line) for line in SAMPLE.read_text().splitlines()]
    for _ in range(50):
        scrambled = "".join(json.dumps(scramble(line, rng)) + "\n" for line in lines).encode()
        for content in (damage(SAMPLE.read_bytes(), rng), scrambled):
            Path("log.jsonl").write_bytes(content)
            try:
                assert all(one.cost >= 0 for one in read_log("log.jsonl").attempts)
            except SearchError:
                refused += 1
    assert 0 < refused < 100


def invoke(*arguments):
    return CliRunner().invoke(app, ["search", *arguments], catch_exceptions=False)


def test_the_command_says_that_nothing_was_timed():
    with quick_judge.use():
        done = invoke("z-loss", "--out", "my results")
    assert done.exit_code == 0 and "There is no GPU, so nothing was timed" in done.output
    assert done.output.rstrip().endswith(str(Path("my results/z-loss-1/winner.py")))


def test_the_command_fails_with_no_winner():
    Path("wrong.py").write_text(quick_judge.examples()[0].replace("x * rstd", "x / rstd"))
    with quick_judge.use():
        assert invoke("wrong.py").exit_code == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nothing"], "one of: clamped-expert"),
        (["z-loss", "--model", "m"], "needs both"),
        (["z-loss", "--max-tokens", "5"], "needs both"),
        (["z-loss", "--endpoint", "nonsense", "--model", "m"], "http"),
    ],
)
def test_the_command_explains_a_mistake(arguments, message):
    done = invoke(*arguments)
    assert done.exit_code and message in done.output and not Path("searches").exists()


def test_the_manuals_examples_run():
    with quick_judge.use():
        exec("\n".join(quick_judge.examples()[1:]), {})
    assert "tile_m=64" in read_log("searches/gated-residual-2").attempts[1].proposal.source


def test_the_table_gives_ratios_and_losses(judged):
    result = search("z-loss", rounds(["2 2", "1 1"]))
    winner, unfused = (
        Report("z-loss", True, card="a card", error=0.002, launches=3, ms={"candidate": ms, "floor": 1, "compile": 1.2})
        for ms in (1.5, 3)
    )
    lines = search_tasks.table([(result, [winner, unfused]), (result, [])]).splitlines()
    assert lines[2] == "| `z-loss` | 1.500 | 1.25 | 1.50 | 3.00 | 3 | 2.0e-03 | 2 |"
    assert "no winner" in lines[3] and lines[-1].startswith("a card; coda-mini")


@pytest.mark.slow
def test_with_the_real_verifier_the_row_scale_moves_and_gamma_does_not():
    Path("norm.py").write_text(quick_judge.examples()[0])
    result = search("norm.py")
    assert [one.proposal.note for one in result.attempts if not one.report.accepted] == [
        "carry `normed * gamma` past `h @ w_up.T`"
    ]
    assert "return acc * rstd" in result.winner.proposal.source and ".apply" not in result.winner.proposal.source
    assert verify("norm.py", result.folder / "winner.py", peers=False, sandbox=False).accepted


@pytest.mark.slow
@pytest.mark.parametrize("name", shipped())
def test_the_real_verifier_accepts_each_shipped_tasks_winner(name):
    with quick_judge.use():
        result = search(name)
    report = verify(name, result.folder / "winner.py", peers=False, sandbox=False)
    assert report.accepted, report


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_command_keeps_its_log_and_leaves_no_process(number):
    command = [sys.executable, "-m", "coda_mini", "search", "z-loss"]
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        assert any("on its own" in line for line in iter(process.stdout.readline, ""))
        children = process.children(recursive=True)
        process.send_signal(number)
        output = process.stdout.read()
    assert process.returncode == 130 and "The best so far" in output and "Traceback" not in output
    assert children and not psutil.wait_procs(children, timeout=10)[1]
    assert read_log("searches/z-loss-1").attempts[0].report.accepted
