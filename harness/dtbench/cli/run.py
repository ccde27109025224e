"""`dtbench run`."""

import sys
from typing import Annotated

import typer

from dtbench.cli import options as shared
from dtbench.tables import Format


def register(app: typer.Typer) -> None:
    app.command()(run)


def run(
    targets: shared.Targets = None,
    tag: shared.Tags = None,
    impl: shared.Implementations = None,
    world: shared.Worlds = None,
    mesh: shared.Mesh = None,
    device: shared.Device = "cpu",
    metric: Annotated[
        str, typer.Option("--metric", metavar="METRIC", help="time or instructions.")
    ] = "time",
    python: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Measure in this environment. Repeatable."),
    ] = None,
    rounds: shared.Rounds = None,
    quick: shared.Quick = False,
    timeout: shared.Timeout = 60,
    output: shared.Output = None,
    format: shared.TableFormat = Format.TABLE,
    report: Annotated[bool, typer.Option(help="Write an HTML report in reports/.")] = True,
) -> None:
    """Measure scenarios under each implementation, by default in threads:4 and fake:4."""
    from dtbench.measure.execute import execute
    from dtbench.measure.options import RunOptions, find_python, parse_specs, parse_worlds
    from dtbench.measure.table import exit_status, faults, run_table
    from dtbench.tables import print_table
    from dtbench.terminal import say, say_failures
    from dtbench.workers import relay

    options = RunOptions(
        command=shared.reproducing_command(sys.argv[1:]),
        worlds=parse_worlds(world, mesh, device, default=("threads", "fake")),
        targets=tuple(targets or ()),
        tags=tuple(tag or ()),
        implementations=parse_specs(impl),
        pythons=tuple(map(find_python, python or ())),
        metric=metric,
        rounds=rounds,
        quick=quick,
        timeout_s=timeout,
        output=output,
    )
    if relay.is_follower(options.worlds):
        return relay.follow()
    with relay.leading(options.worlds):
        finished = execute(options)
    print_table(run_table(finished), format)
    say_failures(faults(finished))
    say(f"results: {finished.path}")
    if report:
        from dtbench.report import write_report

        say(f"report: {write_report([finished.path])}")
    raise typer.Exit(exit_status(finished))
