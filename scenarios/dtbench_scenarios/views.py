"""Views: no arithmetic at all, so dispatch and the new wrapper are the whole cost."""

from collections.abc import Callable

from dtbench import Context, scenario
from dtbench_scenarios._inputs import sharded


@scenario(tags=["views", "ladder"])
def detach(ctx: Context) -> Callable[[], object]:
    """x.detach(), the cheapest op there is."""
    x = sharded(ctx)
    return lambda: x.detach()


@scenario(tags=["views", "ladder"])
def view(ctx: Context) -> Callable[[], object]:
    """x.view(rows, 2, 4), whose sizes must be rewritten for the shard."""
    x = sharded(ctx)
    rows = x.shape[0]
    return lambda: x.view(rows, 2, 4)


@scenario(tags=["views"])
def t(ctx: Context) -> Callable[[], object]:
    """x.t(), which moves the sharded dimension."""
    x = sharded(ctx)
    return lambda: x.t()


@scenario(tags=["views", "heavy"])
def slice_columns(ctx: Context) -> Callable[[], object]:
    """x[:, 2:6], a view with an offset, by way of Python indexing."""
    x = sharded(ctx)
    return lambda: x[:, 2:6]
