"""The parent's handle on a profile's worker."""

import os
import subprocess
import sys
from multiprocessing import Pipe
from typing import Any, Self

from dtbench.errors import DtbenchError
from dtbench.failures import describe_exit
from dtbench.plugins import implementation_name
from dtbench.profiling.messages import FOR_EVER, Order, Ready

_BUILD_LIMIT_S = 900
_CALL_LIMIT_S = 120
_TURN_NS = 20e6


class Subject:
    """One implementation, making one scenario's call."""

    def __init__(self, order: Order) -> None:
        self.name = implementation_name(order.implementation)
        self._pipe, theirs = Pipe()
        program = [sys.executable, "-P", "-m", f"{__package__}.worker"]
        self._process = subprocess.Popen(
            [*program, str(os.getpid()), str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=2,  # what a scenario prints is no result
            start_new_session=True,  # so that Ctrl-C is ours to handle
        )
        theirs.close()
        self._pipe.send(order)
        self._loops = 1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()

    def wait_until_set_up(self) -> tuple[Ready, int]:
        """The second is the process to sample."""
        return self._receive(_BUILD_LIMIT_S), self._receive(_CALL_LIMIT_S)

    def take_turn(self) -> float:
        """Nanoseconds for a call. Each turn sizes the next."""
        self._send(self._loops)
        call_ns: float = self._receive(_CALL_LIMIT_S)
        self._loops = max(1, min(10 * self._loops, round(_TURN_NS / call_ns)))
        return call_ns

    def keep_calling(self) -> None:
        self._send(FOR_EVER)

    def require_alive(self) -> None:
        """A worker that keeps calling says nothing, unless it has failed."""
        if self._pipe.poll(0.1):
            self._receive(0)

    def _send(self, loops: int) -> None:
        try:
            self._pipe.send(loops)
        except OSError:
            self._receive(0)

    def _receive(self, limit_s: float) -> Any:
        try:
            if not self._pipe.poll(limit_s):
                raise DtbenchError(f"{self.name}: the scenario did not answer within {limit_s} s")
            answer = self._pipe.recv()
        except (EOFError, OSError):
            raise DtbenchError(f"{self.name}: {describe_exit(self._process.wait())}") from None
        if type(answer) is DtbenchError:
            raise DtbenchError(f"{self.name}: {answer}")
        if isinstance(answer, DtbenchError):
            raise answer
        return answer
