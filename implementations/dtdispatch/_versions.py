"""Which versions of torch the dispatchers support."""

import re

OLDEST = (2, 11)
NEWEST = (2, 16)


def untested(version: str) -> str | None:
    """Why torch `version` is refused by default, or None if it is supported."""
    match = re.match(r"(\d+)\.(\d+)", version)
    if match and OLDEST <= (int(match[1]), int(match[2])) <= NEWEST:
        return None
    supported = " to ".join(f"{major}.{minor}" for major, minor in (OLDEST, NEWEST))
    return f"dtdispatch supports torch {supported}, and this is torch {version}"
