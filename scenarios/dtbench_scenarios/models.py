"""A small Llama-style transformer, decoding and training, under each kind of parallelism.

The reference is the same model left whole. The floor, where there is one, is tensor parallelism
written by hand on plain tensors.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch.distributed.device_mesh import DeviceMesh

from dtbench import Context, scenario
from dtbench_scenarios._llama import by_hand, with_dtensor
from dtbench_scenarios._llama.model import HEADS, KVCache, Transformer, random_tokens

TAGS = ["models", "heavy"]
TOLERANCE = 1e-4
LENGTH = 16
BATCH_A_REPLICA = 2

TrainingResult = tuple[torch.Tensor, torch.Tensor | None]
"""Each token's loss, and a gradient of the first block, which has passed through the others."""


def _model(ctx: Context) -> Transformer:
    ctx.require(ctx.device.type != "meta", "the models need a real device")
    return Transformer().to(ctx.device)


def _require_even_split(ctx: Context, ranks: int) -> None:
    ctx.require(HEADS % ranks == 0, f"{HEADS} attention heads do not split over {ranks} ranks")


def _tensor_parallel_mesh(ctx: Context) -> DeviceMesh:
    _require_even_split(ctx, ctx.mesh.size())
    return ctx.use_mesh(-1)


def _grid(ctx: Context) -> DeviceMesh:
    """The run's mesh if it has two dimensions, or else pairs of ranks for tensor parallelism."""
    replicas, ranks = ctx.mesh.shape if ctx.mesh.ndim == 2 else (-1, 2)
    _require_even_split(ctx, ranks)
    return ctx.use_mesh(replicas, ranks, names=("dp", "tp"))


def _decoding(ctx: Context, model: Transformer) -> Callable[[], object]:
    """Read a prompt. Each call then feeds the token after it, so its work stays the same."""
    tokens = random_tokens(1, LENGTH + 1).to(ctx.device)
    prompt, token = tokens[:, :LENGTH], tokens[:, LENGTH:]
    caches = [KVCache() for _ in model.layers]

    @torch.no_grad()
    def predict(tokens: torch.Tensor, start: int) -> torch.Tensor:
        return F.log_softmax(model(tokens, caches, start), dim=-1)

    predict(prompt, 0)
    return lambda: predict(token, LENGTH)


def _training(
    model: Transformer, tokens: torch.Tensor, *, foreach: bool = True
) -> Callable[[], TrainingResult]:
    """Each call is a step on ``tokens``: forward, backward and AdamW, by default as on a GPU."""
    inputs, targets = tokens[:, :-1], tokens[:, 1:].flatten()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, foreach=foreach)
    early_weight = model.get_parameter("layers.0.attention.wq.weight")

    def step() -> TrainingResult:
        optimizer.zero_grad()
        losses = F.cross_entropy(model(inputs).flatten(0, 1), targets, reduction="none")
        losses.mean().backward()
        optimizer.step()
        return losses.detach(), early_weight.grad

    return step


def _batch(ctx: Context, replicas: int = 1) -> torch.Tensor:
    return random_tokens(BATCH_A_REPLICA * replicas, LENGTH + 1).to(ctx.device)


def _own_batch(ctx: Context, replicas: DeviceMesh) -> torch.Tensor:
    start = BATCH_A_REPLICA * replicas.get_local_rank()
    return _batch(ctx, replicas.size())[start : start + BATCH_A_REPLICA].clone()


def _whole_training(ctx: Context, replicas: DeviceMesh) -> Callable[[], object]:
    """Train on every replica's batch at once, and give the losses of this rank's."""
    step = _training(_model(ctx), _batch(ctx, replicas.size()))

    def call() -> TrainingResult:
        losses, gradient = step()
        return losses.chunk(replicas.size())[replicas.get_local_rank()], gradient

    return call


def _decode_by_hand(ctx: Context) -> Callable[[], object]:
    model = _model(ctx)
    by_hand.split_for_decoding(model, _tensor_parallel_mesh(ctx).get_group())
    return _decoding(ctx, model)


def _train_by_hand(ctx: Context) -> Callable[[], object]:
    model = _model(ctx)
    by_hand.split_for_training(model, _tensor_parallel_mesh(ctx).get_group())
    return _training(model, _batch(ctx))


@scenario(
    tags=TAGS,
    floor=_decode_by_hand,
    reference=lambda ctx: _decoding(ctx, _model(ctx)),
    tolerance=TOLERANCE,
)
def tp_decode(ctx: Context) -> Callable[[], object]:
    """One token through four blocks with a key-value cache, under tensor parallelism."""
    model = _model(ctx)
    with_dtensor.split_for_decoding(model, _tensor_parallel_mesh(ctx))
    return _decoding(ctx, model)


@scenario(
    tags=TAGS,
    floor=_train_by_hand,
    reference=lambda ctx: _training(_model(ctx), _batch(ctx)),
    tolerance=TOLERANCE,
)
def tp_train(ctx: Context) -> Callable[[], object]:
    """A training step of four blocks under tensor and sequence parallelism."""
    model = _model(ctx)
    with_dtensor.split_for_training(model, _tensor_parallel_mesh(ctx))
    return _training(model, _batch(ctx))


@scenario(
    tags=TAGS,
    floor=None,
    reference=lambda ctx: _whole_training(ctx, ctx.use_mesh(-1)),
    tolerance=TOLERANCE,
)
def fsdp_train(ctx: Context) -> Callable[[], object]:
    """A training step of four blocks under FSDP2."""
    model, mesh = _model(ctx), ctx.use_mesh(-1)
    with_dtensor.shard_fully(model, mesh)
    return _training(model, _own_batch(ctx, mesh))


@scenario(
    tags=TAGS,
    floor=None,
    reference=lambda ctx: _whole_training(ctx, ctx.use_mesh(-1)),
    tolerance=TOLERANCE,
)
def fsdp_train_loop(ctx: Context) -> Callable[[], object]:
    """fsdp_train with AdamW looping over the parameters, which is its default on a CPU."""
    model, mesh = _model(ctx), ctx.use_mesh(-1)
    with_dtensor.shard_fully(model, mesh)
    return _training(model, _own_batch(ctx, mesh), foreach=False)


@scenario(
    tags=TAGS,
    floor=None,
    reference=lambda ctx: _whole_training(ctx, _grid(ctx)["dp"]),
    tolerance=TOLERANCE,
)
def tp_fsdp_train(ctx: Context) -> Callable[[], object]:
    """A training step of four blocks under FSDP2 over tensor parallelism, on a 2-D mesh."""
    model, mesh = _model(ctx), _grid(ctx)
    with_dtensor.split_for_training(model, mesh["tp"])
    with_dtensor.shard_fully(model, mesh["dp"])
    return _training(model, _own_batch(ctx, mesh["dp"]))
