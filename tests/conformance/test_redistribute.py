"""``redistribute``, forward and backward: the same collectives, overlap and bits as torch's."""

import itertools

import pytest
import torch
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from conformance.kit import conforms, not_in_old_torch, on_ranks, table

SOURCES = Shard(0), Shard(1), Replicate(), Partial(), Partial("avg")
TARGETS = Shard(0), Shard(1), Replicate()


@table("shape", even=(8, 4), uneven=(7, 5), some_shards_empty=(2, 3))
@pytest.mark.parametrize("source", SOURCES, ids=str)
@conforms(hits=False)
def test_to_each_placement_and_back_through_autograd(make, source, shape):
    results = []
    for target in TARGETS:
        x = make(shape, source, grad=True)
        moved = make.move(x, target)
        moved.backward(make(shape, target))
        results.append((moved, x.grad, x))
    return results


@conforms((2, 2), hits=False)
def test_on_a_grid(make):
    layouts = (
        (Shard(0), Shard(1)),
        (Shard(1), Shard(0)),
        (Shard(0), Shard(0)),
        (Replicate(), Replicate()),
    )
    sources = (*layouts, (Partial(), Shard(0)), (Partial(), Partial()))
    return [make.move(make((7, 8), *a), *b) for a, b in itertools.product(sources, layouts)]


@conforms((2, 2, 2), hits=False)
def test_on_three_dimensions(make):
    x = make((6, 4), Shard(0), Partial(), Shard(1), grad=True)
    moved = make.move(x, Replicate(), Shard(1), Shard(0))
    moved.sum().backward()
    return moved, x.grad


@pytest.mark.parametrize("arriving", [Partial(), Shard(1)], ids=str)
@pytest.mark.parametrize("source", [Shard(0), Replicate(), Partial()], ids=str)
@conforms(hits=False)
def test_backward_with_a_gradient_in_another_placement(make, source, arriving):
    x = make((8, 4), source, grad=True)
    make.move(x, Replicate()).backward(make((8, 4), arriving))
    return x.grad


@conforms(hits=False)
def test_inputs_that_are_not_contiguous(make):
    x = make((4, 8), Shard(1))
    views = x.t(), x[1:3], make((8, 4), Partial()).t()
    return [make.move(view, target) for view in views for target in (Replicate(), Shard(1))]


@conforms(hits=False)
def test_each_reduction_uses_its_own_op_and_spares_its_input(make):
    terms = [make((8, 4), Partial(reduce_op)) for reduce_op in ("sum", "avg", "max", "min")]
    return [(make.move(x, Replicate()), make.move(x, Replicate()), x) for x in terms]


@conforms(plain=False, hits=False)
def test_forward_and_backward_dtypes(make):
    results = []
    for forward, backward in ((None, None), (torch.bfloat16, None), (torch.bfloat16, torch.half)):
        x = make((8, 4), grad=True)
        moved = make.move(x, Replicate(), forward_dtype=forward, backward_dtype=backward)
        moved.backward(make((8, 4), Partial(), dtype=moved.dtype))
        results.append((moved, x.grad))
    return results


@conforms(plain=False, hits=False)
def test_full_tensor_and_its_gradient(make):
    results = []
    for grad_placements in (None, [Partial()]):
        x = make((7, 4), grad=True)
        whole = x.full_tensor(grad_placements=grad_placements)
        whole.backward(make.values((7, 4)))
        results.append((whole, x.grad))
    return results


@not_in_old_torch("a second derivative of redistribute")
@conforms(hits=False)
def test_double_backward(make):
    x = make((8, 4), grad=True)
    (slope,) = torch.autograd.grad(make.move(x, Replicate()).pow(3).sum(), x, create_graph=True)
    slope.sum().backward()
    return slope, x.grad


def in_flight(x):
    """Whether ``x`` is the result of a collective for which nobody has waited yet."""
    local = x._local_tensor if isinstance(x, DTensor) else x
    return isinstance(local, AsyncCollectiveTensor) and not local.completed


@table(
    "move",
    all_reduce=(Partial(), Replicate()),
    all_gather=(Shard(0), Replicate()),
    reduce_scatter=(Partial(), Shard(0)),
)
@conforms(plain=False, hits=False)
def test_an_async_collective_is_waited_for_at_first_use_and_no_sooner(make, move):
    source, target = move
    x, other = make((8, 4), source), make((8, 4), target)
    other + other, other.t()  # These plans are warm when the pending tensor meets them.
    assert not in_flight(x.redistribute(placements=[target]))

    moved = x.redistribute(placements=[target], async_op=True)
    assert in_flight(moved)
    local = moved.to_local()
    views = local, moved.t(), DTensor.from_local(local, make.mesh, [target])
    assert all(in_flight(view) for view in views)
    used = moved + other
    assert not in_flight(moved)
    assert not in_flight(used)
    return used, views


@table("async_op", blocking=False, overlapped=True)
@conforms(plain=False, hits=False)
def test_backward_overlaps_when_forward_does(make, async_op):
    x = make((8, 4), grad=True)
    moved = x.redistribute(placements=[Replicate()], async_op=async_op)
    (gradient,) = torch.autograd.grad(moved, x, make((8, 4), Partial()))
    assert in_flight(gradient) == async_op
    return moved, gradient


@on_ranks()
def test_no_collective_is_left_unwaited(make):
    x, pending = make((8, 4), grad=True), make((8, 4), Partial())
    unwaited = torch._C._distributed_c10d._get_work_registry_size()
    for _ in ("cold", "warm"):
        (make.move(x, Replicate()) * pending.sin()).sum().full_tensor().backward()
        x.grad + x.softmax(0)
    assert torch._C._distributed_c10d._get_work_registry_size() <= unwaited
