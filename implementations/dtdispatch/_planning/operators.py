"""What an op's schema and rule say, whatever the arguments."""

from dataclasses import dataclass

import torch

from dtdispatch._torch import names, rules
from dtdispatch._torch.names import OpOverload


@dataclass(frozen=True, slots=True, eq=False)
class Operator:
    op: OpOverload
    by_type: tuple[bool, ...]
    """For each argument: only the type of a number there goes into the key, not its value."""
    by_type_names: frozenset[str]


_operators: dict[OpOverload, Operator] = {}


def describe(op: OpOverload) -> Operator:
    operator = _operators.get(op)
    if operator is None:
        arguments = names.schema(op).arguments
        by_type = tuple(_by_type(op, at, argument.type) for at, argument in enumerate(arguments))
        operator = Operator(
            op,
            by_type,
            frozenset(a.name for a, loose in zip(arguments, by_type, strict=True) if loose),
        )
        operator = _operators.setdefault(op, operator)  # keys name it, so threads must agree
    return operator


def forget() -> None:
    _operators.clear()


def _by_type(op: OpOverload, position: int, kind: object) -> bool:
    while isinstance(kind, torch.OptionalType | torch.ListType):
        kind = kind.getElementType()
    if isinstance(kind, torch.NumberType | torch.TensorType):  # a number may stand for a tensor
        return rules.ignores_numbers(op) or rules.ignores_argument(op, position)
    # A float, unlike a Scalar, can decide a shape: an upsampling factor does.
    return isinstance(kind, torch.FloatType) and rules.ignores_numbers(op)
