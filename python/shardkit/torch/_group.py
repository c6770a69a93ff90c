"""One of Shardkit's groups, with the calls that it has in flight."""

import atexit
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from shardkit import _native
from shardkit._errors import Error
from shardkit.torch._work import Outcome, Started, join_helpers, wait_until_done

# Exiting waits this many seconds for started calls. It cannot tell whether the
# program has failed, in which case its peers may never join them.
_EXIT_PATIENCE = 2.0


class _InFlight(NamedTuple):
    work: Started
    borrowed: object  # Holds the tensors that the call uses.
    awaited: bool  # Whether closing the group waits for it.


class _All(NamedTuple):
    works: list[Started]

    def is_done(self) -> bool:
        return all(work.is_done() for work in self.works)

    def wait_for(self, seconds: float, /) -> bool:
        for work in self.works:
            if not work.is_done():
                work.wait_for(seconds)
                break
        return self.is_done()

    def wait(self) -> None:
        for work in self.works:
            work.wait()


_open_groups: set["Group"] = set()


class Group:
    """Lives until it is closed, or until Python exits. Threads may share it."""

    def __init__(
        self,
        native: _native.Group,
        explain: Callable[[Exception], None] = lambda _: None,
    ) -> None:
        """`explain` may add a note to the error of a call."""
        self._native: _native.Group | None = native
        self._twin: _native.Group | None = None
        self.explain = explain
        self._process = os.getpid()
        self._in_flight: list[_InFlight] = []
        self._prune_at = 0
        self._list_lock = threading.Lock()
        # Calls from several threads take turns, as PyTorch expects.
        self._turn = threading.Lock()
        self._last_started: Started | None = None
        _open_groups.add(self)

    @property
    def native(self) -> _native.Group:
        if self._native is None:
            raise RuntimeError("this process group has been destroyed")
        return self._native

    @property
    def twin(self) -> _native.Group:
        """The same ranks, with a sequence of calls of their own."""
        if self._twin is None:
            self._twin = self.native.twin()
        return self._twin

    def start(
        self,
        call: _native.Call,
        borrowed: object,
        finish: Callable[[], object] | None = None,
    ) -> Started:
        """Starts a collective call."""
        with self._turn:
            work = Outcome(call.start(), finish, self.explain)
            self._last_started = work
            self.keep(work, borrowed)
        return work

    def run(self, call: _native.Call) -> None:
        """Runs a collective call."""
        with self._turn:
            self._wait_for_started()
            try:
                call.run()
            except Error as error:
                self.explain(error)
                raise

    @contextmanager
    def turn(self) -> Iterator[_native.Group]:
        """Lets the caller make blocking calls."""
        with self._turn:
            self._wait_for_started()
            yield self.native

    def _wait_for_started(self) -> None:
        # A blocking call would wait for them itself, but be deaf to Ctrl-C.
        if self._last_started is not None:
            try:
                wait_until_done(self._last_started)
            except BaseException:
                self.native.abort("interrupted")
                raise
            self._last_started = None
        if self._in_flight:
            self._prune()

    def keep(
        self, work: Started, borrowed: object, awaited: bool = True
    ) -> None:
        """Keeps both alive until the work is done."""
        with self._list_lock:
            self._in_flight.append(_InFlight(work, borrowed, awaited))
        if len(self._in_flight) >= self._prune_at:
            self._prune()

    def all_in_flight(self) -> Started:
        """Stands for every call that has been started so far."""
        return _All([call.work for call in self._in_flight])

    def _prune(self) -> None:
        with self._list_lock:
            earlier = self._in_flight
            self._in_flight = [c for c in earlier if not c.work.is_done()]
            # With many in flight, looking at all each time is quadratic.
            self._prune_at = len(self._in_flight) * 9 // 8

    def refuse(self, error: Exception) -> None:
        """Gives `error` to the other ranks, in place of a collective call."""
        self.start(self.native.refusal(describe(error), None, False), None)

    @contextmanager
    def sharing_errors(self) -> Iterator[None]:
        """For what this rank does alone before a collective call."""
        try:
            yield
        except Exception as error:
            self.refuse(error)
            raise

    def abort(self) -> None:
        if self._native is not None:
            self._native.abort("")

    def close(self, patience: float = float("inf")) -> None:
        """Waits so many seconds for started calls, and aborts the rest."""
        deadline = time.monotonic() + patience
        try:
            for call in self._in_flight:
                if call.awaited:
                    wait_until_done(call.work, deadline - time.monotonic())
        finally:
            self._prune()
            if self._in_flight and self._process == os.getpid():
                reason = "it left with a call still under way"
                if (error := sys.exception()) is not None:
                    reason += f", after {error!a:.500}"
                self.native.abort(reason)
                for call in self._in_flight:
                    wait_until_done(call.work)
            self._in_flight, self._last_started = [], None
            self._native = self._twin = None
            _open_groups.discard(self)


def describe(error: Exception) -> bytes:
    return str(error).encode(errors="backslashreplace")


@atexit.register
def _close_groups() -> None:
    failing = hasattr(sys, "last_value")  # Set by an uncaught exception.
    for group in list(_open_groups):
        group.close(0 if failing else _EXIT_PATIENCE)
    join_helpers()
