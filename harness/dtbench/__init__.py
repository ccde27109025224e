"""Measure, explain and gate the CPU cost of PyTorch DTensor dispatch."""

from typing import TYPE_CHECKING

from dtbench.plugins import Implementation
from dtbench.scenarios.definition import scenario

if TYPE_CHECKING:
    from dtbench.scenarios.context import Context

__all__ = ["Context", "Implementation", "scenario"]

if not TYPE_CHECKING:

    def __getattr__(name):
        # `Context` needs torch, which the command line must not import.
        if name == "Context":
            from dtbench.scenarios.context import Context

            return Context
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
