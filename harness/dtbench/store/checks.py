"""The results of `dtbench check` in a run directory.

A check is one file of JSON lines: its heading, a result a line as each is known, and an end mark.
So an interrupted check keeps all that it finished. A *case* is a scenario, or one way to call an
op on one sample. Field names are the keys of format 1: add, never rename.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path

import msgspec

from dtbench.errors import UsageError
from dtbench.store.files import cannot_write, decode, decode_versioned, read_file
from dtbench.store.scrub import scrub

VERSION = 1


class Subject(StrEnum):
    SCENARIOS = "scenarios"
    OPS = "ops"

    @property
    def file_name(self) -> str:
        return f"check-{self}.jsonl"


class Verdict(StrEnum):
    RIGHT = "right"
    UNCHECKED = "unchecked"  # nothing seen is wrong, but there is no oracle for the values
    WRONG = "wrong"
    FAILED = "failed"  # raised or crashed
    UNSUPPORTED = "unsupported"  # `torch` cannot run it either
    TIMED_OUT = "timed out"

    @property
    def passed(self) -> bool:
        return self in (Verdict.RIGHT, Verdict.UNCHECKED)


class Aspect(StrEnum):
    """What a finding is about."""

    VALUES = "values"
    GRADIENTS = "gradients"
    STRUCTURE = "structure"
    SHAPE = "shape"
    STRIDES = "strides"
    DTYPE = "dtype"
    SPEC = "spec"
    ALIASING = "aliasing"
    VERSION = "version"
    IDENTITY = "identity"
    PLACEMENTS = "placements"
    COLLECTIVES = "collectives"
    ERROR = "error"


@dataclass(frozen=True)
class Finding:
    aspect: Aspect
    message: str
    rank: int | None = None
    phase: str = ""  # the call that showed it: "cold", "warm" or "repeated"
    traceback: str = ""

    def __str__(self) -> str:
        where = [self.phase] if self.phase else []
        where += [] if self.rank is None else [f"rank {self.rank}"]
        return f"{self.aspect}: {self.message}" + (f" ({', '.join(where)})" if where else "")


@dataclass(frozen=True)
class Dispatches:
    """What an implementation's counters gained in a warm call, over all ranks."""

    total: int = 0
    hits: int = 0
    misses: int = 0
    fallbacks: int = 0
    redistributions: int = 0
    fallback_reasons: dict[str, int] = field(default_factory=dict)

    @property
    def hit_share(self) -> float | None:
        return self.hits / self.total if self.total else None

    @staticmethod
    def sum(parts: Iterable["Dispatches"]) -> "Dispatches":
        counts: Counter[str] = Counter()
        reasons: Counter[str] = Counter()
        for part in parts:
            counts.update({key: n for key, n in vars(part).items() if isinstance(n, int)})
            reasons.update(part.fallback_reasons)
        return Dispatches(**counts, fallback_reasons=dict(reasons.most_common()))


@dataclass(frozen=True)
class Result:
    """One case under one implementation."""

    case: str  # a scenario's name, or such as `add[out,sharded,3]`
    implementation: str
    verdict: Verdict
    # The first of each aspect.
    findings: tuple[Finding, ...] = ()
    # It has a fault that `torch` does not have on this case.
    worse_than_torch: bool = False
    warm: Dispatches | None = None
    # An op's arguments, by which to reproduce the case.
    arguments: str = ""


@dataclass(frozen=True)
class Heading:
    subject: Subject
    world: str
    # `torch` is first, and is always run.
    implementations: tuple[str, ...]
    version: int = VERSION


@dataclass(frozen=True)
class Tally:
    """One implementation over a whole check."""

    implementation: str
    verdicts: Counter[Verdict]
    worse_than_torch: tuple[Result, ...]
    warm: Dispatches
    # Over the cases in whose warm call nothing was redistributed.
    warm_unmoved: Dispatches


@dataclass(frozen=True)
class Check:
    heading: Heading
    results: tuple[Result, ...]
    complete: bool

    def tallies(self) -> list[Tally]:
        return [self._tally(name) for name in self.heading.implementations]

    def _tally(self, implementation: str) -> Tally:
        results = [each for each in self.results if each.implementation == implementation]
        warm = [each.warm for each in results if each.warm]
        return Tally(
            implementation,
            Counter(each.verdict for each in results),
            tuple(each for each in results if each.worse_than_torch),
            Dispatches.sum(warm),
            Dispatches.sum(each for each in warm if not each.redistributions),
        )


@dataclass(frozen=True)
class _End:
    results: int


def read_checks(directory: Path) -> list[Check]:
    """The checks that a run directory holds: of scenarios, of ops, both or neither."""
    paths = [directory / subject.file_name for subject in Subject]
    return [_read(path) for path in paths if path.exists()]


def _read(path: Path) -> Check:
    # What follows the last newline was cut short by whatever ended the check.
    first, *lines = read_file(path).split(b"\n")[:-1] or [b""]
    heading = decode_versioned(first, Heading, str(path), VERSION)
    complete = bool(lines) and lines[-1] == msgspec.json.encode(_End(len(lines) - 1))
    results = tuple(
        decode(line, Result, f"{path}, line {number},")
        for number, line in enumerate(lines[:-1] if complete else lines, 2)
    )
    return Check(heading, results, complete)


class CheckWriter:
    """Adds a check to a run directory that has none of the same subject."""

    def __init__(self, directory: Path, heading: Heading) -> None:
        self._path = directory / heading.subject.file_name
        self._heading = heading
        self._results: list[Result] = []
        try:
            self._path.touch(exist_ok=False)
        except FileExistsError:
            raise UsageError(
                f"{directory} already has a check of {heading.subject}, and a run overwrites "
                "nothing: leave out --into"
            ) from None
        except OSError as error:
            raise cannot_write(self._path, error) from error
        self._append(heading)

    def add(self, result: Result) -> None:
        findings = tuple(
            replace(each, message=scrub(each.message), traceback=scrub(each.traceback))
            for each in result.findings
        )
        self._results.append(replace(result, findings=findings))
        self._append(self._results[-1])

    def finish(self) -> Check:
        self._append(_End(len(self._results)))
        return Check(self._heading, tuple(self._results), complete=True)

    def _append(self, line: object) -> None:
        try:
            with self._path.open("ab") as file:
                file.write(msgspec.json.encode(line) + b"\n")
        except OSError as error:
            raise cannot_write(self._path, error) from error
