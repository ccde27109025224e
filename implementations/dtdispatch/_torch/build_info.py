"""How the installed torch was built."""

import torch


def build_identity() -> tuple[object, ...]:
    return str(torch.__version__), torch.version.git_version, torch.version.debug


def uses_cxx11_abi() -> bool:
    return bool(torch._C._GLIBCXX_USE_CXX11_ABI)
