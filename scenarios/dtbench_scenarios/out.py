"""Ops that write to ``out=`` tensors and return them."""

from collections.abc import Callable

import torch
from torch.distributed.tensor import Shard

from dtbench import Context, scenario
from dtbench_scenarios._inputs import SIDE, sharded


@scenario(tags=["out", "ladder"])
def add_out(ctx: Context) -> Callable[[], object]:
    """torch.add(x, y, out=z)."""
    x, y, z = sharded(ctx), sharded(ctx), sharded(ctx)
    return lambda: torch.add(x, y, out=z)


@scenario(tags=["out"])
def max_out(ctx: Context) -> Callable[[], object]:
    """torch.max(x, dim=1, out=(values, indices)): two outputs."""
    x = sharded(ctx)
    rows = (SIDE * ctx.mesh.size(),)
    outputs = ctx.tensor(rows, Shard(0)), ctx.tensor(rows, Shard(0), dtype=torch.int64)
    return lambda: torch.max(x, dim=1, out=outputs)
