"""Changes of placement. Each floor runs the same collectives by hand."""

from collections.abc import Callable

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate

from dtbench import Context, scenario
from dtbench_scenarios import _collectives
from dtbench_scenarios._inputs import SIDE, sharded


def _pending_sum(ctx: Context, rows: int = SIDE) -> torch.Tensor:
    return ctx.tensor((rows, SIDE), Partial())


def _replicate(ctx: Context, x: torch.Tensor) -> Callable[[], object]:
    if not isinstance(x, DTensor):  # The reference: a full tensor is replicated already.
        return lambda: x
    mesh, placements = ctx.mesh, [Replicate()] * ctx.mesh.ndim
    return lambda: x.redistribute(mesh, placements)


def _summed(ctx: Context) -> Callable[[], object]:
    return _replicate(ctx, _pending_sum(ctx))


def _gathered(ctx: Context) -> Callable[[], object]:
    return _replicate(ctx, sharded(ctx))


def _all_reduce_by_hand(ctx: Context) -> Callable[[], object]:
    term, groups = _pending_sum(ctx), ctx.mesh.get_all_groups()

    def call() -> torch.Tensor:
        total = term.clone()
        for group in groups:
            _collectives.all_reduce_(total, group)
        return total

    return call


def _all_gather_by_hand(ctx: Context) -> Callable[[], object]:
    shard, groups = sharded(ctx), ctx.mesh.get_all_groups()[::-1]

    def call() -> torch.Tensor:
        rows = shard
        for group in groups:
            rows = _collectives.all_gather(rows, 0, group)
        return rows

    return call


def _scatter_and_add_by_hand(ctx: Context) -> Callable[[], object]:
    x, term = sharded(ctx), _pending_sum(ctx, SIDE * ctx.mesh.size())
    groups = ctx.mesh.get_all_groups()

    def call() -> torch.Tensor:
        rows = term
        for group in groups:
            rows = _collectives.reduce_scatter(rows, 0, group)
        return x + rows

    return call


@scenario(tags=["redistribute"], floor=_all_reduce_by_hand, reference=_summed)
def all_reduce(ctx: Context) -> Callable[[], object]:
    """x.redistribute from Partial to Replicate."""
    return _replicate(ctx, _pending_sum(ctx))


@scenario(tags=["redistribute"], floor=_all_gather_by_hand, reference=_gathered)
def all_gather(ctx: Context) -> Callable[[], object]:
    """x.redistribute from Shard(0) to Replicate."""
    return _replicate(ctx, sharded(ctx))


@scenario(tags=["redistribute"], floor=_scatter_and_add_by_hand)
def implicit_redistribute(ctx: Context) -> Callable[[], object]:
    """x + y of a Shard(0) and a Partial, for which the dispatcher must reduce-scatter y."""
    x, y = sharded(ctx), _pending_sum(ctx, SIDE * ctx.mesh.size())
    return lambda: x + y
