"""Which calls get the direct entry of `csrc/direct.h`."""

from types import ModuleType

import torch

from dtdispatch._torch.names import DTensor, OpOverload

# Each name is an aten op and, where those exist, a method of Tensor and a function of torch. With
# it go the overloads that these would call, in the order in which they would try them.
_OVERLOADS = {
    "add": "Tensor out",
    "add_": "Tensor",
    "addcdiv_": "default",
    "addcmul_": "default",
    "addmm": "default",
    "bmm": "default",
    "cat": "default",
    "chunk": "default",
    "clone": "default",
    "detach": "default",
    "div": "Tensor out",
    "div_": "Tensor",
    "lerp_": "Tensor Scalar",
    "linear": "default",
    "matmul": "default",
    "mean": "default dim",
    "mm": "default out",
    "mul": "Tensor out",
    "mul_": "Tensor",
    "neg": "default",
    "normal_": "default",
    "permute": "default",
    "reshape": "default",
    "rsqrt": "default",
    "split": "Tensor",
    "sqrt": "default",
    "stack": "default",
    "sub": "Tensor out",
    "sub_": "Tensor",
    "sum": "default dim_IntList",
    "t": "default",
    "transpose": "int",
    "unbind": "int",
    "uniform_": "default",
    "unsqueeze": "default",
    "view": "default",
    "zero_": "default",
}
# Reflected operators are left out: Python would prefer them to those of a plain tensor on the left.
_OPERATORS = {
    "__add__": "add",
    "__iadd__": "add_",
    "__sub__": "sub",
    "__isub__": "sub_",
    "__mul__": "mul",
    "__imul__": "mul_",
    "__truediv__": "div",
    "__itruediv__": "div_",
    "__matmul__": "matmul",
    "__neg__": "neg",
}
_NUMBER_FOR_TENSOR = ("add", "sub", "mul", "div")
_BARE_SIZES = ("permute", "reshape")  # as methods they take `2, 4` for `(2, 4)`, as functions not


class DirectEntry:
    def __init__(self, native: ModuleType) -> None:
        self._native = native
        self._methods = {}
        for attribute, name in ({name: name for name in _OVERLOADS} | _OPERATORS).items():
            ops = [getattr(getattr(torch.ops.aten, name), o) for o in _OVERLOADS[name].split()]
            numbers = name.removesuffix("_") in _NUMBER_FOR_TENSOR
            method = getattr(torch.Tensor, attribute, None)
            if method and _is_torchs(method):
                self._methods[attribute] = native.make_method(
                    attribute, method, _without_out(ops), numbers
                )
            function = vars(torch).get(attribute) or vars(torch.nn.functional).get(attribute)
            if function and name not in _BARE_SIZES:
                native.add_function(function, ops, numbers)

    def switch(self, on: bool) -> None:
        """A method that someone else has put on DTensor stays."""
        self._native.switch_functions(on)
        for name, method in self._methods.items():
            if on and name not in vars(DTensor):
                setattr(DTensor, name, method)
            elif not on and vars(DTensor).get(name) is method:
                delattr(DTensor, name)


def _without_out(ops: list[OpOverload]) -> list[OpOverload]:
    return [op for op in ops if not op.name().endswith(".out")]


def _is_torchs(method: object) -> bool:
    code = getattr(method, "__code__", None)
    return code is None or code.co_filename == torch.Tensor.split.__code__.co_filename
