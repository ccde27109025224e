"""The plan cache: one limit over the Python table and the extension's.

Keys hash and compare without running Python code, so each operation on the table is atomic.
"""

from collections import OrderedDict
from collections.abc import Hashable
from contextlib import suppress
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dtdispatch._planning.plan import Plan

DEFAULT_LIMIT = 16_384

plans: OrderedDict[Hashable, "Plan"] = OrderedDict()  # least recently used first
native: ModuleType | None = None  # the extension, once loaded
limit = DEFAULT_LIMIT
generation = 0  # a plan begun before a `clear` may follow a rule that is gone


def size() -> int:
    return len(plans) + (native.cache_size() if native else 0)


def insert(key: Hashable, plan: "Plan", planned_in: int) -> None:
    trim(room=1)
    if planned_in == generation:
        plans[key] = plan


def trim(room: int = 0) -> None:
    """Evict from the larger table until `room` more plans fit."""
    while size() + room > limit:
        if native and native.cache_size() > len(plans):
            native.evict()
        else:
            with suppress(KeyError):  # another thread emptied it
                plans.popitem(last=False)


def clear() -> None:
    global generation
    generation += 1
    plans.clear()
    if native:
        native.clear()
