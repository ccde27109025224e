"""Pointwise ops on inputs that are placed alike."""

from collections.abc import Callable

import torch.nn.functional as F

from dtbench import Context, scenario
from dtbench_scenarios._inputs import sharded


@scenario(tags=["pointwise", "ladder"])
def add(ctx: Context) -> Callable[[], object]:
    """x + y."""
    x, y = sharded(ctx), sharded(ctx)
    return lambda: x + y


@scenario(tags=["pointwise"])
def mul_scalar(ctx: Context) -> Callable[[], object]:
    """x * 2.0, where the number reaches the dispatcher as a plain tensor."""
    x = sharded(ctx)
    return lambda: x * 2.0


@scenario(tags=["pointwise", "heavy"])
def silu(ctx: Context) -> Callable[[], object]:
    """F.silu(x), an activation called as a function."""
    x = sharded(ctx)
    return lambda: F.silu(x)
