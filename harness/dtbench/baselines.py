"""The two implementations that the harness knows by name. Neither changes anything in torch."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

PLAIN = "plain"
TORCH = "torch"


@dataclass(frozen=True)
class Baseline:
    description: str

    def unavailable(self) -> str | None:
        return None

    def activate(self) -> AbstractContextManager[None]:
        return nullcontext()

    def clear_cache(self) -> None:
        from dtbench.torch_private import clear_torch_caches

        clear_torch_caches()

    def counters(self) -> Mapping[str, int]:
        return {}


BASELINES = {
    PLAIN: Baseline("The floor: the same work on this rank's plain local tensors"),
    TORCH: Baseline("The installed torch's DTensor, untouched"),
}
