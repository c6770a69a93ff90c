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


class Work(dist.Work):
    """Gives `result` once `started` is done and `finish` has been called.

    With no `started`, it is done from the outset.
    """

    def __init__(
        self,
        result: list[torch.Tensor],
        started: Started | None = None,
        finish: Callable[[], object] | None = None,
        source: Callable[[], int] | None = None,
    ) -> None:
        super().__init__()
        self._result = result
        self._started = started
        self._finish = finish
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
        with self._lock:
            if self._finish is not None:
                self._finish()
                self._finish = None
        return True

    def synchronize(self) -> None:
        self.wait()

    def is_completed(self) -> bool:
        if self._started is not None and not self._started.is_done():
            return False
        self.exception()  # Finishes it.
        return True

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
            _Completer(target=complete, daemon=True).start()
        return future


class _Completer(threading.Thread):
    pass


def join_completers() -> None:
    """Python must not exit while one is inside PyTorch. Calls must be done."""
    for thread in threading.enumerate():
        if isinstance(thread, _Completer):
            thread.join()
