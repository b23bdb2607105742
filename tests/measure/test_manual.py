import runpy

from tests.manual.pages import blocks


def test_the_examples_run(tmp_path):
    script = tmp_path / "examples.py"
    script.write_text("\n".join(blocks("performance.md", "python")), encoding="utf-8")
    found = runpy.run_path(str(script))
    assert list(found["result"].counts) == ["eager", "mine"]
    assert found["t"].launches == 3 and found["report"].registers > 0
