"""Live weights between jobs that were launched apart; see docs/sync.md."""

import atexit
import math
import sys
import warnings
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

import torch
import torch.distributed as dist

from shardkit import _native
from shardkit._errors import Error
from shardkit._mapping import MappingSource, read_mapping
from shardkit.torch._any_backend import group_for
from shardkit.torch._bound_state import BoundState, State
from shardkit.torch._group import describe
from shardkit.torch._lending import lend_tensors
from shardkit.torch._work import wait_until_done


def _seconds(timeout: float | None) -> float:
    return math.inf if timeout is None else timeout


class _End:
    """What a publisher and a subscriber have in common."""

    _native: Any = None

    def _open(self) -> Any:
        if self._native is None:
            raise RuntimeError(f"this {type(self).__name__} has been closed")
        return self._native

    @contextmanager
    def _sharing_errors(self) -> Iterator[None]:
        native = self._open()
        try:
            yield
        except Exception as error:
            native.refuse(describe(error))
            raise

    def close(self) -> None:
        """Leaves the other side, which goes on without this one."""
        self._native = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        self.close()  # Before the tensors go.


_ends: weakref.WeakSet[_End] = weakref.WeakSet()


@atexit.register
def _close_ends() -> None:
    for end in list(_ends):
        end.close()


def _delivered(report: _native.PublishReport) -> int:
    for warning in report.warnings:
        warnings.warn(warning, stacklevel=3)
    return report.delivered


class Publication:
    """A version that is on its way."""

    def __init__(
        self, work: _native.Work, report: _native.PublishReport
    ) -> None:
        self._work = work
        self._report = report
        self._seen = False

    def is_completed(self) -> bool:
        return self._work.is_done()

    def wait(self) -> int:
        """Returns what Publisher.publish would have."""
        wait_until_done(self._work)
        self._seen = True
        self._work.wait()
        return _delivered(self._report)

    def _finish(self) -> None:
        """Waits, and tells what nobody has asked about."""
        try:
            if not self._seen:
                self.wait()
        except Error as error:
            # Ranks that did ask have gone on, so this one must too.
            warnings.warn(f"a started version failed: {error}", stacklevel=4)


class Publisher(_End):
    """A trainer's end. Every rank makes each call.

    An engine that dies, leaves or is too slow is dropped with a warning, and
    may subscribe again.

    Args:
      state_dict: A module, or nested tensors as for save. It is read again for
        each version, and must keep its names, types and layouts.
      address: HOST:PORT for the first rank to listen at. Port 0 picks one.
      group: As for save.
      timeout: The most seconds for which an engine can hold up a version.
    """

    _started: Publication | None = None

    def __init__(
        self,
        state_dict: State,
        address: str,
        *,
        group: dist.ProcessGroup | None = None,
        timeout: float | None = 60,
    ) -> None:
        with group_for(group) as (members, ranks):
            with members.sharing_errors():
                self._state = BoundState(state_dict, ranks)
            self._lent, _ = lend_tensors(members, ranks, self._state.flat)
            with members.turn() as native:
                self._native = _native.Publisher(
                    native, address, self._lent, _seconds(timeout)
                )
        self.address: str = self._native.address()
        _ends.add(self)

    def await_subscribers(
        self, count: int = 1, timeout: float | None = None
    ) -> int:
        """Waits for so many engines, and returns how many there are."""
        self._await_started()
        return int(self._open().await_subscribers(count, _seconds(timeout)))

    def publish(
        self, version: int, *, names: Iterable[str] | None = None
    ) -> int:
        """Sends the present weights. Returns how many engines now hold them.

        `names` are those that have changed since the last version, if not all.
        """
        report = _native.PublishReport()
        self._open().publish(version, self._ready(names), report)
        return _delivered(report)

    def start(
        self, version: int, *, names: Iterable[str] | None = None
    ) -> Publication:
        """The same in the background. Leave the weights alone until it ends."""
        report = _native.PublishReport()
        work = self._open().start(version, self._ready(names), report)
        self._started = Publication(work, report)
        return self._started

    def close(self) -> None:
        """Waits for a started version, unless an exception is under way."""
        if self._native is not None and (
            sys.exception() is not None or hasattr(sys, "last_value")
        ):
            self._native.give_up()
        try:
            self._await_started()
        except BaseException:
            self._native.give_up()
            raise
        super().close()

    def _await_started(self) -> None:
        if self._started is not None:
            self._started._finish()
            self._started = None

    def _ready(self, names: Iterable[str] | None) -> list[str] | None:
        self._await_started()
        with self._sharing_errors():
            if isinstance(names, str):
                raise TypeError("names must be a list, not one string")
            self._state.follow(self._lent, self._native)
            return None if names is None else list(map(str, names))


class Subscriber(_End):
    """An engine's end. Every rank makes each call.

    The trainer may start later, die and restart.

    Args:
      state_dict: A module, or nested tensors, which receive overwrites in
        place. Once any has other memory, make a new Subscriber.
      address: The publisher's HOST:PORT.
      group: As for load.
      mapping: Makes the state's tensors out of the trainer's, as for load.
      numbers: Values for the mapping's named numbers.
    """

    def __init__(
        self,
        state_dict: State,
        address: str,
        *,
        group: dist.ProcessGroup | None = None,
        mapping: MappingSource | None = None,
        numbers: Mapping[str, int] | None = None,
    ) -> None:
        with group_for(group) as (members, ranks):
            with members.sharing_errors():
                self._state = BoundState(state_dict, ranks)
                rules = read_mapping(mapping, numbers)
            tensors, _ = lend_tensors(members, ranks, self._state.flat)
            with members.turn() as native:
                self._native = _native.Subscriber(
                    native, address, tensors, rules
                )
        _ends.add(self)

    @property
    def version(self) -> int | None:
        """The version that the state holds, whole, on every rank, if any."""
        version: int | None = self._open().version()
        return version

    @property
    def last_obstacle(self) -> str:
        """Why this rank cannot reach the publisher, or an empty string."""
        return str(self._open().last_obstacle(), errors="backslashreplace")

    def receive(self, timeout: float | None = None) -> bool:
        """Waits so many seconds for a version, and says whether it took one.

        Raises a shardkit.Error with the code DATA_LOSS if a transfer broke off,
        and left a mixture of versions. Call it again, then.
        """
        with self._sharing_errors():
            if moved := self._state.moved():
                raise ValueError(
                    f"{moved!r:.500} no longer have the memory that they"
                    " had; make a new Subscriber"
                )
        if not self._native.receive(_seconds(timeout)):
            return False
        torch.autograd.graph.increment_version(
            self._state.flat.tensors.values()
        )
        return True
