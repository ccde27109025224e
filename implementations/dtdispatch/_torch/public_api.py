"""Standing in for DTensor's public functions without `torch.compile` noticing."""

import inspect
import sys
from collections.abc import Callable
from types import FunctionType, SimpleNamespace
from typing import Any, Self

import torch
from torch.distributed.tensor import _api

from dtdispatch._torch import names
from dtdispatch._torch.names import Args, DTensor, DTensorSpec, Kwargs

# `Redirection` renames these three, and defines them where the template will run.
_is_compiling: Callable[[], bool]
_original: Callable[..., Any]
_replacement: Callable[[Args, Kwargs], Any]


def _template(*args: Any, **kwargs: Any) -> Any:
    if _is_compiling():  # noqa: F821
        return _original(*args, **kwargs)  # noqa: F821
    return _replacement(args, kwargs)  # noqa: F821


class Redirection:
    """Swaps the code of one of DTensor's functions.

    The function object has to stay: Dynamo knows `from_local` by identity and remembers it for
    good, and users keep references of their own.
    """

    def __init__(self, function: FunctionType) -> None:
        self._function = function
        self._torchs_code = function.__code__
        self._prefix = f"_dtdispatch_{function.__name__}"
        self._our_code = _template.__code__.replace(
            co_name=function.__name__,
            co_qualname=function.__qualname__,
            co_names=tuple(self._prefix + name for name in _template.__code__.co_names),
        )
        self.signature = inspect.signature(function)
        self.original = FunctionType(function.__code__, vars(_api), None, function.__defaults__)
        self.original.__kwdefaults__ = function.__kwdefaults__

    @classmethod
    def of(cls, name: str) -> Self | None:
        """None if someone has put another function in the place of torch's."""
        function = getattr(DTensor, name)
        is_torchs = isinstance(function, FunctionType) and function.__globals__ is vars(_api)
        return cls(function) if is_torchs and not function.__closure__ else None

    def aim_at(self, replacement: Callable[[Args, Kwargs], Any]) -> None:
        vars(_api)[f"{self._prefix}_is_compiling"] = torch.compiler.is_dynamo_compiling
        vars(_api)[f"{self._prefix}_original"] = self.original
        vars(_api)[f"{self._prefix}_replacement"] = replacement
        vars(self._function)["__signature__"] = self.signature
        names.hide_from_dynamo(FunctionType(self._our_code, {}))

    def switch(self, on: bool) -> None:
        self._function.__code__ = self._our_code if on else self._torchs_code
        # Dynamo remembers the parameters of a function that it has inlined.
        dynamo = sys.modules.get("torch._dynamo.variables.functions")
        getattr(dynamo, "_spec_cache", {}).pop(self._function, None)


class SavedBackward:
    """The backward of the autograd Function that just gave `result`, with a copy of its context."""

    def __init__(self, result: torch.Tensor) -> None:
        context: Any = result.grad_fn
        self.name: str = context.name()
        self._backward = context._forward_cls.backward
        self._context = SimpleNamespace()
        for name, value in vars(context).items():
            is_spec = isinstance(value, DTensorSpec)
            setattr(self._context, name, names.copy_spec(value) if is_spec else value)

    def __call__(self, grad: torch.Tensor) -> torch.Tensor:
        result: torch.Tensor = self._backward(self._context, grad)[0]
        return result
