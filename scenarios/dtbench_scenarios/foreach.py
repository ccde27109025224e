"""Foreach ops: one dispatch, whose cost grows with the length of its lists."""

from collections.abc import Callable

import torch

from dtbench import Context, scenario
from dtbench_scenarios._inputs import sharded

LENGTHS = [10, 100, 1000]


@scenario(tags=["foreach", "heavy"], params={"n": LENGTHS})
def foreach_add(ctx: Context, n: int) -> Callable[[], object]:
    """torch._foreach_add of two lists of n tensors."""
    xs, ys = [sharded(ctx) for _ in range(n)], [sharded(ctx) for _ in range(n)]
    return lambda: torch._foreach_add(xs, ys)


@scenario(tags=["foreach", "heavy"], params={"n": LENGTHS})
def foreach_add_(ctx: Context, n: int) -> Callable[[], object]:
    """torch._foreach_add_ of two lists of n tensors, which builds no wrappers."""
    xs, ys = [sharded(ctx) for _ in range(n)], [sharded(ctx) for _ in range(n)]

    def call() -> object:
        torch._foreach_add_(xs, ys)
        return xs

    return call
