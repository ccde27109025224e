"""The same call on meshes of more and more dimensions, sharded along all of them.

A mesh is 2 x ... x 2 x the rest. With four ranks the third dimension has one rank, so use
``--world fake:8`` or more for a real one.
"""

from collections.abc import Callable

import torch

from dtbench import Context, scenario
from dtbench_scenarios._inputs import replicated, sharded

DIMENSIONS = [1, 2, 3]


def _use_mesh(ctx: Context, mesh_dims: int) -> None:
    ctx.use_mesh(*[2] * (mesh_dims - 1), -1)


@scenario(tags=["scaling", "heavy"], params={"mesh_dims": DIMENSIONS})
def mesh_add(ctx: Context, mesh_dims: int) -> Callable[[], object]:
    """x + y on a mesh of that many dimensions."""
    _use_mesh(ctx, mesh_dims)
    x, y = sharded(ctx), sharded(ctx)
    return lambda: x + y


@scenario(tags=["scaling", "heavy"], params={"mesh_dims": DIMENSIONS})
def mesh_mm(ctx: Context, mesh_dims: int) -> Callable[[], object]:
    """torch.mm(x, weight) on a mesh of that many dimensions."""
    _use_mesh(ctx, mesh_dims)
    x, weight = sharded(ctx), replicated(ctx)
    return lambda: torch.mm(x, weight)
