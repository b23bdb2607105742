import json
import random

import pytest

from coda_mini.course.blanks import has_blank
from coda_mini.workshop import notebook_io
from tests.sample_course import cell, notebook, solutions


@pytest.fixture
def path(tmp_path):
    notebook_io.write(tmp_path / "Ana Müller (1).ipynb", solutions())
    return tmp_path / "Ana Müller (1).ipynb"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_reads_the_same_however_it_was_saved(path, encoding, newline):
    text = path.read_text().replace("\\n", json.dumps(newline)[1:-1]).replace("\n", newline)
    path.write_bytes(text.encode(encoding))
    assert notebook_io.read(path) == solutions()


def test_cells_need_no_ids_or_metadata(path):
    path.write_text('{"cells": [{"cell_type": "code", "source": "x = 1", "metadata": null}]}')
    [only] = notebook_io.read(path)["cells"]
    assert (only["source"], notebook_io.tags(only)) == ("x = 1", [])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b'{"cells": [', "cut short"),
        (b"%PDF-1.7\n\xff\xfe", "not a notebook"),
        (b"[" * 100_000, "not a notebook"),
        (b"[]", "no list of cells"),
        (b'{"cells": [3]}', "cell 1 has no type"),
        (b'{"cells": [{"cell_type": "code", "source": [1]}]}', "cell 1 has no type or no text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_file_is_named_with_the_cause(path, content, cause):
    path.write_bytes(content)
    with pytest.raises(notebook_io.NotebookError, match=f"Müller.*{cause}"):
        notebook_io.read(path)


def test_a_file_past_the_limit_is_refused(path):
    with path.open("wb") as file:
        file.truncate(notebook_io.MAX_BYTES + 1)
    with pytest.raises(notebook_io.NotebookError, match="over 50 MB"):
        notebook_io.read(path)


def test_random_damage_gives_a_notebook_or_a_message(path):
    whole, rng, outcomes = path.read_bytes(), random.Random(0), set()
    for _ in range(300):
        start = rng.randrange(len(whole))
        path.write_bytes(whole[:start] + rng.randbytes(rng.randrange(2)) + whole[start + rng.randrange(1, 9) :])
        try:
            assert all(isinstance(each["source"], str) for each in notebook_io.read(path)["cells"])
            outcomes.add("read")
        except notebook_io.NotebookError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}


def test_half_a_surrogate_pair_survives_writing(path):
    notebook_io.write(path, notebook(cell("# \ud83d")))
    assert notebook_io.read(path)["cells"][0]["source"] == "# \ud83d"


@pytest.mark.parametrize(
    ("source", "blank"),
    [
        ("    def f(x):\n        ...  # YOUR CODE HERE\n        return x", True),
        ("n = ...", True),
        ("def f(): return 1, ...", True),
        ("moves = {'r': True, 'gamma': ...}", True),
        ("y = x[..., None]", False),
        ("y: tuple[int, ...] = (1,)  # ...", False),
        ("def f(:", False),
    ],
)
def test_has_blank(source, blank):
    assert has_blank(source) is blank
