"""A model that we did not write: transformers' Llama, small and with random weights."""

import threading
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec

import torch
from torch import nn
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from dtbench import Context, scenario
from dtbench_scenarios._llama import by_hand
from dtbench_scenarios._llama import model as small

PROMPT_LENGTH = 8
BY_COLUMN = ("q_proj", "k_proj", "v_proj", "gate_proj", "up_proj")
BY_ROW = ("o_proj", "down_proj")

# transformers imports lazily and patches torch while it builds a model; ranks may be threads.
_one_at_a_time = threading.Lock()


def _llama(ctx: Context) -> nn.Module:
    ctx.require(find_spec("transformers"), "needs transformers: pip install transformers")
    ctx.require(ctx.device.type != "meta", "the models need a real device")
    ranks = ctx.mesh.size()
    ctx.require(
        small.HEADS % ranks == 0, f"{small.HEADS} attention heads do not split over {ranks} ranks"
    )
    with _one_at_a_time:
        transformers = import_module("transformers")
        config = transformers.LlamaConfig(
            vocab_size=small.VOCABULARY,
            hidden_size=small.WIDTH,
            intermediate_size=small.HIDDEN_WIDTH,
            num_hidden_layers=small.LAYERS,
            num_attention_heads=small.HEADS,
            max_position_embeddings=small.MAX_LENGTH,
        )
        model: nn.Module = transformers.LlamaForCausalLM(config)
    small.seed_weights(model)
    return model.eval().to(ctx.device)


def _forward(ctx: Context, model: nn.Module) -> Callable[[], object]:
    prompt = small.random_tokens(1, PROMPT_LENGTH).to(ctx.device)

    @torch.no_grad()
    def call() -> object:
        return model(prompt, use_cache=False).logits

    return call


def _by_hand(ctx: Context) -> Callable[[], object]:
    model = _llama(ctx)
    by_column, by_row = by_hand.named(model, *BY_COLUMN), by_hand.named(model, *BY_ROW)
    by_hand.split_linears(by_column, by_row, ctx.use_mesh(-1).get_group())
    return _forward(ctx, model)


@scenario(
    tags=["models", "heavy"],
    floor=_by_hand,
    reference=lambda ctx: _forward(ctx, _llama(ctx)),
    tolerance=1e-4,
)
def hf_llama_tp(ctx: Context) -> Callable[[], object]:
    """A forward pass of Hugging Face's Llama on eight tokens, under tensor parallelism."""
    model, mesh = _llama(ctx), ctx.use_mesh(-1)
    for names, style in ((BY_COLUMN, ColwiseParallel), (BY_ROW, RowwiseParallel)):
        for layer in by_hand.named(model, *names):
            parallelize_module(layer, mesh, style(), src_data_rank=None)
    return _forward(ctx, model)
