"""Matrix products of a sharded batch with a replicated weight."""

from collections.abc import Callable

import torch
import torch.nn.functional as F

from dtbench import Context, scenario
from dtbench_scenarios._inputs import SIDE, replicated, sharded


@scenario(tags=["matmul"])
def mm(ctx: Context) -> Callable[[], object]:
    """torch.mm(x, weight)."""
    x, weight = sharded(ctx), replicated(ctx)
    return lambda: torch.mm(x, weight)


@scenario(tags=["matmul", "heavy"])
def linear(ctx: Context) -> Callable[[], object]:
    """F.linear(x, weight, bias), which torch turns into two ops."""
    x, weight, bias = sharded(ctx), replicated(ctx), ctx.tensor((SIDE,))
    return lambda: F.linear(x, weight, bias)
