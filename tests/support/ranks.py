"""Runs a function on the ranks of a world, in the test's own process."""

from dtbench.worlds import run_on_ranks
from dtbench.worlds.rank import RankError
from dtbench.worlds.spec import parse_world


def on_ranks(function, world="threads:4", mesh=None, device="cpu"):
    """Call `function(rank)` on each, and return the results. What a rank raises is raised here.

    A rank has `.index`, `.mesh`, `.mesh_of(shape, names)` and `.barrier()`.
    """
    try:
        return run_on_ranks(parse_world(world, mesh, device), function)
    except RankError as error:
        if error.__cause__ is None:
            raise
        error.__cause__.add_note(f"on rank {error.failure.rank}")
        raise error.__cause__ from None
