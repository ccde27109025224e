"""Which methods of DTensor get the direct entry of `csrc/methods.h`."""

from types import ModuleType

import torch

from dtdispatch._torch.names import DTensor, OpOverload

aten = torch.ops.aten

# Each method with the ops that torch's own would call, in the order in which it would try them.
# In these a number may stand for a tensor. Reflected operators are left out: Python would prefer
# them to those of a plain tensor on the left.
_ARITHMETIC: dict[tuple[str, ...], list[OpOverload]] = {
    ("add", "__add__"): [aten.add.Tensor],
    ("add_", "__iadd__"): [aten.add_.Tensor],
    ("sub", "__sub__"): [aten.sub.Tensor],
    ("sub_", "__isub__"): [aten.sub_.Tensor],
    ("mul", "__mul__"): [aten.mul.Tensor],
    ("mul_", "__imul__"): [aten.mul_.Tensor],
    ("div", "__truediv__"): [aten.div.Tensor],
    ("div_", "__itruediv__"): [aten.div_.Tensor],
}
_OTHERS: dict[tuple[str, ...], list[OpOverload]] = {
    ("addcdiv_",): [aten.addcdiv_.default],
    ("addcmul_",): [aten.addcmul_.default],
    ("bmm",): [aten.bmm.default],
    ("chunk",): [aten.chunk.default],
    ("clone",): [aten.clone.default],
    ("detach",): [aten.detach.default],
    ("lerp_",): [aten.lerp_.Tensor, aten.lerp_.Scalar],
    ("matmul", "__matmul__"): [aten.matmul.default],
    ("mean",): [aten.mean.default, aten.mean.dim],
    ("mm",): [aten.mm.default],
    ("neg", "__neg__"): [aten.neg.default],
    ("normal_",): [aten.normal_.default],
    ("permute",): [aten.permute.default],
    ("reshape",): [aten.reshape.default],
    ("rsqrt",): [aten.rsqrt.default],
    ("split",): [aten.split.Tensor],
    ("sqrt",): [aten.sqrt.default],
    ("sum",): [aten.sum.default, aten.sum.dim_IntList],
    ("t",): [aten.t.default],
    ("transpose",): [aten.transpose.int],
    ("unbind",): [aten.unbind.int],
    ("uniform_",): [aten.uniform_.default],
    ("unsqueeze",): [aten.unsqueeze.default],
    ("view",): [aten.view.default],
    ("zero_",): [aten.zero_.default],
}


class DirectMethods:
    def __init__(self, native: ModuleType) -> None:
        self._methods = {
            name: native.make_method(name, original, ops, table is _ARITHMETIC)
            for table in (_ARITHMETIC, _OTHERS)
            for aliases, ops in table.items()
            for name in aliases
            if _is_torchs(original := getattr(torch.Tensor, name))
        }

    def switch(self, on: bool) -> None:
        """A method that someone else has put on DTensor stays."""
        for name, method in self._methods.items():
            if on and name not in vars(DTensor):
                setattr(DTensor, name, method)
            elif not on and vars(DTensor).get(name) is method:
                delattr(DTensor, name)


def _is_torchs(method: object) -> bool:
    code = getattr(method, "__code__", None)
    return code is None or code.co_filename == torch.Tensor.split.__code__.co_filename
