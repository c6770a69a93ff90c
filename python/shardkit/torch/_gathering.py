"""Tells every rank what the others have in their state."""

import hashlib
import pickle
from collections import defaultdict
from typing import Any

import torch

from shardkit.torch._dlpack import lend, lend_all
from shardkit.torch._group import Group


def _all_gather(group: Group, data: bytes, sizes: list[int]) -> list[bytearray]:
    buffers = [bytearray(size) for size in sizes]
    own, *out = (
        torch.frombuffer(buffer, dtype=torch.uint8)
        for buffer in (bytearray(data), *buffers)
    )
    group.run(group.native.all_gather([lend(own)], [lend_all(out)]))
    return buffers


def gather_if_unequal(group: Group, own: bytes) -> list[bytearray] | None:
    """Returns every rank's bytes, or None if all are equal, as is usual."""
    summary = hashlib.sha256(own).digest() + len(own).to_bytes(8)
    summaries = _all_gather(
        group, summary, [len(summary)] * group.native.size()
    )
    if all(other == summary for other in summaries):
        return None
    return _all_gather(group, own, [int.from_bytes(s[-8:]) for s in summaries])


def by_name(everyones: list[bytearray]) -> dict[str, dict[int, Any]]:
    """Turns a pickled dict from each rank into each name's entries by rank."""
    entries: dict[str, dict[int, Any]] = defaultdict(dict)
    for rank, data in enumerate(everyones):
        for name, entry in pickle.loads(data).items():
            entries[name][rank] = entry
    return entries
