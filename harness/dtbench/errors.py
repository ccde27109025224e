"""Exit statuses, and the errors that the command line prints as one line."""

from enum import IntEnum


class Exit(IntEnum):
    OK = 0
    REGRESSION = 1  # or a wrong result
    USAGE = 2
    BROKEN = 3
    UNDECIDED = 4


class DtbenchError(Exception):
    """An error whose message names the cause and, where there is one, the remedy."""

    exit_status = Exit.BROKEN


class UsageError(DtbenchError):
    """Bad options or bad input."""

    exit_status = Exit.USAGE
