import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard, debug
from torch.testing._internal.distributed.fake_pg import FakeStore

import dtdispatch


@pytest.fixture(scope="module")
def mesh():
    """Rank 0 of four fake ones: local work is real, and collectives are not."""
    dist.init_process_group("fake", rank=0, world_size=4, store=FakeStore())
    yield init_device_mesh("cpu", (4,))
    dtdispatch.clear_cache()
    debug._clear_sharding_prop_cache()
    dist.destroy_process_group()


@pytest.fixture
def shard(mesh):
    """Makes a DTensor of this rank's local tensor, by default a seeded 4x4."""

    def make(local=None, placement=None, seed=0):
        if local is None:
            local = torch.rand(4, 4, generator=torch.Generator().manual_seed(seed)) + 1
        return DTensor.from_local(local, mesh, [placement or Shard(0)])

    return make
