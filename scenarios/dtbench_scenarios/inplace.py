"""In-place ops, which return their first argument and build no wrapper."""

from collections.abc import Callable

from dtbench import Context, scenario
from dtbench_scenarios._inputs import sharded


@scenario(tags=["inplace", "ladder"])
def add_(ctx: Context) -> Callable[[], object]:
    """x.add_(y)."""
    x, y = sharded(ctx), sharded(ctx)
    return lambda: x.add_(y)


@scenario(tags=["inplace"])
def copy_(ctx: Context) -> Callable[[], object]:
    """x.copy_(y)."""
    x, y = sharded(ctx), sharded(ctx)
    return lambda: x.copy_(y)
