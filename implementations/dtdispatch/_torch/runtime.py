"""The parts of torch's DTensor that run at call time: collectives and the RNG tracker."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.distributed import _functional_collectives as funcol
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import _random, _redistribute
from torch.distributed.tensor._utils import ExplicitRedistributionContext
from torch.utils._python_dispatch import TorchDispatchMode

from dtdispatch._torch.names import Args, DTensorSpec, Kwargs, OpOverload

PendingTensor = funcol.AsyncCollectiveTensor
redistribute: Callable[..., torch.Tensor] = _redistribute.redistribute_local_tensor

# What the extension consults before it runs a random op or replays a redistribution.
random_state = vars(_random)
redistribute_state = vars(_redistribute)
explicit_state = ExplicitRedistributionContext._local

Observer = Callable[[OpOverload, Args, Kwargs, Any], None]


class _Observing(TorchDispatchMode):
    def __init__(self, observer: Observer) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._observer = observer

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # that would import Dynamo, which takes a second

    def __torch_dispatch__(
        self, func: OpOverload, types: Any, args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        if any(issubclass(kind, PendingTensor) for kind in types):
            return NotImplemented
        result = func(*args, **(kwargs or {}))
        self._observer(func, args, kwargs or {}, result)
        return result


@contextmanager
def observing(observer: Observer) -> Iterator[None]:
    """Show `observer` each op that this thread runs on plain tensors, with its result."""
    # Entering the mode as usual would write to globals, which threads would leave wrong.
    torch._C._push_on_torch_dispatch_stack(_Observing(observer))
    try:
        yield
    finally:
        torch._C._pop_torch_dispatch_stack(None)


def redistribute_implicitly(
    op: OpOverload, local: torch.Tensor, source: DTensorSpec, target: DTensorSpec
) -> torch.Tensor:
    """Redistribute an input of `op`, unless the user has forbidden that."""
    if getattr(explicit_state, "_active", None):
        message: Any = f"Implicit redistribution occurred for {op}: {source} -> {target}"
        ExplicitRedistributionContext.observe_redistribution(source, target, message)
    return redistribute(local, source, target)


def tracks_rng(mesh: DeviceMesh) -> bool:
    """Whether random ops on this mesh draw from a tracker. Where not, torch warns."""
    return _random.is_rng_supported_mesh(mesh)


def call_random(
    call: Callable[..., Any], args: list[Any], kwargs: Kwargs, spec: DTensorSpec, tracked: bool
) -> Any:
    """Run a random op so that shards draw different numbers and replicas the same."""
    if tracked and not _random._rng_tracker:
        _random._rng_tracker = _random.OffsetBasedRNGTracker(spec.mesh)
    tracker = _random._rng_tracker
    if not tracker or not tracker.distribute_region_enabled or args[0].is_meta:
        return call(*args, **kwargs)
    generator = kwargs.pop("generator", None)  # the tracker lends its state to the default one
    with tracker._distribute_region(spec, generator=generator):
        return call(*args, **kwargs)
