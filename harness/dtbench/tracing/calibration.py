"""What small probes cost on this machine, and what follows from that for a trace's rows.

A call's cost in a program differs from a probe's, with the processor's caches and the machine's
load. So a saving carries over as a share of the time that the hooks saw, not in nanoseconds.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median

from dtbench.errors import DtbenchError
from dtbench.failures import describe_exit
from dtbench.store.files import decode, read_file
from dtbench.tracing.records import RankRecord, Row

NEW_VALUES = "miss on a new number"
_LIMIT_S = 900  # the implementation may have to compile


@dataclass(frozen=True)
class ProbeCosts:
    """Nanoseconds for one call."""

    kind: str  # as `Row.kind`, or `NEW_VALUES`
    seen_ns: float  # the overhead that the hooks saw
    bookkeeping_ns: float
    traced_ns: float
    torch_ns: float
    plain_ns: float | None
    other_ns: float


@dataclass(frozen=True)
class Calibration:
    probes: tuple[ProbeCosts, ...]
    # Why the other implementation could not be timed; empty if it was.
    failure: str = ""

    def hook_ns(self) -> float:
        """What the hooks add to a call beyond the bookkeeping, which times itself."""
        ops = [probe for probe in self.probes if probe.plain_ns is not None]
        return max(0.0, median(p.traced_ns - p.torch_ns - p.bookkeeping_ns for p in ops))

    def corrections_ns(self) -> dict[str, float]:
        """By kind: an untraced op's cost above a plain one's, less the overhead that hooks see."""
        ops = [probe for probe in self.probes if probe.plain_ns is not None]
        return _by_kind(ops, lambda p: p.torch_ns - (p.plain_ns or 0) - p.seen_ns)

    def saved_ns(self, record: RankRecord) -> float:
        """The time that the other implementation would take off this rank's."""
        seen = _by_kind(self.probes, lambda p: p.seen_ns)
        saved = _by_kind(self.probes, lambda p: p.torch_ns - p.other_ns)
        rows = [row for row in record.rows if seen.get(row.kind)]
        slowdown = _slowdown([row for row in rows if not row.moved], seen)

        def of(row: Row) -> float:
            software_ns: float = row.seen_ns
            if row.moved:
                # Time beyond the probe's is spent on data and on other ranks, and stays.
                moves = max(row.calls, row.redistributions)
                software_ns = min(software_ns, moves * seen[row.kind] * slowdown)
            return software_ns * saved[row.kind] / seen[row.kind]

        total_ns = sum(map(of, rows))
        if seen.get(NEW_VALUES):
            share = min(1.0, saved[NEW_VALUES] / seen[NEW_VALUES])
            total_ns += share * sum(miss.scalar_planning_ns for miss in record.misses)
        return total_ns


def _by_kind(probes: Iterable[ProbeCosts], of: Callable[[ProbeCosts], float]) -> dict[str, float]:
    groups: dict[str, list[float]] = {}
    for probe in probes:
        groups.setdefault(probe.kind, []).append(of(probe))
    return {kind: fmean(values) for kind, values in groups.items()}


def _slowdown(rows: Sequence[Row], seen_ns: Mapping[str, float]) -> float:
    """How much more the same code cost in the program than in the probes."""
    expected_ns = sum(row.calls * seen_ns[row.kind] for row in rows)
    return max(1.0, sum(row.seen_ns for row in rows) / expected_ns) if expected_ns else 1.0


def calibrate(implementation: str, clock: str, environment: Mapping[str, str]) -> Calibration:
    """Time the probes in a fresh process, since the hooks cannot be taken out of this one."""
    with tempfile.TemporaryDirectory(prefix="dtbench-") as scratch:
        result = Path(scratch, "calibration.json")
        program = [sys.executable, "-P", "-m", f"{__package__}.calibrator"]
        command = [*program, str(os.getpid()), implementation, clock, str(result)]
        try:
            status = subprocess.run(
                command, env=environment, stdin=subprocess.DEVNULL, stdout=2, timeout=_LIMIT_S
            ).returncode
        except subprocess.TimeoutExpired:
            raise DtbenchError(f"calibration did not end within {_LIMIT_S} s") from None
        if not result.exists():
            raise DtbenchError(f"calibration failed: {describe_exit(status)}")
        return decode(read_file(result), Calibration, "the calibration")
