"""The process that is sampled: `python -m ... PARENT SOCKET`.

It sets the scenario up, times loops for as long as the parent asks, and then makes the call until
it is killed. Only then does py-spy attach, so neither imports nor set-up are ever sampled.
"""

import ctypes
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection

import torch
import torch.distributed as dist

from dtbench.baselines import PLAIN
from dtbench.errors import DtbenchError, UsageError
from dtbench.failures import describe_exception
from dtbench.lifetime import die_with_parent, keep_to_one_core
from dtbench.plugins import Implementation, implementation_name, load_implementation
from dtbench.profiling.messages import FOR_EVER, Order, Ready
from dtbench.scenarios.catalog import is_file, load_scenarios, matches
from dtbench.scenarios.context import Context
from dtbench.scenarios.definition import Scenario, Unsupported, Way
from dtbench.worlds import run_on_ranks
from dtbench.worlds.rank import Rank, RankError, require_device

_PR_SET_PTRACER = 0x59616D61
_WARM_UP_CALLS = 3
_NAMES_SHOWN = 6


def _measured_region(call: Callable[[], object]) -> None:
    """Its name is `messages.MARKER`."""
    while True:
        call()


def _choose(order: Order) -> Scenario:
    """Given a file and a name, the name picks within the file."""
    files = [target for target in order.targets if is_file(target)]
    patterns = [target for target in order.targets if not is_file(target)]
    scenarios = load_scenarios(order.targets)
    if files and patterns:
        scenarios = [each for each in scenarios if any(matches(each.info, p) for p in patterns)]
    if len(scenarios) > 1:
        names = ", ".join(each.name for each in scenarios[:_NAMES_SHOWN])
        raise UsageError(
            f"profile takes one scenario, and {' '.join(order.targets)} gives {len(scenarios)}: "
            f"name one, such as {names}"
        )
    if not scenarios[0].applies_to(name := implementation_name(order.implementation)):
        raise UsageError(f"scenario {scenarios[0].name} does not apply to {name}")
    return scenarios[0]


def _load(order: Order) -> Implementation:
    implementation = load_implementation(order.implementation)
    if reason := implementation.unavailable():
        raise UsageError(f"{implementation_name(order.implementation)} cannot run here: {reason}")
    return implementation


def _on_rank(order: Order, scenario: Scenario, parent: tuple[int, Connection], rank: Rank) -> None:
    parent_pid, pipe = parent
    way = Way.LOCAL if order.implementation == PLAIN else Way.DTENSOR
    call = scenario.set_up(Context(rank, way))
    for _ in range(_WARM_UP_CALLS):
        call()
    if rank.index == 0:
        if sys.platform == "linux":  # under Yama, this lets the parent's py-spy in without root
            ctypes.CDLL(None).prctl(_PR_SET_PTRACER, ctypes.c_ulong(parent_pid), 0, 0, 0)
        pipe.send(os.getpid())
    ranks_sharing_core = rank.world.size if rank.world.kind == "threads" else 1
    while True:
        loops = torch.tensor(pipe.recv() if rank.index == 0 else 0, device="cpu")
        if rank.world.kind != "fake":
            dist.broadcast(loops, src=0)
        if (count := int(loops)) == FOR_EVER:
            _measured_region(call)
        rank.barrier()
        started_ns = time.perf_counter_ns()
        for _ in range(count):
            call()
        rank.barrier()
        if rank.index == 0:
            pipe.send((time.perf_counter_ns() - started_ns) / count / ranks_sharing_core)


def _serve(parent: int, pipe: Connection) -> None:
    order: Order = pipe.recv()
    torch.set_num_threads(1)
    require_device(order.world.device)
    scenario, implementation = _choose(order), _load(order)
    if order.world.kind == "threads":
        keep_to_one_core()
    with implementation.activate():
        stages = getattr(implementation, "stages", {})
        pipe.send(Ready(scenario.name, {name: tuple(each) for name, each in stages.items()}))
        run_on_ranks(order.world, partial(_on_rank, order, scenario, (parent, pipe)))


def _explain(error: Exception) -> DtbenchError:
    if isinstance(error.__cause__, Unsupported):
        return UsageError(f"the scenario is unsupported here: {error.__cause__}")
    if isinstance(error, DtbenchError) and not isinstance(error, RankError):
        return error
    failure = error.failure if isinstance(error, RankError) else describe_exception(error)
    print(failure.traceback, end="", file=sys.stderr, flush=True)
    return DtbenchError(str(failure))


if __name__ == "__main__":
    die_with_parent(int(sys.argv[1]))
    connection = Connection(int(sys.argv[2]))
    try:
        _serve(int(sys.argv[1]), connection)
    except Exception as raised:
        connection.send(_explain(raised))
