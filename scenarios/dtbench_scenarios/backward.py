"""Autograd through a data-parallel layer, whose weight gradient is left Partial."""

from collections.abc import Callable

import torch

from dtbench import Context, scenario
from dtbench_scenarios._inputs import replicated, sharded


def _layer(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return x + (x @ weight).tanh()


@scenario(tags=["backward"], tolerance=1e-4)
def backward(ctx: Context) -> Callable[[], object]:
    """The backward pass alone of x + tanh(x @ weight)."""
    inputs = sharded(ctx, requires_grad=True), replicated(ctx, requires_grad=True)
    output, incoming = _layer(*inputs), sharded(ctx)
    return lambda: torch.autograd.grad(output, inputs, incoming, retain_graph=True)


@scenario(tags=["backward", "heavy"], tolerance=1e-4)
def forward_backward(ctx: Context) -> Callable[[], object]:
    """Both passes of x + tanh(x @ weight)."""
    inputs = sharded(ctx, requires_grad=True), replicated(ctx, requires_grad=True)
    incoming = sharded(ctx)
    return lambda: torch.autograd.grad(_layer(*inputs), inputs, incoming)
