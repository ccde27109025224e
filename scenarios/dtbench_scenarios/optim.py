"""An optimizer step and gradient clipping, over 100 sharded parameters."""

from collections.abc import Callable

import torch
from torch.nn.utils import clip_grad_norm_, clip_grads_with_norm_, get_total_norm

from dtbench import Context, scenario
from dtbench_scenarios._collectives import all_reduce_
from dtbench_scenarios._inputs import sharded

PARAMETERS = 100
MAX_NORM = 1.0


def _parameters_with_gradients(ctx: Context) -> list[torch.Tensor]:
    ctx.require(ctx.device.type != "meta", "torch's optimizers and clipping need a real device")
    parameters = [sharded(ctx, requires_grad=True) for _ in range(PARAMETERS)]
    for parameter in parameters:
        parameter.grad = sharded(ctx)
    return parameters


def _adamw(ctx: Context, *, foreach: bool = False, fused: bool = False) -> Callable[[], object]:
    parameters = _parameters_with_gradients(ctx)
    optimizer = torch.optim.AdamW(parameters, foreach=foreach, fused=fused)

    def step() -> object:
        optimizer.step()
        return parameters

    return step


@scenario(tags=["optim", "heavy"])
def adamw_loop(ctx: Context) -> Callable[[], object]:
    """An AdamW step that loops over the parameters."""
    return _adamw(ctx)


@scenario(tags=["optim", "heavy"])
def adamw_foreach(ctx: Context) -> Callable[[], object]:
    """An AdamW step made of foreach ops."""
    return _adamw(ctx, foreach=True)


@scenario(tags=["optim", "heavy"])
def adamw_fused(ctx: Context) -> Callable[[], object]:
    """An AdamW step as one fused op."""
    return _adamw(ctx, fused=True)


def _clip_by_hand(ctx: Context) -> Callable[[], object]:
    parameters, groups = _parameters_with_gradients(ctx), ctx.mesh.get_all_groups()
    gradients = [p.grad for p in parameters if p.grad is not None]

    def clip() -> object:
        square = get_total_norm(gradients, foreach=True).square()
        for group in groups:
            all_reduce_(square, group)
        norm = square.sqrt()
        clip_grads_with_norm_(parameters, MAX_NORM, norm, foreach=True)
        return norm, gradients

    return clip


@scenario(tags=["optim", "heavy"], floor=_clip_by_hand, tolerance=1e-4)
def clip_grad_norm(ctx: Context) -> Callable[[], object]:
    """clip_grad_norm_ with foreach ops, and the all-reduce of the norm."""
    parameters = _parameters_with_gradients(ctx)
    gradients = [parameter.grad for parameter in parameters]
    return lambda: (clip_grad_norm_(parameters, MAX_NORM, foreach=True), gradients)
