"""Random ops. Their values depend on the sharding, so they have no reference."""

from collections.abc import Callable

import torch.nn.functional as F

from dtbench import Context, scenario
from dtbench_scenarios._inputs import sharded


@scenario(tags=["random"], reference=None)
def uniform_(ctx: Context) -> Callable[[], object]:
    """x.uniform_()."""
    x = sharded(ctx)
    return lambda: x.uniform_()


@scenario(tags=["random", "heavy"], reference=None)
def dropout(ctx: Context) -> Callable[[], object]:
    """F.dropout(x, 0.1)."""
    x = sharded(ctx)
    return lambda: F.dropout(x, 0.1)
