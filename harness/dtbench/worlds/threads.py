"""`threads:N`: each rank is a thread of this process, and collectives give right values."""

import threading
from collections.abc import Callable
from typing import TypeVar

import torch.distributed as dist

from dtbench import torch_private
from dtbench.failures import describe_exception
from dtbench.worlds.rank import Rank, RankError, require_device, select_device
from dtbench.worlds.spec import World

T = TypeVar("T")

_POLL_S = 0.05
_POLLS_AFTER_FAILURE = 40


def run(world: World, function: Callable[[Rank], T]) -> list[T]:
    require_device(world.device)
    store = dist.HashStore()
    barrier = threading.Barrier(world.size)
    settled = threading.Event()  # every rank has returned, or one has raised
    results: dict[int, T] = {}
    errors: list[tuple[int, BaseException]] = []

    def rank_main(index: int) -> None:
        try:
            select_device(world, index)
            dist.init_process_group("threaded", rank=index, world_size=world.size, store=store)
            results[index] = function(Rank(world, barrier.wait))
        except BaseException as error:
            errors.append((index, error))
        if errors or len(results) == world.size:
            settled.set()

    threads = [
        threading.Thread(target=rank_main, args=(index,), name=f"rank {index}", daemon=True)
        for index in range(world.size)
    ]
    with torch_private.threaded_backend():
        for thread in threads:
            thread.start()
        settled.wait()
        if errors:
            _release(threads, barrier)
            index, error = errors[0]  # later ones only tell of being released
            raise RankError(describe_exception(error, index)) from error
        for thread in threads:
            thread.join()
    return [results[index] for index in range(world.size)]


def _release(threads: list[threading.Thread], barrier: threading.Barrier) -> None:
    """Wake the ranks that wait for one that has failed. One that is stuck elsewhere is left."""
    barrier.abort()
    for _ in range(_POLLS_AFTER_FAILURE):
        alive = [thread for thread in threads if thread.is_alive()]
        if not alive:
            return
        torch_private.release_threaded_ranks()
        alive[0].join(_POLL_S)
