"""Wall-clock time: short turns in shuffled order, then single calls, then a cold one."""

import random
import statistics
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from dtbench.measure import yardstick
from dtbench.measure.bout import Bout
from dtbench.measure.messages import Span
from dtbench.store.model import Param, Sample
from dtbench.workers.messages import Launch
from dtbench.worlds.spec import World

_STAGE = "dtbench.measure.stage"
_YARDSTICK_LOOPS = 25
_MOST_LOOPS = 100_000
_FEWEST_TURNS = 3
_SINGLE_CALLS = (3, 400)


@dataclass(frozen=True)
class _Pace:
    turns: int
    turn_ns: int
    # A scenario so slow that one call overruns a turn gets fewer turns, to stay near this.
    bout_ns: int

    def turns_for(self, cycle_ns: float) -> int:
        """How many turns each contestant takes, if one turn of each adds up to `cycle_ns`."""
        return max(_FEWEST_TURNS, min(self.turns, int(self.bout_ns / cycle_ns)))


_FULL = _Pace(turns=10, turn_ns=3_000_000, bout_ns=3_000_000_000)
_QUICK = _Pace(turns=4, turn_ns=2_000_000, bout_ns=500_000_000)
# A lone rank has no barrier to outweigh, so the same time is cut finer. The closer two turns are,
# the likelier the machine had the same speed in both.
_FINE = _Pace(turns=40, turn_ns=1_000_000, bout_ns=400_000_000)


class Time:
    default_rounds = 5
    default_worlds = ("threads", "fake")

    def require_world(self, world: World) -> None:
        """Every world can be timed."""

    def session(self) -> AbstractContextManager[Launch]:
        return nullcontext(Launch())

    def settings(self, quick: bool) -> dict[str, Param]:
        pace = _QUICK if quick else _FULL
        usual = {"turns": pace.turns, "turn_ms": pace.turn_ns / 1e6}
        fine = {} if quick else {"fake_turns": _FINE.turns, "fake_turn_ms": _FINE.turn_ns / 1e6}
        return {**usual, **fine, "yardstick": yardstick.VERSION}

    def measure(self, bout: Bout) -> dict[str, Sample]:
        paces = [_QUICK] if bout.quick else [_FINE, _FULL] if bout.world.kind == "fake" else [_FULL]
        sized = {name: _size_turn(bout, name, paces[0].turn_ns) for name in bout.workers}
        loops = {name: count for name, (count, _) in sized.items()}
        cycle_ns = sum(turn_ns for _, turn_ns in sized.values())
        turn_count = max(pace.turns_for(cycle_ns) for pace in paces)

        turns: dict[str, list[list[Span]]] = {name: [] for name in loops}
        yardstick_ns = []
        order = [*loops, None]
        for _ in range(turn_count):
            random.shuffle(order)
            for name in order:
                if name is None:
                    ask = bout.bystander.ask
                    yardstick_ns += ask(f"{yardstick.__name__}:time_ns", _YARDSTICK_LOOPS)
                elif spans := bout.ask(name, f"{_STAGE}:timed_loop", loops[name]):
                    turns[name].append(spans)

        samples = {}
        for name, count in loops.items():
            fewest, most = _SINGLE_CALLS
            calls = bout.ask(name, f"{_STAGE}:single_calls", max(fewest, min(2 * count, most)))
            cold = bout.ask(name, f"{_STAGE}:cold_call")
            if calls and cold:
                synced = [spans for spans in turns[name] if spans[0].synced_ns is not None]
                samples[name] = Sample(
                    round=bout.round,
                    loops=count,
                    values=tuple(call_ns(bout.world, spans, count) for spans in turns[name]),
                    yardstick_ns=tuple(round(value, 1) for value in yardstick_ns),
                    synced_ns=tuple(call_ns(bout.world, _synced(s), count) for s in synced),
                    cold_ns=call_ns(bout.world, cold, 1),
                    rank_means_ns=_rank_means_ns(turns[name], count),
                    rank_calls=tuple(calls),
                )
        return samples


def call_ns(world: World, spans: Sequence[Span], loops: int) -> float:
    """What one call cost in a turn.

    Threads share a core, so theirs is the time from barrier to barrier over all ranks' calls.
    Processes run side by side, and a job moves at the pace of the slowest.
    """
    elapsed_ns = _elapsed_ns(world, spans)
    calls = loops * (len(spans) if world.kind == "threads" else 1)
    return max(round(elapsed_ns / calls, 1), 0.1)


def _elapsed_ns(world: World, spans: Sequence[Span]) -> int:
    if world.kind == "threads":
        return max(span.end_ns for span in spans) - min(span.start_ns for span in spans)
    return max(span.end_ns - span.start_ns for span in spans)


def _size_turn(bout: Bout, name: str, turn_ns: int) -> tuple[int, float]:
    """The loops that fill a turn, and how long they take. Finding them also warms the call."""
    loops = 1
    while True:
        # The better of two: a turn sized while the machine stalled would be mostly barrier.
        tries = [bout.ask(name, f"{_STAGE}:timed_loop", loops)]
        if tries[0] and _elapsed_ns(bout.world, tries[0]) < 20 * turn_ns:
            tries.append(bout.ask(name, f"{_STAGE}:timed_loop", loops))
        times_ns = [max(_elapsed_ns(bout.world, spans), 1) for spans in tries if spans]
        if not times_ns:
            return 1, turn_ns
        loop_ns = min(times_ns) / loops
        fitting = max(1, min(round(turn_ns / loop_ns), _MOST_LOOPS))
        if fitting <= 6 * loops:
            return fitting, fitting * loop_ns
        loops = fitting // 3


def _synced(spans: Sequence[Span]) -> list[Span]:
    return [Span(span.start_ns, span.synced_ns or span.end_ns) for span in spans]


def _rank_means_ns(turns: Sequence[Sequence[Span]], loops: int) -> tuple[float, ...]:
    return tuple(
        round(statistics.fmean(span.end_ns - span.start_ns for span in spans) / loops, 1)
        for spans in zip(*turns, strict=True)
    )


METRIC = Time()
