"""Aligned columns for a terminal. Into a pipe they go without colour, and never wrapped."""

import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from dtbench.tables.model import Row, Table, printable

_UNLIMITED_WIDTH = 10_000


def render(table: Table) -> str:
    columns = table.shown_columns
    grid = rich.table.Table(
        box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0)
    )
    for column in columns:
        justify: rich.console.JustifyMethod = "right" if column.numeric else "left"
        grid.add_column(Text(printable(column.title)), justify=justify, overflow="fold")
    previous: Row = {}
    for row in table.rows:
        repeated = all(row.get(key) == previous.get(key) for key in table.group_by)
        hidden = table.group_by if repeated else ()
        grid.add_row(*(Text("" if c.key in hidden else c.text(row)) for c in columns))
        previous = row
    # A figure cut in two is worse than a long line, so the terminal's width is not used either.
    console = Console(width=_UNLIMITED_WIDTH, highlight=False)
    with console.capture() as captured:
        if table.title:
            console.print(Text(printable(table.title), style="bold"))
        console.print(grid)
        for note in table.notes:
            console.print(Text(printable(note), style="dim"))
    return "".join(f"{line.rstrip()}\n" for line in captured.get().splitlines())
