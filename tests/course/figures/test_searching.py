"""The figures of lesson 18."""

import pytest

from coda_mini.course.figures import searching
from coda_mini.judge.search.proposals import Attempt, Proposal
from coda_mini.judge.verifier import Report

SOURCE = "def candidate(a, w):\n    return coda.gemm(a, w)  # costs $1 or $^\n"
REJECTED = Report("made-up", False, "unstable")


def attempts(*reports):
    return [Attempt(Proposal(SOURCE, f"move `{n}`"), report, n, 1) for n, report in enumerate(reports, start=1)]


@pytest.mark.parametrize(
    ("reports", "best", "title"),
    [
        ([Report("made-up", True, bytes=n) for n in (5000, 7000, 2000)], [5, 5, 5, 2], "Counted, not timed"),
        (
            [Report("made-up", True, card="a card", bytes=1, ms={"candidate": ms, "floor": 2.0}) for ms in (6, 4, 5)],
            [3, 3, 2, 2],
            "Timed on a card",
        ),
    ],
    ids=["bytes", "time"],
)
def test_the_line_is_the_best_so_far_and_a_rejection_has_no_score(reports, best, title, monkeypatch):
    figures = []
    monkeypatch.setattr(searching.style, "_small_png", lambda figure: figures.append(figure) or b"")
    searching.progress(attempts(reports[0], REJECTED, *reports[1:]))
    chart = figures[0].axes[0]
    line, _, crosses = chart.lines
    assert list(line.get_ydata()) == best and chart.get_title("left").startswith(title)
    assert list(crosses.get_xdata()) == [2]
    assert (chart.get_yticks()[-1], chart.get_yticklabels()[-1].get_text()) == (crosses.get_ydata()[0], "no score")


def test_the_slider_names_each_proposal_and_its_verdict():
    tried = attempts(Report("made-up", True, bytes=5000), REJECTED)
    explorer = searching.progress(tried)
    assert explorer.picture.alt.endswith("1. move 1: accepted")
    explorer.controls["chosen"].index = 1
    assert explorer.picture.alt.endswith("2. move 2: rejected (unstable)")


def test_a_search_with_nothing_accepted_says_so():
    with pytest.raises(ValueError, match="No attempt was accepted"):
        searching.progress(attempts(REJECTED))
