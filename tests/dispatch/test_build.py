"""Compiling and caching the extension. A script stands in for the compiler."""

import multiprocessing
import os
import signal
import time

import pytest
import torch

from dtdispatch import _plugins
from dtdispatch._fast import build

COMPILER = """#!/bin/sh
echo run >> "$0.log"
while [ "$1" != -o ]; do shift; done
echo half > "$2"
while [ -e "$0.stall" ]; do sleep 0.05; done
[ ! -e "$0.fail" ] || { echo "module.cpp: no luck" >&2; exit 1; }
sleep 0.2
echo whole > "$2"
"""
FORK = multiprocessing.get_context("fork")


class Compiler:
    def __init__(self, path):
        self.path = path
        path.write_text(COMPILER)
        path.chmod(0o755)

    def flag(self, name):
        return self.path.with_suffix(f".{name}")

    @property
    def runs(self):
        return len(self.flag("log").read_text().split()) if self.flag("log").exists() else 0


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    made = Compiler(tmp_path / "cxx")
    monkeypatch.setenv("CXX", str(made.path))
    monkeypatch.setenv("DTDISPATCH_CACHE_DIR", str(tmp_path / "cache é"))
    return made


def test_it_compiles_once_and_says_so(compiler, capsys):
    first = build.ensure_built()
    assert "compiling" in capsys.readouterr().err
    assert build.ensure_built() == first
    assert (compiler.runs, capsys.readouterr().err) == (1, "")


def test_eight_ranks_at_once_compile_once(compiler):
    barrier, found = FORK.Barrier(8), FORK.SimpleQueue()

    def rank():
        barrier.wait()
        found.put(build.ensure_built().read_text())

    ranks = [FORK.Process(target=rank) for _ in range(8)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    assert [process.exitcode for process in ranks] == [0] * 8
    assert [found.get() for _ in ranks] == ["whole\n"] * 8
    assert compiler.runs == 1


def test_a_killed_build_leads_to_a_new_one(compiler):
    compiler.flag("stall").touch()
    builder = FORK.Process(target=build.ensure_built)
    builder.start()
    while not compiler.runs:
        time.sleep(0.02)
    os.kill(builder.pid, signal.SIGKILL)  # its compiler lives on
    compiler.flag("stall").unlink()
    builder.join()
    binary = build.ensure_built()
    assert (binary.read_text(), compiler.runs) == ("whole\n", 2)
    assert not list(binary.parent.glob("building-*"))


@pytest.mark.parametrize("damage", ["", "whol", "other\n"])
def test_a_damaged_binary_is_built_again(compiler, damage):
    build.ensure_built().write_text(damage)
    assert (build.ensure_built().read_text(), compiler.runs) == ("whole\n", 2)


def test_another_torch_gets_its_own_binary(compiler, monkeypatch):
    before = build.ensure_built()
    monkeypatch.setattr(torch.version, "git_version", "0" * 40)
    assert build.ensure_built().parent != before.parent
    assert compiler.runs == 2


def test_changed_sources_get_their_own_binary(compiler, monkeypatch, tmp_path):
    monkeypatch.setattr(build, "SOURCES", tmp_path)
    for text in ("one", "two"):
        (tmp_path / "stage.h").write_text(text)
        build.ensure_built()
    assert compiler.runs == 2


def test_a_failed_build_shows_the_compilers_words_and_leaves_no_binary(compiler):
    compiler.flag("fail").touch()
    with pytest.raises(build.BuildError, match="no luck"):
        build.ensure_built()
    compiler.flag("fail").unlink()
    assert build.ensure_built().read_text() == "whole\n"


def test_a_compiler_is_needed_only_to_build(compiler, monkeypatch):
    with monkeypatch.context() as without:
        without.setenv("CXX", "no-such-compiler")
        assert "apt install g++" in _plugins.FAST.unavailable()
        with pytest.raises(build.BuildError, match="no-such-compiler"):
            build.ensure_built()
    binary = build.ensure_built()
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert (_plugins.FAST.unavailable(), build.ensure_built()) == (None, binary)


def test_a_cache_that_cannot_be_made_names_the_remedy(compiler, monkeypatch):
    monkeypatch.setenv("DTDISPATCH_CACHE_DIR", str(compiler.path / "below a file"))
    with pytest.raises(build.BuildError, match="DTDISPATCH_CACHE_DIR"):
        build.ensure_built()
