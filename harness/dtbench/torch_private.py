"""Every private name of torch that worlds and workers use, for torch 2.9 onwards."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from types import FrameType
from typing import Any

import torch
import torch.distributed as dist
from torch.autograd import profiler_legacy
from torch.distributed.tensor import DTensor, _sharding_prop
from torch.testing._internal.distributed import fake_pg, multi_threaded_pg
from torch.utils import _pytree

_COLLECTIVE_SPACES = ("c10d", "_c10d_functional", "_c10d_functional_autograd", "_dtensor")


def fake_store() -> dist.Store:
    """Importing its module also registers the `fake` backend."""
    return fake_pg.FakeStore()


@contextmanager
def threaded_backend() -> Iterator[None]:
    """While this is open, each thread has a default process group of its own."""
    propagator: Any = _sharding_prop.ShardingPropagator
    multithreaded_autograd = torch.autograd.is_multithreading_enabled()
    # Shape propagation switches process-wide state, so one thread at a time may do it.
    hook = "_fake_mode_lock"
    guard: object = threading.RLock()
    if not hasattr(propagator, hook):  # before 2.13
        hook = "_propagate_tensor_meta_non_cached"
        guard = _one_at_a_time(getattr(propagator, hook))
    original = getattr(propagator, hook)
    setattr(propagator, hook, guard)
    torch._C._distributed_c10d._set_thread_isolation_mode(True)
    multi_threaded_pg._install_threaded_pg()
    try:
        yield
    finally:
        multi_threaded_pg.ProcessLocalGroup.reset()
        multi_threaded_pg._uninstall_threaded_pg()
        torch._C._distributed_c10d._set_thread_isolation_mode(False)
        setattr(propagator, hook, original)
        torch.autograd.set_multithreading_enabled(multithreaded_autograd)
        # torch tells ranks' meshes apart by thread id, and the next world's threads reuse the ids.
        clear_torch_caches()


def _one_at_a_time(function: Any) -> Any:
    lock = threading.RLock()

    def locked(*args: Any, **kwargs: Any) -> Any:
        with lock:
            return function(*args, **kwargs)

    return locked


def release_threaded_ranks() -> None:
    """Make every rank that waits in a collective raise `SystemExit`."""
    with suppress(RuntimeError):  # it walks a dict that running ranks change; callers repeat it
        multi_threaded_pg.ProcessLocalGroup.exception_handle(None)


def import_lazy_modules() -> None:
    """Import what the first DTensor call would, which takes about a second."""
    import_module("torch._dynamo")


def torch_cache_counts() -> tuple[int, int]:
    """The hits and misses of torch's plan caches on this thread."""
    propagator: Any = DTensor._op_dispatcher.sharding_propagator
    python = propagator.propagate_op_sharding.cache_info()
    native = getattr(torch._C, "_get_DTensor_sharding_propagator_cache_stats", lambda: (0, 0))()
    return python.hits + native[0], python.misses + native[1]


def is_implicit_redistribution(frame: FrameType) -> bool:
    """Whether `frame` is torch's dispatcher moving one of an op's arguments."""
    return (
        frame.f_code.co_name == "redistribute_local_tensor"
        and frame.f_back is not None
        and frame.f_back.f_code.co_name == "redistribute_local_args"
    )


def collectives_of(call: Callable[[], object]) -> list[str]:
    """Make the call, and name the collectives that this thread issues in it.

    The old profiler is the one that keeps to its thread, and unlike a dispatch mode it does not
    change the path that an op takes.
    """
    with profiler_legacy.profile() as profile:
        call()

    def issues(event: Any) -> bool:
        space, _, name = event.name.partition("::")
        return space in _COLLECTIVE_SPACES and not name.startswith(("wait", "_wrap"))

    def nested(event: Any) -> bool:
        parent = event.cpu_parent
        return parent is not None and (issues(parent) or nested(parent))

    return [e.name for e in profile.function_events or () if issues(e) and not nested(e)]


def leaves(tree: object) -> list[Any]:
    return _pytree.tree_leaves(tree)


def clear_torch_caches() -> None:
    """Forget torch's plans. Some of its caches are this thread's own, so every rank calls this."""
    propagator: Any = DTensor._op_dispatcher.sharding_propagator
    propagator.propagate_op_sharding.cache_clear()
    redistribute = torch.distributed.tensor._redistribute
    for owner, name in (
        (propagator, "_propagate_tensor_meta"),
        (propagator, "_propagate_tensor_meta_cached"),
        (redistribute, "_gen_transform_infos"),
    ):
        if clear := getattr(getattr(owner, name, None), "cache_clear", None):
            clear()
    for owner, name in (
        (torch._C, "_clear_DTensor_sharding_propagator_cache"),
        (redistribute, "clear_redistribute_planner_cache"),
        (torch._subclasses.FakeTensorMode, "cache_clear"),
    ):
        if clear := getattr(owner, name, None):
            clear()
