"""A call stays on its own mesh: sub-meshes, look-alike meshes, and ranks that are left out."""

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from conformance.kit import assert_matches, collectives, conforms, counted, on_ranks, table


@conforms((2, 2))
def test_each_sub_mesh_of_a_grid_has_its_own_plans(make):
    results = []
    for name in make.mesh.mesh_dim_names:
        x = make((5, 4), mesh=make.mesh[name])
        results.append((x + x, x.sum(0), x.softmax(0)))
    return results


def look_alike_meshes():
    """Meshes that compare equal, each with a process group of its own."""
    ranks = list(range(dist.get_world_size()))
    return [DeviceMesh.from_group(dist.new_group(ranks), "cpu") for _ in range(2)]


@table(
    "call",
    pointwise=lambda x: x * 3,
    view=lambda x: x.t(),
    list_return=lambda x: x.split(2, dim=1)[1],
    in_place=lambda x: x.add_(x),
    out=lambda x: torch.neg(x, out=torch.empty_like(x)),
    foreach=lambda x: torch._foreach_neg([x, x])[1],
    from_local=lambda x: DTensor.from_local(x.to_local(), x.device_mesh, x.placements),
    redistribute=lambda x: x.redistribute(placements=[Replicate()]),
)
@on_ranks()
def test_a_result_belongs_to_the_process_group_of_its_input(make, call):
    for mesh in look_alike_meshes() * 2:
        assert call(make((8, 4), mesh=mesh)).device_mesh.get_group() is mesh.get_group()


@table(
    "call",
    implicit=lambda x: x.sin(),
    explicit=lambda x: x.redistribute(placements=[Shard(0)]),
    full_tensor=lambda x: x.full_tensor(),
)
@on_ranks()
def test_a_collective_runs_on_the_process_group_of_its_input(make, call):
    for mesh in look_alike_meshes() * 2:
        x = make((8, 4), Partial(), mesh=mesh)
        with collectives() as log:
            call(x)
        assert [collective.group for collective in log] == [mesh.get_group().group_name]


@on_ranks()
def test_meshes_with_the_ranks_in_another_order_are_told_apart(make):
    full = make.values((7, 2))
    for order in ([[0, 1], [2, 3]], [[0, 2], [1, 3]]) * 2:
        x = make.place(full, Shard(0), Replicate(), mesh=DeviceMesh("cpu", order))
        assert_matches((x.view(7, 1, 2), x.cumsum(0)), (full.view(7, 1, 2), full.cumsum(0)))


@pytest.mark.parametrize("placement", [Shard(0), Replicate(), Partial()], ids=str)
@on_ranks((2, 2))
def test_equal_asks_only_the_ranks_of_its_mesh(make, placement):
    row = make.mesh.get_local_rank("x")
    full = make.values((4, 2))
    other = full.clone()
    other[-1, -1] += row  # Differs in the second row of ranks only, and there in one shard.
    x, y = (make.place(t, placement, mesh=make.mesh["y"]) for t in (full, other))
    for _ in ("cold", "warm"):
        assert torch.equal(x, y) is (row == 0)


@on_ranks((2, 2))
def test_equal_needs_no_call_from_ranks_of_another_mesh(make):
    x = make((4, 2), mesh=make.mesh["y"])
    with collectives() as log:
        assert torch.equal(x, x)
    assert {collective.group for collective in log} == {make.mesh.get_group("y").group_name}


@on_ranks((2, 2))
def test_equal_hears_from_every_dimension_of_its_mesh(make):
    full = make.values((4, 4))
    x = make.place(full, Shard(0), Shard(1))
    for corner in ((0, 0), (0, -1), (-1, 0), (-1, -1)):
        other = full.clone()
        other[corner] += 1
        assert not torch.equal(x, make.place(other, Shard(0), Shard(1)))


@table(
    "call",
    pointwise=lambda x: x + x,
    other_dtype=lambda x: x > 0,
    view=lambda x: x.t(),
    rewritten_sizes=lambda x: x.view(6, 2, 2),
    list_return=lambda x: x.split(3, dim=1),
    list_argument=lambda x: torch.stack([x, x]),
    tuple_return=lambda x: tuple(x.topk(2)),
    no_dimensions=lambda x: x.sum(),
    redistribution=lambda x: x.softmax(0),
    in_place=lambda x: x.mul_(2),
    out=lambda x: torch.neg(x, out=torch.empty_like(x)),
)
@on_ranks()
def test_ranks_outside_the_mesh_get_metadata_and_no_data(make, call):
    pair = DeviceMesh("cpu", [0, 2])
    full = make.values((6, 4))
    for _ in ("cold", "warm"):
        x = make.place(full, mesh=pair)
        with counted() as counts:
            result = call(x)
        assert_matches(result, call(full.clone()))
    counts.assert_all_hits()


@on_ranks()
def test_ranks_outside_the_mesh_convert_and_redistribute_without_a_collective(make):
    pair = DeviceMesh("cpu", [1, 2])
    inside = pair.get_coordinate() is not None
    for _ in ("cold", "warm"):
        with collectives() as log:
            x = DTensor.from_local(torch.ones(3, 4), pair, [Shard(0)])
            whole = x.redistribute(placements=[Replicate()])
        assert x.shape == whole.shape == (6, 4)
        assert whole.to_local().shape == ((6, 4) if inside else (0,))
        assert len(log) == inside
