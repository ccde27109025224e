"""Calls with a shape never seen before, so that no cache can serve them.

The shapes grow without end, since a cycle would turn into hits. The local work does not grow.
"""

from collections.abc import Callable
from itertools import count

from torch.distributed.tensor import Shard

from dtbench import Context, scenario
from dtbench_scenarios._inputs import SIDE, sharded


@scenario(tags=["misses", "heavy"])
def cache_miss(ctx: Context) -> Callable[[], object]:
    """x.expand to a new batch size on every call: one miss."""
    x, batch_sizes = sharded(ctx), count(2)
    return lambda: x.expand(next(batch_sizes), -1, -1)


@scenario(tags=["misses", "heavy"])
def cache_miss_add(ctx: Context) -> Callable[[], object]:
    """x + x on a new batch size of empty rows on every call: two misses, with its expand."""
    empty, batch_sizes = ctx.tensor((SIDE * ctx.mesh.size(), 0), Shard(0)), count(2)

    def call() -> object:
        x = empty.expand(next(batch_sizes), -1, -1)
        return x + x

    return call
