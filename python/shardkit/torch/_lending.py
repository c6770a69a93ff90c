"""Lends the library the tensors of a state, whichever ranks have them."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from shardkit import _native
from shardkit._errors import InvalidArgumentError
from shardkit.torch._gathering import by_name, gather_if_unequal
from shardkit.torch._group import Group
from shardkit.torch._layouts import Description, RankMap, describe, join
from shardkit.torch._state import FlatState


@contextmanager
def about(name: str) -> Iterator[None]:
    try:
        yield
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InvalidArgumentError(f"{name!r}: {error}") from error


def lend_tensors(
    group: Group, ranks: RankMap, state: FlatState
) -> tuple[dict[str, _native.Distributed], set[str]]:
    """Collective. Returns any rank's tensors, as this one holds them.

    Also returns those of its names that are taken for replicas of another
    rank's tensor merely because the name is the same.
    """
    descriptions: dict[str, Description] = {}
    locals_: dict[str, list[torch.Tensor]] = {}
    with group.sharing_errors():
        for name, tensor in sorted(state.tensors.items()):
            with about(name):
                descriptions[name], locals_[name] = describe(tensor, ranks)
    everyones = gather_if_unequal(group, pickle.dumps(descriptions))
    lent = {}
    replicas = {
        name
        for name, description in descriptions.items()
        if description.spec is None and not everyones and len(ranks) > 1
    }
    with group.sharing_errors():
        for name, views in by_name(everyones or []).items():
            with about(name):
                descriptions[name] = join(views)
            specs = {view.spec or rank for rank, view in views.items()}
            if len(specs) > 1 and locals_.get(name):
                replicas.add(name)
        for name, description in descriptions.items():
            with about(name):
                lent[name] = description.lend(
                    group.native, locals_.get(name, [])
                )
    return lent, replicas
