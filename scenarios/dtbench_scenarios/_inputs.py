"""The inputs that most scenarios share: small enough that dispatch, not arithmetic, is the cost."""

from collections.abc import Callable

import torch
from torch.distributed.tensor import Shard

from dtbench import Context

SIDE = 8


def sharded(ctx: Context, *, requires_grad: bool = False) -> torch.Tensor:
    """A matrix sharded by rows, of which every rank holds 8x8."""
    return ctx.tensor((SIDE * ctx.mesh.size(), SIDE), Shard(0), requires_grad=requires_grad)


def replicated(ctx: Context, *, requires_grad: bool = False) -> torch.Tensor:
    """An 8x8 matrix that every rank holds whole."""
    return ctx.tensor((SIDE, SIDE), requires_grad=requires_grad)


def whole(ctx: Context) -> Callable[[], object]:
    """The reference of a scenario that gives `sharded` back as it is."""
    full = sharded(ctx)
    return lambda: full
