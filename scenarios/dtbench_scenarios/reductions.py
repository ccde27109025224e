"""Reductions. One over the sharded dimension gives a Partial, and no collective yet."""

from collections.abc import Callable

from dtbench import Context, scenario
from dtbench_scenarios._inputs import sharded


@scenario(tags=["reductions"])
def sum(ctx: Context) -> Callable[[], object]:
    """x.sum(), which leaves a Partial."""
    x = sharded(ctx)
    return lambda: x.sum()


@scenario(tags=["reductions"])
def mean(ctx: Context) -> Callable[[], object]:
    """x.mean(dim=1, keepdim=True), which stays sharded."""
    x = sharded(ctx)
    return lambda: x.mean(dim=1, keepdim=True)
