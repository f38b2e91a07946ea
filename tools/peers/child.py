"""An object in a child process, whose hangs and crashes cost one call."""

import multiprocessing
import signal
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

_SECONDS_TO_DIE = 15  # the driver must first stop a hung kernel
_SECONDS_FOR_HEALTH = 5


class CallError(Exception):
    pass


class HangError(CallError):
    pass


def _serve(make: Callable[[], object], pipe: Connection, parents_end: Connection) -> None:
    parents_end.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    served = None
    while True:
        try:
            method, arguments = pipe.recv()
        except EOFError:
            return
        try:
            served = served or make()
            pipe.send((True, getattr(served, method)(*arguments)))
        except Exception as error:  # the parent decides what it means
            pipe.send((False, f"{type(error).__name__}: {error}"[:600]))


class Child:
    """The object needs a `check_health` method. Forking spares each new child the parent's imports."""

    def __init__(self, make: Callable[[], object], deadline: float) -> None:
        self.start_method = "fork"
        self._make = make
        self._deadline = deadline
        self._running: tuple[Any, Connection] | None = None

    def _pipe(self) -> Connection:
        if self._running is None:
            context: Any = multiprocessing.get_context(self.start_method)
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(self._make, theirs, ours), daemon=True)
            process.start()
            theirs.close()
            self._running = process, ours
        return self._running[1]

    def stop(self) -> None:
        if self._running:
            process, pipe = self._running
            process.kill()
            process.join(_SECONDS_TO_DIE)
            pipe.close()
            self._running = None

    def _exchange(self, seconds: float, method: str, arguments: tuple[object, ...]) -> tuple[bool, Any]:
        try:
            pipe = self._pipe()
            pipe.send((method, arguments))
            if pipe.poll(seconds):
                succeeded, value = pipe.recv()
                return succeeded, value
        except (EOFError, OSError):
            self.stop()
            raise CallError("the process died") from None
        self.stop()
        raise HangError(f"no answer in {seconds:.3g} s")

    def call(self, seconds: float, method: str, *arguments: object) -> Any:
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise CallError("the time limit was reached")
        succeeded, value = self._exchange(min(seconds, left), method, arguments)
        if succeeded:
            return value
        try:
            if not self._exchange(_SECONDS_FOR_HEALTH, "check_health", ())[0]:
                self.stop()
        except CallError:
            pass  # it is stopped already, and the first fault is the one to report
        raise CallError(value)
