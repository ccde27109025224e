"""Calls whose result must reach a tensor or a mesh other than the obvious one."""

import pytest
import torch
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor

import dtdispatch
from conformance.kit.oracle import not_in_old_torch
from support.ranks import on_ranks

pytestmark = pytest.mark.parametrize("name", ["slow", "fast"])


@pytest.mark.parametrize("alias", [lambda p: p.data, lambda p: p.detach(), lambda p: p[:]])
def test_out_with_another_placement_reaches_its_aliases(name, alias):
    full = torch.arange(8.0).view(4, 2)
    # The rule of amax asks for another placement than the out's. Torch 2.16 refuses amax(out=).
    reduce = torch.amax if torch.__version__ < "2.14" else torch.sum

    def on_rank(rank):
        x = distribute_tensor(full, rank.mesh, [Shard(0)], src_data_rank=None)
        for _ in range(2):
            base = DTensor.from_local(torch.zeros(4), rank.mesh, [Replicate()])
            reduce(x, 1, out=alias(base))
            assert torch.equal(base.full_tensor(), reduce(full, 1))

    with dtdispatch.use(name):
        on_ranks(on_rank)


def test_redistribute_with_nothing_to_move_stays_on_its_mesh(name):
    def on_rank(rank):
        grid = rank.mesh_of((2, 2), ("dp", "tp"))
        x = DTensor.from_local(torch.tensor([rank.index]), grid["tp"], [Shard(0)])
        first = rank.index // 2 * 2
        for _ in range(3):
            assert x.redistribute(grid["dp"], [Shard(0)]).full_tensor().tolist() == [
                first,
                first + 1,
            ]

    with dtdispatch.use(name):
        on_ranks(on_rank)


@not_in_old_torch("a rule for linalg.solve")
def test_out_keeps_its_strides_when_it_takes_other_placements(name):
    def on_rank(rank):
        def sharded(full):
            return distribute_tensor(full, rank.mesh, [Shard(0)], src_data_rank=None)

        right, out = torch.arange(12.0).view(4, 3), sharded(torch.zeros(4, 3))
        torch.linalg.solve(sharded(torch.eye(4) * 2), sharded(right), out=out)
        assert out.stride() == (3, 1)
        assert torch.equal(out.full_tensor(), right / 2)

    with dtdispatch.use(name):
        on_ranks(on_rank)
