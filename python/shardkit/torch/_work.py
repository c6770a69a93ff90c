"""PyTorch's handle to a call that is under way."""

import threading
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any, Protocol

import torch
import torch.distributed as dist
from torch.futures import Future

from shardkit._errors import DeadlineExceededError, Error

# Python runs its signal handlers between waits of this many seconds.
_SLICE = 0.05


class Started(Protocol):
    """The methods of _native.Work."""

    def is_done(self) -> bool: ...
    def wait_for(self, seconds: float, /) -> bool: ...
    def wait(self) -> None: ...


def wait_until_done(started: Started, seconds: float = float("inf")) -> bool:
    """As its wait_for, but Ctrl-C interrupts it."""
    deadline = time.monotonic() + seconds
    while not started.wait_for(min(_SLICE, deadline - time.monotonic())):
        if time.monotonic() >= deadline:
            return False
    return True


class Outcome:
    """A call and the step that ends it, such as a copy into a strided tensor.

    Whoever first sees that the call is done takes that step.
    """

    def __init__(
        self,
        started: Started,
        finish: Callable[[], object] | None,
        explain: Callable[[Exception], None] | None = None,
    ) -> None:
        """`explain` may add a note to the call's error."""
        self._started = started
        self._finish = finish
        self._explain = explain
        self._settled = False
        self._error: Exception | None = None
        self._lock = threading.Lock()

    def _settle(self) -> bool:
        with self._lock:
            if not self._settled:
                try:
                    self._started.wait()
                    if self._finish is not None:
                        self._finish()
                except Exception as error:
                    self._error = error
                    if self._explain is not None:
                        self._explain(error)
                self._settled, self._finish = True, None
        return True

    def is_done(self) -> bool:
        return self._started.is_done() and self._settle()

    def wait_for(self, seconds: float, /) -> bool:
        return self._started.wait_for(seconds) and self._settle()

    def wait(self) -> None:
        wait_until_done(self)
        if self._error is not None:
            raise self._error


class Work(dist.Work):
    """Gives `result` once `started` is done, or with none, from the outset."""

    def __init__(
        self,
        result: list[torch.Tensor],
        started: Started | None = None,
        source: Callable[[], int] | None = None,
    ) -> None:
        super().__init__()
        self._result = result
        self._started = started
        self._source = source
        self._future: Future[list[torch.Tensor]] | None = None
        self._lock = threading.Lock()

    def wait(self, timeout: timedelta | None = None) -> bool:
        if self._started is None:
            return True
        seconds = timeout.total_seconds() if timeout else float("inf")
        if not wait_until_done(self._started, seconds):
            raise DeadlineExceededError(
                f"the call timed out after {timeout}, and is still under way"
            )
        self._started.wait()
        return True

    def synchronize(self) -> None:
        self.wait()

    def is_completed(self) -> bool:
        return self._started is None or self._started.is_done()

    def exception(self) -> Error | None:
        try:
            if self._started is not None and self._started.is_done():
                self.wait()
        except Error as error:
            return error
        return None

    def is_success(self) -> bool:
        return self.exception() is None

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._result

    def source_rank(self) -> int:
        if self._source is None:
            raise RuntimeError("only a receive has a source rank")
        self.wait()
        return self._source()

    _source_rank = source_rank

    def get_future(self) -> Future[Any]:
        with self._lock:
            if self._future is not None:
                return self._future
            # Only an exception from a callback fails a future as C++ sees it.
            trigger: Future[None] = Future()
            future = self._future = trigger.then(lambda _: self.result())

        def complete() -> None:
            if self._started is not None:
                wait_until_done(self._started)
            trigger.set_result(None)

        if self._started is None or self._started.is_done():
            complete()
        else:
            # A thread each, since a future's callback may wait for another.
            Helper(target=complete, daemon=True).start()
        return future


class Helper(threading.Thread):
    """A thread that ends once its group's calls are done."""


def join_helpers() -> None:
    """Python must not exit while one is inside PyTorch. Calls must be done."""
    for thread in threading.enumerate():
        if isinstance(thread, Helper):
            thread.join()
