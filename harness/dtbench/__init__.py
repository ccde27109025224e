"""Measure, explain and gate the CPU cost of PyTorch DTensor dispatch."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dtbench.plugins import Implementation
    from dtbench.scenarios.context import Context
    from dtbench.scenarios.definition import scenario

__all__ = ["Context", "Implementation", "scenario"]

# Loaded on first use: `Context` needs torch, which the command line must not import, and every
# pytest session imports this package for its fixture.
_HOMES = {
    "Context": "scenarios.context",
    "Implementation": "plugins",
    "scenario": "scenarios.definition",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name in _HOMES:
            return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
