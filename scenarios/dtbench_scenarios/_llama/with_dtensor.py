"""The transformer under torch's tensor parallelism and FSDP2, with the customary plans.

Every rank builds the same weights, so ``src_data_rank=None`` lets each keep its own slice.
"""

from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    ParallelStyle,
    PrepareModuleInput,
    RowwiseParallel,
    SequenceParallel,
    parallelize_module,
)

from dtbench_scenarios._llama.model import Transformer


def split_for_decoding(model: Transformer, mesh: DeviceMesh) -> None:
    """Tensor parallelism with replicated activations: two all-reduces a block."""
    plan: dict[str, ParallelStyle] = {
        "tok_embeddings": RowwiseParallel(input_layouts=Replicate()),
        "layers.*.attention.w[qkv]": ColwiseParallel(),
        "layers.*.attention.wo": RowwiseParallel(),
        "layers.*.feed_forward.w[13]": ColwiseParallel(),
        "layers.*.feed_forward.w2": RowwiseParallel(),
        "output": ColwiseParallel(output_layouts=Replicate()),
    }
    parallelize_module(model, mesh, plan, src_data_rank=None)


def split_for_training(model: Transformer, mesh: DeviceMesh) -> None:
    """Tensor parallelism with activations sharded along the sequence between sub-layers."""
    by_position = Shard(1)
    plan: dict[str, ParallelStyle] = {
        "tok_embeddings": RowwiseParallel(input_layouts=Replicate(), output_layouts=by_position),
        "layers.*.*_norm": SequenceParallel(),
        "layers.*.attention": PrepareModuleInput(
            input_layouts=(by_position, None, None, None),
            desired_input_layouts=(Replicate(), None, None, None),
        ),
        "layers.*.attention.w[qkv]": ColwiseParallel(),
        "layers.*.attention.wo": RowwiseParallel(output_layouts=by_position),
        "layers.*.feed_forward": PrepareModuleInput(
            input_layouts=by_position, desired_input_layouts=Replicate()
        ),
        "layers.*.feed_forward.w[13]": ColwiseParallel(),
        "layers.*.feed_forward.w2": RowwiseParallel(output_layouts=by_position),
        "norm": SequenceParallel(),
        "output": ColwiseParallel(input_layouts=by_position, output_layouts=Replicate()),
    }
    parallelize_module(model, mesh, plan, src_data_rank=None)


def shard_fully(model: Transformer, mesh: DeviceMesh) -> None:
    """FSDP2 with one group of parameters a block, and one for the rest."""
    for block in model.layers:
        fully_shard(block, mesh=mesh)
    fully_shard(model, mesh=mesh)
