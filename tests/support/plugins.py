"""Installs a third party's distribution where a test's subprocesses will find it."""

from pathlib import Path

from support.cli import write

# The start of a module that defines implementations.
IMPLEMENTATION = """
import contextlib


class Base:
    def unavailable(self):
        return None

    def activate(self):
        return contextlib.nullcontext()

    def clear_cache(self):
        pass

    def counters(self):
        return {}
"""


def install(folder: Path, modules, implementations=(), scenarios=()):
    """`modules` maps a name to its source, and the others list entry points.

    Returns the environment variables that put the distribution on the path.
    """
    write(folder / "acme_base.py", IMPLEMENTATION)
    for name, source in modules.items():
        write(folder / f"{name}.py", source)
    info = folder / "acme-1.0.dist-info"
    write(info / "METADATA", "Metadata-Version: 2.1\nName: acme\nVersion: 1.0\n")
    lines = ["[dtbench.implementations]", *implementations, "[dtbench.scenarios]", *scenarios]
    write(info / "entry_points.txt", "\n".join(lines) + "\n")
    return {"PYTHONPATH": str(folder)}
