"""Tensor parallelism on plain tensors, with hand-written collectives: the floor for DTensor's.

Each rank holds the same slices, and runs the same local ops and collectives, as under the plans
in ``with_dtensor``. The two savings are ones that a person would make: the gradient of a norm's
weight is summed once, not again by each optimizer op that needs it whole, and the gradient of
the embedding covers only this rank's rows.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed import ProcessGroup

from dtbench_scenarios._collectives import all_gather, all_reduce_, reduce_scatter
from dtbench_scenarios._llama.model import Transformer

_SEQUENCE = 1
_LAST = -1

Step = Callable[[Tensor], Tensor]


def _own_slice(x: Tensor, dim: int, group: ProcessGroup) -> Tensor:
    return x.chunk(group.size(), dim)[group.rank()]


class _Exchange(torch.autograd.Function):
    """One collective on the way forward, and its counterpart on the way back."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, forward: Step, backward: Step) -> Tensor:
        ctx.step_back = backward
        return forward(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.step_back(gradient), None, None


def _differentiable(forward: Step, backward: Step) -> Step:
    return lambda x: _Exchange.apply(x, forward, backward)  # type: ignore[no-untyped-call]


def _before(module: nn.Module, step: Step) -> None:
    module.register_forward_pre_hook(lambda _module, args: (step(args[0]), *args[1:]))


def _after(module: nn.Module, step: Step) -> None:
    module.register_forward_hook(lambda _module, _args, output: step(output))


def _keep_slice(module: Any, dim: int, group: ProcessGroup) -> None:
    module.weight = nn.Parameter(_own_slice(module.weight.detach(), dim, group).clone())


class _VocabularySlice(nn.Module):
    """Embeds the tokens that this rank holds, and gives zeros for the others."""

    def __init__(self, whole: nn.Embedding, group: ProcessGroup) -> None:
        super().__init__()
        self.weight = nn.Parameter(_own_slice(whole.weight.detach(), 0, group).clone())
        self.first = group.rank() * len(self.weight)
        self.end = self.first + len(self.weight)

    def forward(self, tokens: Tensor) -> Tensor:
        foreign = (tokens < self.first) | (tokens >= self.end)
        rows = nn.functional.embedding((tokens - self.first).masked_fill(foreign, 0), self.weight)
        return rows.masked_fill(foreign.unsqueeze(-1), 0.0)


def split_linears(
    by_column: Iterable[nn.Module], by_row: Iterable[nn.Module], group: ProcessGroup
) -> None:
    """For inference: slice linear layers, and sum the outputs of those that are split by row."""
    for layer in by_column:
        _keep_slice(layer, 0, group)
    for layer in by_row:
        _keep_slice(layer, 1, group)
        _after(layer, partial(all_reduce_, group=group))


def _by_column(model: Transformer) -> list[nn.Module]:
    return named(model, "wq", "wk", "wv", "w1", "w3", "output")


def _by_row(model: Transformer) -> list[nn.Module]:
    return named(model, "wo", "w2")


def named(model: nn.Module, *names: str) -> list[nn.Module]:
    """The submodules, at any depth, that their parent calls by one of ``names``."""
    return [module for path, module in model.named_modules() if path.split(".")[-1] in names]


def split_for_decoding(model: Transformer, group: ProcessGroup) -> None:
    """Replicated activations: two all-reduces a block."""
    model.add_module("tok_embeddings", _VocabularySlice(model.tok_embeddings, group))
    _after(model.tok_embeddings, partial(all_reduce_, group=group))
    split_linears(_by_column(model), _by_row(model), group)
    _after(model.output, partial(all_gather, dim=_LAST, group=group))


def split_for_training(model: Transformer, group: ProcessGroup) -> None:
    """Activations sharded along the sequence between sub-layers."""
    gather = partial(all_gather, dim=_SEQUENCE, group=group)
    scatter = partial(reduce_scatter, dim=_SEQUENCE, group=group)
    gather_logits = partial(all_gather, dim=_LAST, group=group)
    slice_logits = partial(_own_slice, dim=_LAST, group=group)

    model.add_module("tok_embeddings", _VocabularySlice(model.tok_embeddings, group))
    for layer in _by_column(model):
        _keep_slice(layer, 0, group)
    for layer in _by_row(model):
        _keep_slice(layer, 1, group)
    for module in named(model, "attention", "feed_forward", "output"):
        _before(module, _differentiable(gather, scatter))
    for module in (model.tok_embeddings, *_by_row(model)):
        _after(module, _differentiable(scatter, gather))
    _after(model.output, _differentiable(gather_logits, slice_logits))
    # A norm sees only this rank's positions, so its gradient is one term of a sum.
    for norm in named(model, "attention_norm", "ffn_norm", "norm"):
        norm.get_parameter("weight").register_hook(lambda term: all_reduce_(term.clone(), group))
