"""Forms one of Shardkit's groups through one of PyTorch's stores."""

import socket
from datetime import timedelta
from typing import Any

import torch.distributed as dist

from shardkit import _native


class Store:
    """PyTorch's store with the methods that the extension calls."""

    _ABSENT = b"shardkit: no such key"

    def __init__(self, store: dist.Store) -> None:
        self._store: Any = store  # Its stubs say str where bytes work too.

    def set(self, key: bytes, value: bytes) -> None:
        self._store.set(key, value)

    def set_if_absent(self, key: bytes, value: bytes) -> bytes:
        return bytes(self._store.compare_set(key, b"", value))

    def get(self, key: bytes) -> bytes | None:
        # Its own get waits for the key, which may go just after a check. This
        # changes nothing, and returns the expected value for an absent key.
        held = bytes(self._store.compare_set(key, self._ABSENT, self._ABSENT))
        return None if held == self._ABSENT else held

    def delete(self, key: bytes) -> None:
        self._store.delete_key(key)


def _address_towards(store: dist.Store) -> str:
    """Returns this host's address on its route to the store, if it has one."""
    while isinstance(store, dist.PrefixStore):
        store = store.underlying_store
    if not isinstance(store, dist.TCPStore):
        return ""
    for family, kind, _, _, server in socket.getaddrinfo(
        store.host, store.port, type=socket.SOCK_DGRAM
    ):
        try:
            with socket.socket(family, kind) as probe:
                probe.connect(server)  # Chooses a route, and sends nothing.
                return str(probe.getsockname()[0])
        except OSError:
            continue
    return ""


def form_group(
    store: dist.Store, rank: int, size: int, timeout: timedelta
) -> _native.Group:
    address = _address_towards(store)
    return _native.Group(
        Store(store), address, rank, size, "torch", timeout.total_seconds()
    )
