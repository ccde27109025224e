"""Prints a table in the format that `--format` asks for: one file a format."""

import os
import sys
from importlib import import_module

from dtbench.tables.model import Column, Format, Table

__all__ = ["Column", "Format", "Table", "print_table", "render"]


def render(table: Table, format: Format) -> str:
    text: str = import_module(f"{__name__}.as_{format}").render(table)
    return text


def print_table(table: Table, format: Format) -> None:
    try:
        sys.stdout.write(render(table, format))
        sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`: the exit status still counts
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
