"""`env`: this process is one of the ranks that torchrun started, on gloo or NCCL."""

import os
from collections.abc import Callable
from functools import cache
from itertools import count
from typing import Any, TypeVar

import torch.distributed as dist

from dtbench.failures import describe_exception
from dtbench.worlds.rank import Rank, RankError, select_device, side_barrier
from dtbench.worlds.spec import World

T = TypeVar("T")

_uses = count()


@cache
def launcher_store() -> dist.Store:
    """The job's store. Where torchrun does not host it, rank 0 does, from here on."""
    store, _, _ = next(dist.rendezvous("env://"))
    return _for_this_attempt(store)


def join(world: World, index: int, rendezvous: str) -> Rank:
    """Join from a child of a process that holds `launcher_store`. `rendezvous` is a new name."""
    client = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    return _join(world, index, dist.PrefixStore(rendezvous, _for_this_attempt(client)))[0]


def run(world: World, function: Callable[[Rank], T]) -> list[T]:
    index = int(os.environ["RANK"])
    rank, side = _join(world, index, dist.PrefixStore(f"use{next(_uses)}", launcher_store()))
    try:
        try:
            result = function(rank)
        except (Exception, SystemExit) as error:
            # The others may wait in a collective. They fail when our connections close.
            raise RankError(describe_exception(error, index)) from error
        results: list[Any] = [None] * world.size
        dist.all_gather_object(results, result, group=side)
        return results
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()


def _join(world: World, index: int, store: dist.Store) -> tuple[Rank, dist.ProcessGroup]:
    select_device(world, index)
    backend = "cpu:gloo,cuda:nccl" if world.device == "cuda" else "gloo"
    dist.init_process_group(backend, rank=index, world_size=world.size, store=store)
    side = dist.new_group(backend="gloo")
    return Rank(world, side_barrier(side)), side


def _for_this_attempt(store: dist.Store) -> dist.Store:
    """torchrun keeps its store when it restarts the ranks."""
    return dist.PrefixStore(f"dtbench/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
