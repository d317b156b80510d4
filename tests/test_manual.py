"""The code in the README, the docs and the examples runs as written."""

import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def run(script, directory, *arguments):
    result = subprocess.run(
        [sys.executable, script, *arguments], cwd=directory, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", [p for p in PAGES if "```python" in p.read_text()], ids=str)
def test_a_page_runs(page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(PYTHON_BLOCK.findall(page.read_text())))
    run("page.py", tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_links_to_files_that_exist(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_an_example_runs(example, tmp_path):
    if "stable_worldmodel" in example.read_text() and not find_spec("stable_worldmodel"):
        pytest.skip("requires stable-worldmodel, installed with --no-deps")
    run(example, tmp_path, *(["--quick"] if "--quick" in example.read_text() else []))
