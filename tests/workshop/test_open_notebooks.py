"""Against a stand-in for Jupyter's server. tests/notebooks/test_learners_work.py asks a real one."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from coda_mini.workshop import course_copy, open_notebooks
from coda_mini.workshop.open_notebooks import ServerSilent, is_open
from tests.sample_course import NAME, edit, write_course


class Sessions(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.headers["Authorization"] == "token secret" else 403)
        self.end_headers()
        listed = [{"path": path, "kernel": {"connections": count}} for path, count in self.server.browsers.items()]
        self.wfile.write(json.dumps(listed).encode())


@pytest.fixture
def server(tmp_path, monkeypatch):
    """It serves `tmp_path`, and `browsers` says how many are connected to each notebook."""
    monkeypatch.setenv("JUPYTER_RUNTIME_DIR", str(tmp_path))
    with HTTPServer(("127.0.0.1", 0), Sessions) as server:
        server.browsers = {"a.ipynb": 1, "closed.ipynb": 0}
        described = {"url": f"http://127.0.0.1:{server.server_port}/", "token": "secret", "root_dir": str(tmp_path)}
        (tmp_path / "jpserver-1.json").write_text(json.dumps(described | {"pid": os.getpid()}))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_notebook_is_open_while_a_browser_is_connected(server, tmp_path):
    (tmp_path / "jpserver-2.json").touch()  # a server that is starting
    (tmp_path / "link").symlink_to(tmp_path)
    names = ["a.ipynb", "link/a.ipynb", "closed.ipynb", "other/a.ipynb", "../a.ipynb"]
    assert [is_open(tmp_path / name) for name in names] == [True, True, False, False, False]


@pytest.mark.parametrize("change", [{"pid": 2**22 + 1}, {"token": ""}], ids=["killed", "has a password"])
def test_a_server_that_cannot_be_asked_is_passed_over(server, tmp_path, change):
    description = tmp_path / "jpserver-1.json"
    description.write_text(json.dumps(json.loads(description.read_text()) | change))
    assert not is_open(tmp_path / "a.ipynb")


def test_a_suspended_server_may_have_it_open(server, tmp_path, monkeypatch):
    monkeypatch.setattr(open_notebooks, "ANSWER_SECONDS", 0.05)
    server.shutdown()  # it still listens, and never answers
    with pytest.raises(ServerSilent, match=r"may have a\.ipynb open"):
        is_open(tmp_path / "a.ipynb")


def test_an_upgrade_renews_or_removes_a_notebook_only_once_it_is_closed(server, tmp_path, monkeypatch):
    source, copy = write_course(tmp_path / "source"), tmp_path / "copy"
    monkeypatch.setattr(course_copy, "SOURCE", source)
    course_copy.update(copy)
    renewed, removed = f"solutions/{NAME}", course_copy.FIRST_LESSON
    edit(source / renewed, "Größe", "Size")
    (source / removed).unlink()

    server.browsers = {f"copy/{renewed}": 1, f"copy/{removed}": 1}
    assert course_copy.update(copy) == [renewed]
    assert "Größe" in (copy / renewed).read_text() and (copy / removed).exists()
    server.browsers = {}
    assert course_copy.update(copy) == []
    assert "Size" in (copy / renewed).read_text() and not (copy / removed).exists()
