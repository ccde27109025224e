"""Foreach ops: one dispatch, whose cost grows with the length of its lists."""

from collections.abc import Callable

import torch

from dtbench import Context, scenario
from dtbench_scenarios._inputs import sharded

LENGTHS = [10, 100, 1000]


@scenario(tags=["foreach", "heavy"], params={"tensors": LENGTHS})
def foreach_add(ctx: Context, tensors: int) -> Callable[[], object]:
    """torch._foreach_add of two lists of that many tensors."""
    xs, ys = [sharded(ctx) for _ in range(tensors)], [sharded(ctx) for _ in range(tensors)]
    return lambda: torch._foreach_add(xs, ys)


@scenario(tags=["foreach", "heavy"], params={"tensors": LENGTHS})
def foreach_add_(ctx: Context, tensors: int) -> Callable[[], object]:
    """torch._foreach_add_ of two lists of that many tensors, which builds no wrappers."""
    xs, ys = [sharded(ctx) for _ in range(tensors)], [sharded(ctx) for _ in range(tensors)]

    def call() -> object:
        torch._foreach_add_(xs, ys)
        return xs

    return call
