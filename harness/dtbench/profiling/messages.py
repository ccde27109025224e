"""What the parent and a profile's worker say to each other.

The parent sends an `Order`. The worker answers `Ready` once the implementation is on, and rank 0's
process id once the scenario is set up. Then each number of calls is answered with the nanoseconds
of one, until `FOR_EVER`. Any answer may be a `DtbenchError` instead.
"""

from dataclasses import dataclass

from dtbench.worlds.spec import World

FOR_EVER = -1
MARKER = "_measured_region"
"""The function that the sampled calls are made from."""


@dataclass(frozen=True)
class Order:
    targets: tuple[str, ...]
    implementation: str
    world: World


@dataclass(frozen=True)
class Ready:
    scenario: str
    stages: dict[str, tuple[str, ...]]
