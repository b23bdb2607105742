import pytest
import torch
from IPython import display

import coda_mini as coda
from coda_mini.course.race_table import Race
from tests.measure.simulated_gpu import made_up_record


def recorded(**changes):
    return Race(made_up_record(**changes), live=False)


@pytest.mark.parametrize(
    ("race", "headline"),
    [
        (recorded(), "fused is 1.82× faster than eager, and 1.36× faster than torch.compile"),
        (
            recorded().focus("fused", "unfused"),
            "fused is 1.45× faster than unfused, and 1.36× faster than torch.compile",
        ),
        (recorded().focus("unfused"), "unfused is 1.25× faster than eager, and 1.07× slower than torch.compile"),
        (recorded(ms={"eager": 4.0, "torch.compile": 1.0}), "torch.compile is 4.0× faster than eager"),
        (recorded(ms={"eager": 2.23, "fused": 2.2}), "fused is level with eager"),
        (recorded(ms={"eager": 2.28, "fused": 2.2}), "fused is level with eager"),  # within fused's quartiles
        (recorded(ms={"eager": 4.0}), "Recorded earlier, not timed here: 16,384 tokens, d 2048"),
    ],
)
def test_the_headline_states_a_win_a_loss_or_a_tie(race, headline):
    assert race.headline == headline


def test_with_no_times_the_headline_compares_bytes():
    x = torch.ones(64)
    race = coda.race({"twice": lambda x: x * 2 * 2, "once": lambda x: x * 4}, x)
    assert race.headline == "once moves 50% as many bytes as twice"
    assert coda.race({"eager": torch.sin, "mine": torch.sin}, x).headline == "mine moves the same bytes as eager"


def test_focus_chooses_the_bars_and_the_table_keeps_everyone():
    race = recorded().focus("fused", floor=False)
    assert race.bars == ["eager", "torch.compile", "fused"]
    assert [row[0] for row in race.table[1:]] == ["eager", "torch.compile", "unfused", "fused", "floor"]
    assert "predicted 1.2 GB" in recorded().focus("fused", "unfused").prediction[0]
    with pytest.raises(ValueError, match="no contestant 'fuzed'"):
        race.focus("fuzed")


def test_a_contestant_with_no_record_gets_no_time_and_is_not_hidden():
    with coda.traffic() as counted:
        torch.ones(4).sin()
    race = Race(made_up_record(), live=False, counts={"mine": counted})
    assert race.focus("fused").bars[-1] == "mine"
    assert race.focus("mine").headline.startswith("Recorded earlier, not timed here")


def test_a_notebook_gets_the_chart_and_then_a_folded_table_with_names_as_text(monkeypatch):
    shown = []
    monkeypatch.setattr(display, "publish_display_data", lambda data, metadata=None: shown.append(data))
    coda.race({"eager": torch.sin, "<b>mine": torch.sin}, torch.ones(4))._ipython_display_()
    chart, table = shown
    assert "image/png" in chart and "text/html" not in chart
    assert table["text/html"].startswith("<details>") and "<td>&lt;b&gt;mine</td>" in table["text/html"]
