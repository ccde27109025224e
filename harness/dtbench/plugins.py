"""Finds and loads implementations: the two baselines, entry points, and `FILE.py:NAME`."""

import hashlib
import importlib.util
import sys
import threading
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from types import ModuleType
from typing import Protocol, cast

from dtbench.baselines import BASELINES, PLAIN
from dtbench.errors import UsageError, unknown_name

GROUP = "dtbench.implementations"
_METHODS = ("unavailable", "activate", "clear_cache", "counters")
# Threaded ranks import at once, and none may see a module that another has half run.
_importing = threading.RLock()


class Implementation(Protocol):
    """A way to dispatch DTensor ops: what an entry point or `--impl FILE.py:NAME` loads."""

    def unavailable(self) -> str | None:
        """Why it cannot run here, or None."""

    def activate(self) -> AbstractContextManager[None]:
        """DTensor ops inside, on any thread, go through it."""

    def clear_cache(self) -> None:
        """Forget every plan, so that the next call is cold."""

    def counters(self) -> Mapping[str, int]:
        """Process-wide running totals. May be empty."""


def installed_implementations() -> list[str]:
    """The baselines and this environment's entry points, none of them loaded."""
    from importlib.metadata import entry_points

    return [*BASELINES, *sorted(entry_points(group=GROUP).names - set(BASELINES))]


def parse_implementations(options: Iterable[str]) -> list[str]:
    """Split the values of `--impl` at commas. A file must exist, and its path is made absolute."""
    by_name: dict[str, str] = {}
    for option in options:
        whole = split_file(option)
        for word in [option] if whole and whole[0].is_file() else option.split(","):
            spec = word.strip()
            if file := split_file(spec):
                spec = f"{require_file(file[0])}:{file[1]}"
            elif not spec or spec.endswith(".py"):
                raise UsageError(f"--impl {option!r}: give names or FILE.py:NAME, with commas")
            name = implementation_name(spec)
            if by_name.setdefault(name, spec) != spec or (file and name in BASELINES):
                raise UsageError(f"two implementations are named {name!r}: rename one")
    return list(by_name.values())


def parse_dispatcher(option: str) -> str:
    """The value of `--impl` for a command that runs a program, which takes just one."""
    spec, *others = parse_implementations([option])
    if others:
        raise UsageError(f"--impl {option}: give one dispatcher")
    if spec == PLAIN:
        raise UsageError("--impl plain is a floor for scenarios, and dispatches no DTensor op")
    require_installed([spec])
    return spec


def require_installed(specs: Iterable[str]) -> None:
    known = installed_implementations()
    for spec in specs:
        if spec not in known and not split_file(spec):
            raise unknown_name("implementation", spec, known)


def split_file(spec: str) -> tuple[Path, str] | None:
    file, _, name = spec.rpartition(":")
    return (Path(file), name) if file.endswith(".py") else None


def implementation_name(spec: str) -> str:
    """What results call it: an entry point's name, or the NAME of `FILE.py:NAME`."""
    file = split_file(spec)
    return file[1] if file else spec


def load_implementation(spec: str) -> Implementation:
    from importlib.metadata import entry_points

    if spec in BASELINES:
        return BASELINES[spec]
    if file := split_file(spec):
        names = vars(import_file(require_file(file[0])))
        if file[1] not in names:
            raise UsageError(f"{file[0]} defines no {file[1]!r}")
        loaded = names[file[1]]
    else:
        require_installed([spec])
        loaded = entry_points(group=GROUP)[spec].load()
    instance = loaded() if isinstance(loaded, type) else loaded
    if missing := [name for name in _METHODS if not callable(getattr(instance, name, None))]:
        raise UsageError(f"{spec} is not an implementation: it lacks {'(), '.join(missing)}()")
    return cast(Implementation, instance)


def require_file(path: Path) -> Path:
    if not path.is_file():
        raise UsageError(f"{path}: no such file")
    return path.resolve()


def import_file(path: Path) -> ModuleType:
    """Import a user's file once. As a script can, it can import the files beside it."""
    path = path.resolve()
    name = f"_dtbench_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    with _importing:
        if name not in sys.modules:
            spec = importlib.util.spec_from_file_location(name, path)
            if spec is None or spec.loader is None:
                raise UsageError(f"{path} is not a Python file")
            sys.path.append(str(path.parent))
            sys.modules[name] = importlib.util.module_from_spec(spec)
            try:
                spec.loader.exec_module(sys.modules[name])
            except BaseException:
                del sys.modules[name]
                raise
        return sys.modules[name]
