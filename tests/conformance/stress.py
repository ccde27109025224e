"""Trials that end in a crash or a deadlock if they fail, so each gets a process of its own.

Usage: python -m conformance.stress DISPATCHER...

Prints one JSON object: the exit status of each ``DISPATCHER:trial``. The trials are forks, so that
torch is imported once, and each leaves through the interpreter's ordinary exit.
"""

import atexit
import faulthandler
import json
import os
import sys
import threading
import time

import torch
import torch._dynamo
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.testing._internal.distributed.fake_pg import FakeStore

import dtdispatch

SWITCHES = 1000
DEADLOCK_AFTER_S = 240

_alive_at_exit = []


def new_input():
    return DTensor.from_local(torch.full((2, 4), 3.0), _alive_at_exit[0], [Shard(0)])


def light_work(x):
    assert x.detach().to_local().tolist() == [[3.0] * 4] * 2


def work(x):
    """A call of each kind, with its result checked."""
    first, second = (x * 2.0).add_(x).split(2, dim=1)
    assert torch.add(first, second, out=first).to_local().tolist() == [[18.0] * 2] * 2
    assert x.redistribute(placements=[Replicate()]).to_local().shape == (8, 4)


def switching_and_clearing_under_four_threads(dispatcher):
    other = "slow" if dispatcher == "fast" else dispatcher
    done, progress = threading.Event(), threading.Semaphore(0)

    def dispatch(call):
        while not done.is_set():
            call(new_input())
            progress.release()

    sys.setswitchinterval(1e-4)
    calls = work, light_work, light_work, light_work
    threads = [threading.Thread(target=dispatch, args=(call,)) for call in calls]
    for thread in threads:
        thread.start()
    for turn in range(SWITCHES):
        if turn % 4 == 3:
            dtdispatch.disable()
        else:
            dtdispatch.enable(other if turn % 4 == 1 else dispatcher)
        dtdispatch.clear_cache()
        dtdispatch.stats()
        time.sleep(0)
        if turn % 25 == 0:  # Let the cache warm up, so that the next switch lands among hits.
            while progress.acquire(blocking=False):
                pass
            for _ in range(20):
                progress.acquire()
    done.set()
    for thread in threads:
        thread.join()
    stats = dtdispatch.stats()
    assert stats.hits > 0
    assert stats.misses > 0


def threads_that_come_and_go(dispatcher):
    dtdispatch.enable(dispatcher)
    results = []

    def dispatch():
        work(new_input())
        results.append(new_input().t())

    for turn in range(20):
        thread = threading.Thread(target=dispatch)
        thread.start()
        thread.join()
        if turn % 5 == 0:
            dtdispatch.clear_cache()
    assert [result.t().to_local().sum() for result in results] == [24.0] * 20
    assert dtdispatch.stats().hits >= 20, "the counts of a thread outlive it"


def exit_with_a_full_cache_and_a_graph_that_never_ran(dispatcher):
    dtdispatch.enable(dispatcher)
    x = new_input()
    work(x)
    leaf = torch.ones(2, 4, requires_grad=True)
    y = DTensor.from_local(leaf, x.device_mesh, [Shard(0)]) * x
    _alive_at_exit.extend([x.split(2, dim=1), y.redistribute(placements=[Replicate()]).to_local()])
    atexit.register(work, x)


def exit_after_the_process_group_is_destroyed(dispatcher):
    dtdispatch.enable(dispatcher)
    work(new_input())
    dist.destroy_process_group()


def exit_while_a_daemon_thread_that_dispatched_sleeps(dispatcher):
    dtdispatch.enable(dispatcher)
    dispatched = threading.Event()

    def dispatch_and_sleep():
        work(new_input())
        dispatched.set()
        threading.Event().wait()

    threading.Thread(target=dispatch_and_sleep, daemon=True).start()
    dispatched.wait()


TRIALS = (
    switching_and_clearing_under_four_threads,
    threads_that_come_and_go,
    exit_with_a_full_cache_and_a_graph_that_never_ran,
    exit_after_the_process_group_is_destroyed,
    exit_while_a_daemon_thread_that_dispatched_sleeps,
)


def fail_on_any_thread(failure):
    threading.__excepthook__(failure)
    os._exit(1)


def main(dispatchers):
    torch.set_num_threads(1)
    threading.excepthook = fail_on_any_thread
    dist.init_process_group("fake", rank=0, world_size=4, store=FakeStore())
    _alive_at_exit.append(init_device_mesh("cpu", (4,)))
    statuses = {}
    for dispatcher in dispatchers:
        with dtdispatch.use(dispatcher):  # Any compiling happens here, with no time limit.
            pass
        for trial in TRIALS:
            if child := os.fork():
                status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
                statuses[f"{dispatcher}:{trial.__name__}"] = status
            else:
                faulthandler.enable()
                faulthandler.dump_traceback_later(DEADLOCK_AFTER_S, exit=True)
                trial(dispatcher)
                return
    print(json.dumps(statuses))


if __name__ == "__main__":
    main(sys.argv[1:])
