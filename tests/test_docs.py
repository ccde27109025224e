"""Runs the examples of README.md and docs/.

A page's `python` and `sh` blocks run in order, in one scratch folder. A block whose first line is
`# file: NAME` is saved under that name instead, and one that follows `<!-- not run: REASON -->` is
left out.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(
    r"^(?P<skip><!-- not run: .+ -->\n)?```(?P<language>\w*)\n(?P<body>(?:.*\n)*?)```$",
    re.MULTILINE,
)
FILE = re.compile(r"# file: (.+)\n")
LINK = re.compile(r"\]\((?!\w+:|#)([^)#\s]+)")
PROGRAMS = {"python": [sys.executable], "sh": ["bash", "-euo", "pipefail"]}


def run_examples(text, folder):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for number, block in enumerate(BLOCK.finditer(text)):
        if block["skip"]:
            continue
        if file := FILE.match(block["body"]):
            (folder / file[1]).parent.mkdir(parents=True, exist_ok=True)
            (folder / file[1]).write_text(block["body"], encoding="utf-8")
        elif program := PROGRAMS.get(block["language"]):
            script = folder / f"example_{number}"
            script.write_text(block["body"], encoding="utf-8")
            done = subprocess.run(
                [*program, script],
                cwd=folder,
                env={**os.environ, "PATH": path},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
            )
            assert done.returncode == 0, f"{block['body']}\n{done.stdout}\n{done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    run_examples(page.read_text(encoding="utf-8"), tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    assert [link for link in LINK.findall(prose) if not (page.parent / link).exists()] == []


def test_a_failing_example_is_noticed(tmp_path):
    page = "```toml\n# file: a.toml\n```\n<!-- not run: why -->\n```sh\nexit 1\n```\n"
    run_examples(page + "```sh\ntest -f a.toml\n```\n", tmp_path)
    with pytest.raises(AssertionError, match="missing"):
        run_examples("```sh\ntest -f missing\ntrue\n```\n", tmp_path)
