"""What an op's schema says of its arguments and returns. Reading it from torch is slow."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import torch

from dtdispatch._torch import names
from dtdispatch._torch.names import OpOverload


class Returned(NamedTuple):
    is_list: bool
    aliased: int | None  # the position of the argument that it is, or is a view of
    is_written: bool


@dataclass(frozen=True, slots=True)
class Schema:
    names: tuple[str, ...]
    has_aliases: bool
    written: frozenset[int]
    outs: frozenset[int]
    returns: tuple[Returned, ...]


@cache
def read_schema(op: OpOverload) -> Schema:
    schema = names.schema(op)
    arguments = schema.arguments
    return Schema(
        names=tuple(argument.name for argument in arguments),
        has_aliases=any(argument.alias_info for argument in arguments),
        written=frozenset(at for at, argument in enumerate(arguments) if _is_written(argument)),
        outs=frozenset(at for at, argument in enumerate(arguments) if argument.is_out),
        returns=tuple(
            Returned(isinstance(r.type, torch.ListType), _aliased(arguments, r), _is_written(r))
            for r in schema.returns
        ),
    )


def _is_written(argument: torch.Argument) -> bool:
    return bool(argument.alias_info and argument.alias_info.is_write)


def _aliased(arguments: list[torch.Argument], returned: torch.Argument) -> int | None:
    wanted = returned.alias_info
    if wanted is None:
        return None
    for position, argument in enumerate(arguments):
        alias = argument.alias_info
        # The annotation of `Tensor(a)[]` is on the elements, so the list's own set is empty.
        if (
            alias
            and alias.is_write == wanted.is_write
            and (not wanted.before_set or wanted.before_set & alias.before_set)
        ):
            return position
    return None
