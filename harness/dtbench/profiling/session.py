"""One `dtbench profile`: set up, time in turns, sample, store."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from dtbench.errors import UsageError
from dtbench.plugins import require_file
from dtbench.profiling.exports import export
from dtbench.profiling.messages import Order
from dtbench.profiling.sampler import Samples, Sampling, find_py_spy, sample
from dtbench.profiling.stacks import split_by_stage
from dtbench.profiling.subject import Subject
from dtbench.scenarios.catalog import is_file
from dtbench.store.destination import Destination, check_destination
from dtbench.store.model import Kind
from dtbench.store.profiles import Profile, pack, read_profiles, write_profiles
from dtbench.worlds.spec import World

_SIZING_TURNS = 4
_TURNS = 11


def run_profile(
    targets: Sequence[str],
    implementations: Sequence[str],
    world: World,
    sampling: Sampling,
    output: Path | None,
    into: Path | None,
) -> list[Profile]:
    for file in filter(is_file, targets):
        require_file(Path(file))
    check_destination(output, into)
    earlier = read_profiles(into) if into else ()
    find_py_spy()
    profiles: list[Profile] = []
    destination = None
    with ExitStack() as stack:
        orders = (Order(tuple(targets), each, world) for each in implementations)
        subjects = [stack.enter_context(Subject(order)) for order in orders]
        set_ups = [subject.wait_until_set_up() for subject in subjects]
        scenario = set_ups[0][0].scenario
        _refuse_repeats(earlier, scenario, world, subjects)
        for subject, (ready, pid), call_ns in zip(subjects, set_ups, _time(subjects), strict=True):
            _say(f"sampling {scenario} under {subject.name} for {sampling.seconds} s")
            samples = _sample(subject, pid, sampling, world)
            stages = split_by_stage(samples.stacks, ready.stages)
            labels = (scenario, world.name, subject.name)
            profiles.append(
                Profile(*labels, sampling.native, call_ns, *pack(samples.stacks), stages)
            )
            destination = destination or Destination(Kind.PROFILE, world, output, into)
            write_profiles(destination.path, (*earlier, *profiles))
    assert destination is not None
    for name in export(destination.path, profiles):
        _say(f"wrote {destination.shown / name}")
    destination.finish()
    _say(f"`dtbench report {destination.shown}` puts them on one page")
    return profiles


def _refuse_repeats(
    earlier: Sequence[Profile], scenario: str, world: World, subjects: Sequence[Subject]
) -> None:
    taken = {(each.scenario, each.world, each.implementation) for each in earlier}
    for subject in subjects:
        if (scenario, world.name, subject.name) in taken:
            raise UsageError(
                f"the run already has a profile of {scenario} under {subject.name}, "
                "and a run overwrites nothing: leave out --into"
            )


def _time(subjects: Sequence[Subject]) -> list[float]:
    """In turns, so that a differential flame graph does not show the machine's drift."""
    turns = [[subject.take_turn() for subject in subjects] for _ in range(_SIZING_TURNS + _TURNS)]
    return [median(times_ns) for times_ns in zip(*turns[_SIZING_TURNS:], strict=True)]


def _sample(subject: Subject, pid: int, sampling: Sampling, world: World) -> Samples:
    subject.keep_calling()
    try:
        # A threaded rank that waits has given the core to another, whose samples count.
        samples = sample(pid, sampling, waits=world.kind != "threads")
    finally:
        subject.require_alive()  # the cause, if py-spy lost the process
    subject.stop()
    if samples.warning:
        _say(f"warning: {samples.warning}")
    return samples


def _say(text: str) -> None:
    print(f"dtbench: {text}", file=sys.stderr)
