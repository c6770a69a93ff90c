"""Finds a group of Shardkit's for some ranks, whatever PyTorch's backend is."""

import hashlib
import weakref
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from datetime import timedelta

import torch.distributed as dist
from torch.distributed.distributed_c10d import _get_default_store

from shardkit.torch._backend import ProcessGroup
from shardkit.torch._group import Group
from shardkit.torch._layouts import RankMap
from shardkit.torch._store import form_group

_TIMEOUT = timedelta(minutes=30)

# By their ranks. They go with the default group that they were formed under.
_formed: weakref.WeakKeyDictionary[
    dist.ProcessGroup, dict[tuple[int, ...], Group]
]
_formed = weakref.WeakKeyDictionary()


def _close(groups: dict[tuple[int, ...], Group]) -> None:
    for group in groups.values():
        group.close()


def group_of_ranks(ranks: Iterable[int]) -> tuple[Group, RankMap]:
    """All of `ranks` call this, and no others. The first call connects them."""
    members = tuple(sorted(set(ranks)))
    numbers = {rank: index for index, rank in enumerate(members)}
    world = dist.group.WORLD
    assert world is not None
    if isinstance(world, ProcessGroup) and len(members) == world.size():
        return world.group, numbers
    if world not in _formed:
        weakref.finalize(
            world, _close, _formed.setdefault(world, {})
        ).atexit = False  # type: ignore[misc]
    groups = _formed[world]
    if members not in groups:
        name = hashlib.sha256(repr(members).encode()).hexdigest()
        store = dist.PrefixStore(f"shardkit/{name}", _get_default_store())
        rank = numbers[dist.get_rank()]
        groups[members] = Group(form_group(store, rank, len(members), _TIMEOUT))
    return groups[members], numbers


@contextmanager
def group_for(
    group: dist.ProcessGroup | None,
) -> Iterator[tuple[Group, RankMap]]:
    """The same for one of PyTorch's groups, or a lone process without any."""
    if group is None and not dist.is_initialized():
        with closing(
            Group(form_group(dist.HashStore(), 0, 1, _TIMEOUT))
        ) as alone:
            yield alone, {0: 0}
    elif dist.get_rank(group) < 0:
        raise ValueError("this rank is not in the group")
    else:
        yield group_of_ranks(
            dist.get_process_group_ranks(group or dist.group.WORLD)
        )
