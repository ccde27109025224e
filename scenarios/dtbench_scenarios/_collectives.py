"""Collectives on plain tensors, as one writes them by hand. The floors are built from these."""

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import ProcessGroup

# Newer torch has renamed these two, and warns about the old names.
_gather_into = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
_scatter_sum_into = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor


def all_reduce_(x: Tensor, group: ProcessGroup) -> Tensor:
    dist.all_reduce(x, group=group)
    return x


def all_gather(x: Tensor, dim: int, group: ProcessGroup) -> Tensor:
    by_rows = x.new_empty((group.size() * x.shape[0], *x.shape[1:]))
    _gather_into(by_rows, x.contiguous(), group=group)
    return by_rows if dim == 0 else torch.cat(by_rows.chunk(group.size()), dim)


def reduce_scatter(x: Tensor, dim: int, group: ProcessGroup) -> Tensor:
    by_rows = x.contiguous() if dim == 0 else torch.cat(x.chunk(group.size(), dim))
    own = x.new_empty((by_rows.shape[0] // group.size(), *by_rows.shape[1:]))
    _scatter_sum_into(own, by_rows, group=group)
    return own
