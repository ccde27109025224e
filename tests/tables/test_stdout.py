"""A reader that leaves does not change the exit status, and a full disk is a one-line error."""

import os
import subprocess

import pytest

from support.cli import COMMAND
from support.runs import make_run

pytestmark = pytest.mark.parametrize("command", ["compare", "report"])


def run_into(stdout, command, folder):
    make_run(folder / "run")
    # Unbuffered, /dev/full refuses even an empty write, which a full disk does not.
    env = {**os.environ, "PYTHONUNBUFFERED": ""}
    return subprocess.run(
        [*COMMAND, command, "run"],
        cwd=folder,
        env=env,
        stdout=stdout,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_a_closed_pipe(command, tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as pipe:
        done = run_into(pipe, command, tmp_path)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_full_disk(command, tmp_path):
    with os.fdopen(os.open("/dev/full", os.O_WRONLY), "w") as full:
        done = run_into(full, command, tmp_path)
    assert done.returncode == 3
    (line,) = done.stderr.splitlines()
    assert "cannot write to standard output" in line
