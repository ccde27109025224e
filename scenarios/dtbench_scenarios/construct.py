"""Three ways to put a DTensor's wrapper around a local tensor, which every op has to do.

None of them dispatches an op, so one implementation is enough to time them in. It is `fast`, which
has the extension that the third needs.
"""

from collections.abc import Callable
from typing import cast

import torch
from torch.distributed.tensor import DTensor

from dtbench import Context, scenario
from dtbench_scenarios._inputs import sharded, whole

_way = scenario(tags=["construct", "heavy"], floor=None, reference=whole, implementations=["fast"])


@_way
def construct_python(ctx: Context) -> Callable[[], object]:
    """From Python, with Tensor._make_wrapper_subclass."""
    x = cast(DTensor, sharded(ctx))
    local, spec = x._local_tensor, x._spec

    def construct() -> DTensor:
        wrapper: DTensor = torch.Tensor._make_wrapper_subclass(
            DTensor,
            spec.shape,
            strides=spec.stride,
            storage_offset=local.storage_offset(),
            dtype=local.dtype,
            layout=local.layout,
            device=local.device,
        )
        wrapper._local_tensor, wrapper._spec = local, spec
        return wrapper

    return construct


@_way
def construct_symint(ctx: Context) -> Callable[[], object]:
    """Torch's native DTensor.__new__, on SymInt sizes."""
    x = cast(DTensor, sharded(ctx))
    local, spec, new = x._local_tensor, x._spec, DTensor.__new__
    return lambda: new(DTensor, local, spec, requires_grad=False)


@_way
def construct_int(ctx: Context) -> Callable[[], object]:
    """The extension's constructor, on plain ints."""
    from dtdispatch._fast import bridge

    x = cast(DTensor, sharded(ctx))
    local, spec, make = x._local_tensor, x._spec, bridge.load().make_wrapper
    return lambda: make(local, spec)
