"""The `Gate` step of the workflow in docs/gate.md, run as GitHub runs a step."""

import os
import re
import sys
from pathlib import Path

import pytest
import yaml

from support.cli import run_cli, write
from support.runs import make_run

PAGE = Path(__file__).parents[2] / "docs" / "gate.md"


@pytest.mark.parametrize(
    ("options", "status", "headline"),
    [
        ({}, 0, "Gate passed"),
        ({"scale": {("add", "fast@head"): 1.2}}, 1, "Gate failed"),
        ({"rounds": 2, "noise": 0.05}, 0, "Gate undecided"),
    ],
)
def test_only_a_failure_stops_the_job(tmp_path, options, status, headline):
    workflow = yaml.safe_load(re.search(r"```yaml\n(.*?)```", PAGE.read_text("utf-8"), re.S)[1])
    steps = workflow["jobs"]["gate"]["steps"]
    (script,) = (step["run"] for step in steps if step.get("name") == "Gate")
    make_run(tmp_path / "results/ci", costs={"fast@base": 100, "fast@head": 100}, **options)
    write(tmp_path / "bench/budgets.toml", '[[budget]]\nscenario = "*"\nmax_counts.misses = 0')
    env = {
        "GITHUB_STEP_SUMMARY": "summary.md",
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }

    result = run_cli(script, cwd=tmp_path, env=env, command=("bash", "-e", "-c")).expect(status)

    assert headline in (tmp_path / "summary.md").read_text("utf-8")
    assert ("::warning::" in result.stdout) == (headline == "Gate undecided")
    assert (tmp_path / steps[-1]["with"]["output-file-path"]).exists()
