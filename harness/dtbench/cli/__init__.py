"""The command line: one module a command.

A command module imports what does its work inside its function, so that `--help` stays quick.
"""

import io
import sys
from importlib import import_module

import typer

from dtbench.errors import DtbenchError

# In the order of `--help`. Each module has `register(app)`.
_COMMAND_MODULES: list[str] = [
    "run",
    "listing",
    "check",
    "ladder",
    "compare",
    "gate",
    "profile",
    "trace",
    "execute",
    "build",
    "report",
]


def _build_app() -> typer.Typer:
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

    @app.callback()
    def dtbench() -> None:
        """Measure, explain, gate and remove the CPU cost of PyTorch DTensor dispatch."""

    for name in _COMMAND_MODULES:
        import_module(f"{__name__}.{name}").register(app)
    return app


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # under an ASCII locale, as stderr does already
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _build_app()(prog_name="dtbench")
    except DtbenchError as error:
        print(f"dtbench: error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
