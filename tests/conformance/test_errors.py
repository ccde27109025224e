"""Errors keep torch's type and meaning, cold and warm, and leave the dispatcher in order."""

import pytest
import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from conformance.kit import conforms, table

torch.library.define("conformance::without_a_rule", "(Tensor x) -> Tensor")
torch.library.impl("conformance::without_a_rule", "default", torch.clone)


def integer_division_by_zero(make):
    x = make((8, 4), dtype=torch.int64)
    x // x  # The plan is cached, so the error comes from the local op of a hit.
    x // (x * 0)


def write_to_a_saved_tensor(make):
    y = make((8, 4), grad=True).exp()
    y.add_(1)
    y.sum().backward()


def write_to_an_inference_tensor(make):
    with torch.inference_mode():
        x = make((8, 4)) * 2
    x.add_(1)


def two_meshes(make):
    make((8, 4)) + make((8, 4))
    make((8, 4)) + make((8, 4), mesh=DeviceMesh("cpu", [0, 1]))


@table(
    "mistake",
    shapes=(lambda make: make((8, 4)) + make((8, 3)), "broadcast|must match"),
    inner_sizes=(lambda make: make((8, 4)) @ make((8, 4)), "reduction dim|cannot be multiplied"),
    dimension=(lambda make: make((8, 4)).sum(5), "out of range"),
    view_size=(lambda make: make((8, 4)).view(5, 5), "invalid|mismatch"),
    uneven_view=(lambda make: make((7, 4)).view(-1), "uneven|evenly"),
    plain_operand=(lambda make: make((8, 4)) + torch.ones(8, 4), r"mixed torch\.Tensor and DT"),
    plain_in_a_list=(lambda make: torch.cat([make((8, 4)), torch.ones(8, 4)]), "mixed torch"),
    plain_target=(lambda make: torch.ones(8, 4).add_(make((8, 4))), "mixed torch"),
    no_rule=(lambda make: torch.ops.conformance.without_a_rule(make((8, 4))), "sharding strategy"),
    two_meshes=(two_meshes, "mesh"),
    narrowing_write=(lambda make: make((8, 4), dtype=torch.int64).mul_(0.5), "cast|promot"),
    local_op=(integer_division_by_zero, "ZeroDivisionError"),
    bad_operand=(lambda make: make((8, 4)) + "one", "unsupported operand"),
    bad_keyword=(lambda make: make((8, 4)).add(1, beta=2), "beta|invalid combination"),
    write_to_a_leaf=(lambda make: make((8, 4), grad=True).add_(1), "leaf Variable"),
    write_to_a_saved_tensor=(write_to_a_saved_tensor, "modified by an inplace operation"),
    write_to_an_inference_tensor=(write_to_an_inference_tensor, "inference tensor"),
    out_with_gradients=(
        lambda make: torch.neg(make((8, 4), grad=True), out=make((8, 4))),
        "automatic differentiation",
    ),
    to_partial=(lambda make: make((8, 4)).redistribute(placements=[Partial("max")]), "Partial"),
    no_placements=(lambda make: make((8, 4)).redistribute(), "placements"),
    other_mesh=(
        lambda make: make((8, 4)).redistribute(DeviceMesh("cpu", [0, 1]), [Replicate()]),
        "(?i)cross device mesh",
    ),
    shape_without_stride=(
        lambda make: DTensor.from_local(torch.ones(2, 4), make.mesh, [Shard(0)], shape=(8, 4)),
        "both shape and stride",
    ),
    missing_shard_dimension=(
        lambda make: DTensor.from_local(torch.ones(2, 4), make.mesh, [Shard(2)]),
        "ndim",
    ),
)
@conforms("fake", plain=False, hits=False)
def test_a_mistake_raises_what_torch_raises(make, mistake):
    commit, meaning = mistake
    with pytest.raises(Exception, match=meaning) as raised:
        commit(make)
    return raised.type, make((8, 4)) + 1
