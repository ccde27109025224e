"""Copying, saving and checkpointing DTensors that a dispatcher made."""

import copy
import io

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.tensor import Replicate, Shard

from conformance.kit import conforms, table

MAKERS = {
    "result": lambda x: x * 2,
    "transposed": lambda x: (x * 2).t(),
    "member_of_a_list": lambda x: torch._foreach_neg([x, x])[1],
    "partial": lambda x: x.sum(0),
    "redistributed": lambda x: x.cumsum(0),
    "parameter": lambda x: torch.nn.Parameter(x * 2),
}


@table("produce", **MAKERS)
@conforms(hits=False)
def test_a_deep_copy_is_equal_and_independent(make, produce):
    original = produce(make((7, 4)))
    duplicate = copy.deepcopy(original)
    with torch.no_grad():
        original.zero_()
    return original, duplicate, duplicate + duplicate


@table("produce", **MAKERS)
@conforms("fake", plain=False, hits=False)
def test_save_and_load_with_weights_only(make, produce):
    original, file = produce(make((7, 4))), io.BytesIO()
    torch.save(original, file)
    file.seek(0)
    loaded = torch.load(file, weights_only=True)
    assert torch.equal(loaded.to_local(), original.to_local())
    return loaded, loaded * original


@conforms(hits=False, like_torch=False)
def test_a_distributed_checkpoint_loads_into_other_placements(make, tmp_path):
    state = {"weight": make((7, 4)) * 2, "moment": make((4, 8), Shard(1)).t().contiguous()}
    if not make.distributed:
        return state
    dcp.save(state, checkpoint_id=tmp_path)
    loaded = {"weight": make((7, 4), Shard(1)), "moment": make((8, 4), Replicate())}
    dcp.load(loaded, checkpoint_id=tmp_path)
    return loaded
