"""Every fenced block in the manual, by its first words, with the test that runs it or the reason that none does.

test_names.py parses our own commands in every block, whether it runs or not.
"""

import re

import pytest

from tests.manual.pages import PAGES, ROOT, blocks

COMMANDS = "tests/manual/test_commands.py::test_"
RECIPES = "tests/tools/test_recipes.py::test_"
LIBRARY = "tests/test_manual.py::test_the_examples_run"
MAKE = "tests/test_makefile.py::test_each_make_command_in_the_manual"  # a script stands in for Python
LAB = f"{COMMANDS}each_command_that_opens_jupyterlab_gets_as_far_as_starting_it"
GRADING = f"{COMMANDS}grading_in_the_readme_and_the_graders_page"


def each(test, *starts):
    return dict.fromkeys(starts, test)


RUN = {
    "README.md": {"make lab": MAKE, "import torch": LIBRARY, ".venv/bin/pytest": GRADING},
    "contributing.md": {
        # All but its last line, tools.screenshots, whose steps tests/notebooks/test_browser.py takes.
        "jupytext": f"{RECIPES}editing_a_lesson_as_text_loses_no_cell_tag_or_speaker_note",
        **each(f"{RECIPES}each_example_of_a_stub_has_a_blank_and_no_solution", "@coda.epilogue", "def rms"),
    },
    "epilogues.md": {"import torch": LIBRARY},
    "exercises.md": {
        "✗": f"{COMMANDS}the_sample_of_a_failure_is_what_a_check_prints",
        **each(f"{RECIPES}adding_an_exercise", "import torch", "def centre", "coda.check", "ANSWERS", "python -m"),
    },
    "extending.md": each(
        "tests/compiler/test_extending.py::test_a_new_kind_runs_and_compiles_for_hopper",
        *("class RowMax", "@triton.jit", "import torch"),
    ),
    "figures.md": each(
        "tests/course/figures/test_manual.py::test_the_examples_in_the_manual_run",
        *("from coda_mini.course.figures import shapes", "explorer", "import torch"),
        "from coda_mini.course.figures import block",
    ),
    "grading.md": {"coda-mini grade": GRADING, "python -m": f"{COMMANDS}timing_the_grader_on_a_class_of_one"},
    "install.md": {"make lab": MAKE},
    "library.md": {
        "coda.gemm(": f"{COMMANDS}the_signature_of_gemm_is_the_real_one",
        **each(LIBRARY, "import torch", "from coda_mini import functional", "import transformers"),
    },
    "measuring.md": each(
        "tests/measure/test_manual.py::test_the_examples_run",
        *("import torch", "with coda.traffic", "from coda_mini.measure.memory", "from coda_mini.measure.compile"),
    ),
    "own-exercises.md": each(
        "tests/judge/grading/test_handout.py::test_the_page_from_top_to_bottom",
        *("import torch\n\nfrom", "import torch\n\nimport", "def unit_rows", "coda.check"),
        *("coda-mini grade week3", "coda-mini handout", "coda-mini grade submissions"),
    ),
    "presenting.md": {"coda-mini present": LAB, "python -m": f"{COMMANDS}picturing_the_slides"},
    "search.md": {
        **each(f"{COMMANDS}each_search_with_no_model", "coda-mini search", "import torch"),
        **each("tests/judge/search/test_beam_search.py::test_the_manuals_examples_run", "from coda_mini", "def retile"),
    },
    "verifying.md": {
        **each(f"{COMMANDS}verifying_from_a_terminal", "import coda_mini", "coda-mini verify"),
        "from coda_mini": f"{COMMANDS}verifying_from_python",
        "import torch": "tests/judge/verifier/test_command.py::test_the_manuals_task_works",
    },
    "workshops.md": {"coda-mini export": f"{COMMANDS}exporting"},
}

HUB = "/opt/coda/bin/coda-mini hub"
NOT_RUN = {
    "hub.md": each(
        "needs root, and makes accounts; the last block is a test of these steps that is started by hand",
        *("sudo apt-get", f"sudo {HUB} add", "for name", f"sudo {HUB} start\n", f"sudo {HUB} start --ip"),
        *(f"sudo {HUB} collect", f"sudo {HUB} remove", f"sudo {HUB} start --Spawner", "sudo .venv/bin/pytest"),
    ),
    "install.md": {
        "sudo apt-get": "needs root",
        "PIP_EXTRA_INDEX_URL": "needs PyTorch's index",
        "ssh": "needs a second machine",
        "%pip": "needs Colab",
        "docker": "needs Docker and a download of several GB",
        "conda": "needs a download of several GB",
        "pip install": "needs a download of several GB; tests/test_install.py installs the package alone",
    },
    "language-models.md": each(
        "needs a model and its server; the second block is a test of the first that is started by hand",
        *("pip install", ".venv/bin/pytest"),
    ),
    "measuring.md": {"CODA_MINI_RECORD": "records nothing without a GPU"},
    "performance.md": {"ncu": "needs a GPU and Nsight Compute"},
}


@pytest.mark.parametrize("page", PAGES)
def test_each_block_is_run_or_has_a_reason(page):
    starts = [*RUN.get(page, ()), *NOT_RUN.get(page, ())]
    listed = [next((start for start in starts if code.startswith(start)), code) for code in blocks(page)]
    assert sorted(listed) == sorted(starts), "List each block once, in RUN or in NOT_RUN."


def test_each_page_and_test_that_is_listed_exists():
    assert RUN.keys() | NOT_RUN.keys() <= PAGES.keys()
    for path, name in {tuple(test.split("::")) for tests in RUN.values() for test in tests.values()}:
        assert f"def {name}(" in (ROOT / path).read_text(encoding="utf-8")


def test_the_readme_links_to_every_page():
    linked = re.findall(r"\(docs/([\w-]+\.md)\)", PAGES["README.md"].read_text(encoding="utf-8"))
    assert {"README.md", *linked} == PAGES.keys()
