"""Takes each scenario through a round: check it, set it up, measure it, store it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from dtbench.baselines import PLAIN
from dtbench.measure.bout import Bout
from dtbench.measure.crew import Crew, checking_world
from dtbench.measure.messages import Prepared
from dtbench.measure.options import RunOptions
from dtbench.measure.plan import Entrant, Plan
from dtbench.metrics import load_metric
from dtbench.store.files import SampleLine
from dtbench.store.model import Contestant, Failure, Outcome, Status
from dtbench.store.writer import RunWriter
from dtbench.workers.messages import Trouble
from dtbench.workers.worker import WorkerFailed
from dtbench.worlds.spec import World

_Verdict = tuple[Status, Failure | None]
_SEVERITY = (Status.WRONG, Status.UNCHECKED, Status.INAPPLICABLE, Status.OK)


class Scheduler:
    """Remembers across rounds what became of each cell, so that a failure costs its time once."""

    def __init__(self, options: RunOptions, plan: Plan, writer: RunWriter) -> None:
        self._options = options
        self._plan = plan
        self._writer = writer
        self._outcomes: dict[tuple[str, str, str], Outcome] = {}
        self._verdicts: dict[tuple[str, World, str], _Verdict] = {}
        self._cannot_start: dict[tuple[World, str], WorkerFailed] = {}

    def run_round(self, number: int, crew: Crew, announce: Callable[[str], None]) -> None:
        for world in self._options.worlds:
            for source, info in self._plan.scenarios:
                announce(f"{world.name} {info.name}")
                self._run_bout(number, crew, world, source, info.name)
            if world.kind == "env" and not self._writer.manifest.rank_hosts:
                self._record_hosts(crew, world)
            crew.dismiss()

    def _run_bout(self, number: int, crew: Crew, world: World, source: str, name: str) -> None:
        outcomes = {
            entrant: self._prepare(crew, world, source, name, entrant)
            for entrant in self._plan.entrants
        }
        workers = {e.name: crew.worker(e, world) for e, o in outcomes.items() if o.status.timed}
        bout = Bout(number, name, world, self._options.quick, workers, crew.bystander)
        samples = load_metric(self._options.metric).measure(bout) if workers else {}
        changed = []
        for entrant, outcome in outcomes.items():
            if error := bout.failures.get(entrant.name):
                outcome = replace(outcome, status=Status.FAILED, failure=error.failure)
            key = (name, world.name, entrant.name)
            if outcome != self._outcomes.get(key):
                self._outcomes[key] = outcome
                changed.append(outcome)
        self._writer.add_outcomes(changed)
        self._writer.add_samples([SampleLine(name, world.name, *pair) for pair in samples.items()])

    def _prepare(
        self, crew: Crew, world: World, source: str, name: str, entrant: Entrant
    ) -> Outcome:
        key = (name, world.name, entrant.name)
        known = self._outcomes.get(key)
        outcome = known or Outcome(*key, *self._check(crew, world, source, name, entrant))
        if not outcome.status.timed:
            return outcome
        try:
            ranks: list[Prepared | None] = self._ask(
                crew, world, entrant, "stage:prepare", source, name, known is None
            )
        except WorkerFailed as error:
            status = Status.FAILED if known else self._status_after(error, entrant)
            return replace(outcome, status=status, failure=error.failure)
        prepared = [rank for rank in ranks if rank]
        if not prepared:
            why = "it has no floor" if entrant.spec == PLAIN else "it is for other implementations"
            return Outcome(*key, Status.INAPPLICABLE, Failure(why))
        # Ranks seldom differ. Where they do, the one with the most to do sets the pace.
        keys = prepared[0].counts
        counts = {k: max(rank.counts.get(k, 0) for rank in prepared) for k in keys}
        return known or replace(outcome, counts=counts, mesh=prepared[0].mesh)

    def _check(
        self, crew: Crew, world: World, source: str, name: str, entrant: Entrant
    ) -> _Verdict:
        if entrant.spec == PLAIN:  # plain tensors are the oracle
            return Status.OK, None
        small = checking_world(world)
        if small is None:
            return Status.UNCHECKED, Failure("meta tensors have no values")
        key = (name, small, entrant.name)
        if key not in self._verdicts:
            try:
                ranks = self._ask(crew, small, entrant, "verify:verify", source, name)
                self._verdicts[key] = _worst(ranks)
            except WorkerFailed as error:
                self._verdicts[key] = self._status_after(error, entrant), error.failure
        status, failure = self._verdicts[key]
        if status is Status.UNSUPPORTED and small != world:  # it may yet run in the real one
            return Status.UNCHECKED, Failure(f"it cannot run in {small.name}: {failure}")
        if failure and status is not Status.UNCHECKED and small != world:
            return status, replace(failure, message=f"{failure.message} (in {small.name})")
        return status, failure

    def _ask(
        self, crew: Crew, world: World, entrant: Entrant, function: str, *args: object
    ) -> list[Any]:
        if error := self._cannot_start.get((world, entrant.name)):
            raise error
        try:
            return crew.worker(entrant, world).ask(f"{__package__}.{function}", *args)
        except WorkerFailed as failed:
            if failed.while_starting:
                self._cannot_start[world, entrant.name] = failed
            raise

    def _status_after(self, error: WorkerFailed, entrant: Entrant) -> Status:
        if error.trouble is Trouble.UNSUPPORTED and not error.while_starting:
            return Status.UNSUPPORTED
        return Status.FAILED

    def _record_hosts(self, crew: Crew, world: World) -> None:
        bare = replace(self._plan.entrants[0], contestant=Contestant(PLAIN), spec=PLAIN)
        hosts = crew.worker(bare, world).ask("dtbench.workers.probe:host_number")
        self._writer.save(replace(self._writer.manifest, rank_hosts=tuple(hosts)))


def _worst(ranks: list[tuple[Status, str]]) -> _Verdict:
    rank = min(range(len(ranks)), key=lambda index: _SEVERITY.index(ranks[index][0]))
    status, why = ranks[rank]
    if status in (Status.OK, Status.INAPPLICABLE):  # setting it up will tell which
        return Status.OK, None
    return status, Failure(why, rank if status is Status.WRONG else None)
