"""Sends and receives with tags, over the library's, which match in order.

Each message follows a header that has its tag. While a receive is unanswered, a
thread reads that sender's headers. A message that is wanted goes straight into
its tensor. One that is not wanted yet is kept, so that it holds up no other.
"""

import struct
import threading
from collections import defaultdict, deque
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import torch

from shardkit import _native
from shardkit._errors import Error, InvalidArgumentError
from shardkit.torch._dlpack import lend
from shardkit.torch._group import Group, describe
from shardkit.torch._streams import copy_now
from shardkit.torch._work import Helper, Outcome, Started, wait_until_done

_T = TypeVar("_T")

_HEADER = struct.Struct("qq48s")  # The tag, the length and the dtype's name.

# Gives a message's tensor as a vector, or raises an exception.
Vector = Callable[[], torch.Tensor]


def start_message(
    group: Group, line: _native.Group, peer: int, sends: bool, vector: Vector
) -> Started:
    """Starts one end of a message, or else gives the peer its error too."""
    try:
        flat = vector()
        call = (line.send if sends else line.receive)(lend(flat), peer)
    except Exception as error:
        refusal = line.refusal(describe(error), peer, sends)
        group.keep(refusal.start(), None, awaited=False)
        raise
    work = call.start()
    group.keep(work, flat, awaited=sends)
    return work


class _Receive:
    """A receive that has yet to meet its message, as a Started."""

    def __init__(self, vector: Vector) -> None:
        self.vector = vector
        self._met = threading.Event()
        self._outcome: Started | Exception = Error("it has not met a message")

    def meet(self, outcome: Started | Exception) -> None:
        self._outcome = outcome
        self._met.set()

    def is_done(self) -> bool:
        return self.wait_for(0)

    def wait_for(self, seconds: float, /) -> bool:
        if not self._met.wait(max(seconds, 0)):
            return False
        outcome = self._outcome
        return isinstance(outcome, Exception) or outcome.wait_for(seconds)

    def wait(self) -> None:
        self._met.wait()
        if isinstance(self._outcome, Exception):
            raise self._outcome
        self._outcome.wait()


class _Early(NamedTuple):
    """A message that came before its receive."""

    work: Started
    data: torch.Tensor


class TaggedMessages:
    """Those of one group. Callers of its methods hold `lock`."""

    def __init__(self, group: Group, lock: threading.RLock) -> None:
        self._group = group
        self._lock = lock
        # By sender, and then by tag. No queue is empty.
        self._wanted: dict[int, dict[int, deque[_Receive]]] = defaultdict(dict)
        self._early: dict[int, dict[int, deque[_Early]]] = defaultdict(dict)
        self._listening: set[int] = set()

    def send(self, to: int, tag: int, vector: Vector) -> Started:
        try:
            flat = vector()
        except Exception:
            self._send_header(to, tag, torch.empty(0))
            return self._start(to, True, vector)  # Fails alike, for the peer.
        self._send_header(to, tag, flat)
        return self._start(to, True, lambda: flat)

    def receive(self, sender: int, tag: int, vector: Vector) -> Started:
        if self.has_come(sender, tag):
            early = _take(self._early[sender], tag)
            return self._deliver(early, sender, vector())
        receive = _Receive(vector)
        self._wanted[sender].setdefault(tag, deque()).append(receive)
        self._group.keep(receive, None, awaited=False)
        if sender not in self._listening:
            self._listening.add(sender)
            Helper(target=self._listen, args=(sender,), daemon=True).start()
        return receive

    def has_come(self, sender: int, tag: int) -> bool:
        return tag in self._early[sender]

    def _start(self, peer: int, sends: bool, vector: Vector) -> Started:
        return start_message(self._group, self._group.twin, peer, sends, vector)

    def _send_header(self, to: int, tag: int, flat: torch.Tensor) -> None:
        name = str(flat.dtype).removeprefix("torch.").encode()
        header = bytearray(_HEADER.pack(tag, flat.numel(), name))
        self._start(to, True, lambda: _as_tensor(header))

    def _listen(self, sender: int) -> None:
        header = bytearray(_HEADER.size)
        wanted = self._wanted[sender]
        try:
            while True:
                with self._lock:
                    if not wanted:
                        self._listening.remove(sender)
                        return
                    work = self._start(
                        sender, False, lambda: _as_tensor(header)
                    )
                wait_until_done(work)
                work.wait()
                with self._lock:
                    self._accept(sender, *_HEADER.unpack(header))
        except Exception as error:
            with self._lock:
                self._listening.remove(sender)
                while wanted:
                    _take(wanted, next(iter(wanted))).meet(error)

    def _accept(self, sender: int, tag: int, length: int, name: bytes) -> None:
        if tag in self._wanted[sender]:
            receive = _take(self._wanted[sender], tag)
            try:
                receive.meet(self._start(sender, False, receive.vector))
            except Exception as error:
                receive.meet(error)
            return
        try:
            dtype = getattr(torch, name.rstrip(b"\0").decode())
            data = torch.empty(length, dtype=dtype)
        except Exception as error:
            # The next header lies behind this message.
            self._group.native.abort(describe(error).decode())
            raise
        early = _Early(self._start(sender, False, lambda: data), data)
        self._early[sender].setdefault(tag, deque()).append(early)

    def _deliver(
        self, early: _Early, sender: int, out: torch.Tensor
    ) -> Started:
        def copy() -> None:
            data = early.data
            if (data.dtype, len(data)) != (out.dtype, len(out)):
                raise InvalidArgumentError(
                    f"rank {sender} sent {len(data)} elements of {data.dtype},"
                    f" but this receive is for {len(out)} of {out.dtype}"
                )
            copy_now(out, data)

        work = Outcome(early.work, copy)
        self._group.keep(work, None, awaited=False)
        return work


def _as_tensor(data: bytearray) -> torch.Tensor:
    return torch.frombuffer(data, dtype=torch.uint8)


def _take(queues: dict[int, deque[_T]], tag: int) -> _T:
    first = queues[tag].popleft()
    if not queues[tag]:
        del queues[tag]
    return first
