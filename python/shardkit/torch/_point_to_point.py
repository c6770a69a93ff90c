"""PyTorch's sends and receives, which have tags and may take any source."""

import contextlib
import threading
import time
from collections import Counter
from collections.abc import Callable
from datetime import timedelta

import torch
import torch.distributed as dist

from shardkit._errors import DeadlineExceededError, Error
from shardkit.torch._dlpack import lend
from shardkit.torch._group import Group
from shardkit.torch._streams import copy_now, settle
from shardkit.torch._tags import TaggedMessages, start_message
from shardkit.torch._work import Outcome, Started, Work, wait_until_done

# A send that has waited this many seconds is announced in the store.
_ANNOUNCE_AFTER = 0.01

_ROLL_CALL_TAG = 1 << 32  # PyTorch's tags have 32 bits.


class PointToPoint:
    """The sends and receives of one group. Threads may share it.

    The library matches messages between two ranks in order, which serves tag 0.
    TaggedMessages has the others.

    The library cannot receive from any source. But no send ends before it has
    come, so one that lingers is announced in the store, where such a
    receive looks for a source to name.
    """

    def __init__(self, group: Group, store: dist.Store, timeout: float) -> None:
        self._group = group
        self._store = store
        self._timeout = timeout
        self._rank = group.native.rank()
        self._lock = threading.RLock()
        self._tagged = TaggedMessages(group, self._lock)
        # These count messages by sender, receiver and tag.
        self._begun: Counter[tuple[int, int, int]] = Counter()
        self._unannounced: dict[tuple[int, int, int], tuple[int, Started]] = {}
        self._announcer: threading.Thread | None = None

    def send(self, tensor: torch.Tensor, to: int, tag: int) -> Work:
        route = (self._rank, to, tag)
        with self._lock:
            work = self._begin(
                route, True, lambda: tensor.detach().contiguous()
            )
            self._unannounced[route] = (self._begun[route], work)
            if self._announcer is None:
                self._announcer = threading.Thread(target=self._announce)
                self._announcer.start()
        return Work([tensor], Outcome(work, None, self._group.explain))

    def receive(
        self, tensor: torch.Tensor, source: int | None, tag: int
    ) -> Work:
        direct = tensor.is_contiguous()
        out = tensor.detach() if direct else tensor.new_empty(tensor.shape)

        if source is None or tag != 0:  # A helper thread will start it.
            settle(out)

        def begin(sender: int) -> Started:
            return self._begin((sender, self._rank, tag), False, lambda: out)

        def ending(started: Started) -> Started:
            finish = None if direct else lambda: copy_now(tensor, out)
            outcome = Outcome(started, finish, self._group.explain)
            self._group.keep(outcome, out, awaited=False)
            return outcome

        if source is not None:
            with self._lock:
                return Work([tensor], ending(begin(source)), lambda: source)
        lend(out.view(-1))  # Any error has no one peer to go to.
        search = _Search(lambda: self._try_sources(tag, begin), self._timeout)
        return Work([tensor], ending(search), lambda: search.source)

    def await_all_ranks(self, timeout: timedelta | None) -> None:
        """Has rank 0 hear from all, or end the group and name the late."""
        nothing = torch.empty(0)
        if self._rank != 0:
            self.send(nothing, 0, _ROLL_CALL_TAG).wait()
            return
        with self._lock:
            arrivals = {
                rank: self._begin(
                    (rank, 0, _ROLL_CALL_TAG), False, lambda: nothing
                )
                for rank in range(1, self._group.native.size())
            }
        seconds = timeout.total_seconds() if timeout else self._timeout
        deadline = time.monotonic() + seconds
        late = [
            str(rank)
            for rank, arrival in arrivals.items()
            if not wait_until_done(arrival, deadline - time.monotonic())
        ]
        if late:
            reason = (
                f"rank {', '.join(late)} did not reach the monitored barrier"
                f" within {seconds:g} seconds"
            )
            self._group.native.abort(reason)
            raise DeadlineExceededError(reason)

    def _begin(
        self,
        route: tuple[int, int, int],
        sends: bool,
        contiguous: Callable[[], torch.Tensor],
    ) -> Started:
        """Starts the route's next message. The caller holds the lock."""
        sender, receiver, tag = route
        peer = receiver if sends else sender
        self._begun[route] += 1

        def vector() -> torch.Tensor:
            return contiguous().view(-1)  # Only the number of elements matters.

        group = self._group
        if tag == 0:
            return start_message(group, group.native, peer, sends, vector)
        begin = self._tagged.send if sends else self._tagged.receive
        return begin(peer, tag, vector)

    def _announce(self) -> None:
        while True:
            with self._lock:
                sends, self._unannounced = self._unannounced, {}
                if not sends:
                    self._announcer = None
                    return
            time.sleep(_ANNOUNCE_AFTER)
            for route, (number, work) in sends.items():
                # The store's server may have left; a named source needs none.
                with contextlib.suppress(RuntimeError):
                    if not work.is_done():
                        self._store.set(f"sent/{route}", str(number))

    def _try_sources(
        self, tag: int, begin: Callable[[int], Started]
    ) -> tuple[int, Started] | None:
        group = self._group.native
        group.check()
        routes = [(sender, self._rank, tag) for sender in range(group.size())]
        # Those heard from least go first, so that none is starved.
        for route in sorted(routes, key=self._begun.__getitem__):
            announced = self._store.add(f"sent/{route}", 0)
            with self._lock:
                if announced > self._begun[route] or self._tagged.has_come(
                    route[0], tag
                ):
                    return route[0], begin(route[0])
        return None


class _Search:
    """A receive that has yet to find its source, as a Started."""

    def __init__(
        self, attempt: Callable[[], tuple[int, Started] | None], timeout: float
    ) -> None:
        self.source = -1
        self._error: Exception | None = None
        self._thread = threading.Thread(
            target=self._run, args=(attempt, timeout), daemon=True
        )
        self._thread.start()

    def _run(
        self, attempt: Callable[[], tuple[int, Started] | None], timeout: float
    ) -> None:
        deadline = time.monotonic() + timeout
        try:
            while (found := attempt()) is None:
                if time.monotonic() > deadline:
                    raise DeadlineExceededError(
                        f"no rank sent anything within {timeout:g} seconds"
                    )
                time.sleep(_ANNOUNCE_AFTER)
            self.source, work = found
            wait_until_done(work)
            work.wait()
        except Error as error:
            self._error = error
        except RuntimeError as error:
            self._error = Error(f"cannot look for a source: {error}")

    def is_done(self) -> bool:
        return not self._thread.is_alive()

    def wait_for(self, seconds: float, /) -> bool:
        self._thread.join(max(seconds, 0))
        return self.is_done()

    def wait(self) -> None:
        self._thread.join()
        if self._error is not None:
            raise self._error
