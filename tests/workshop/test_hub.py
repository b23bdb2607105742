"""What the hub's commands refuse. try_real_hub.py runs them for real."""

import os
import sys

import pytest

from coda_mini.workshop import hub


@pytest.fixture(autouse=True)
def root_that_runs_nothing(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(hub, "learners", lambda: ["seat01"])
    monkeypatch.setattr(hub, "_run", lambda command, *_, **__: pytest.fail(f"ran {command}"))


@pytest.mark.parametrize("name", ["", "Ana", "ana müller", "-r", "a:b", "ana\n", "../ana", "a" * 32])
def test_one_bad_name_stops_everything(name):
    with pytest.raises(hub.HubError, match="cannot be a login"):
        list(hub.add(["seat02", name]))


def test_an_account_that_is_not_a_learners_is_neither_taken_over_nor_removed(tmp_path):
    with pytest.raises(hub.HubError, match="already an account"):
        list(hub.add(["root"]))
    with pytest.raises(hub.HubError, match="Not in the room: root"):
        hub.remove(["seat01", "root"], tmp_path)


def test_a_removed_learners_login_cannot_outlive_their_account(tmp_path, monkeypatch):
    commands = []
    monkeypatch.setattr(hub, "_run", commands.append)
    (tmp_path / "jupyterhub.sqlite").touch()
    hub.remove(["seat01"], tmp_path)
    assert commands == [["userdel", "--remove", "seat01"]] and not any(tmp_path.iterdir())


def test_nothing_is_removed_under_a_running_hub(tmp_path):
    (tmp_path / "jupyterhub.sqlite").touch()
    running = hub._claim(tmp_path)
    with pytest.raises(hub.HubError, match="Stop it first"):
        hub.remove(["seat01"], tmp_path)
    os.close(running)
    assert (tmp_path / "jupyterhub.sqlite").exists()


def test_earlier_work_is_not_collected_over(tmp_path):
    (tmp_path / "seat01").mkdir()
    with pytest.raises(hub.HubError, match="not empty"):
        list(hub.collect(tmp_path))


def test_without_root_it_says_to_use_sudo(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    with pytest.raises(hub.HubError, match="sudo"):
        list(hub.add(["seat02"]))
