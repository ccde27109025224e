"""Ops that return or take a list of tensors, along the dimension that is not sharded."""

from collections.abc import Callable

import torch

from dtbench import Context, scenario
from dtbench_scenarios._inputs import sharded


@scenario(tags=["lists", "ladder"])
def split(ctx: Context) -> Callable[[], object]:
    """x.split(2, dim=1): four views."""
    x = sharded(ctx)
    return lambda: x.split(2, dim=1)


@scenario(tags=["lists"])
def chunk(ctx: Context) -> Callable[[], object]:
    """x.chunk(2, dim=1): two views."""
    x = sharded(ctx)
    return lambda: x.chunk(2, dim=1)


@scenario(tags=["lists"])
def unbind(ctx: Context) -> Callable[[], object]:
    """x.unbind(1): eight views."""
    x = sharded(ctx)
    return lambda: x.unbind(1)


@scenario(tags=["lists"])
def cat(ctx: Context) -> Callable[[], object]:
    """torch.cat of four tensors."""
    parts = [sharded(ctx) for _ in range(4)]
    return lambda: torch.cat(parts, dim=1)


@scenario(tags=["lists", "heavy"])
def stack(ctx: Context) -> Callable[[], object]:
    """torch.stack of four tensors, which moves the sharded dimension."""
    parts = [sharded(ctx) for _ in range(4)]
    return lambda: torch.stack(parts)
