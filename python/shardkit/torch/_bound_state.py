"""Follows the memory of a state whose tensors the library keeps using."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.distributed._shard.sharded_tensor import ShardedTensor
from torch.distributed.checkpoint.stateful import Stateful
from torch.distributed.tensor import DTensor

from shardkit import _native
from shardkit.torch._dlpack import lend_all
from shardkit.torch._layouts import RankMap, describe
from shardkit.torch._lending import about
from shardkit.torch._state import FlatState

State = Mapping[str, Any] | Stateful


def _flatten(state: State) -> FlatState:
    if isinstance(state, torch.nn.Module):
        # Detaching every DTensor would take longer than an update.
        state = state.state_dict(keep_vars=True)
    flat = FlatState(state)
    if flat.values:
        raise ValueError(
            f"only tensors can be sent, and {list(flat.values)!r:.500} are not"
        )
    return flat


def _locals_of(tensor: torch.Tensor) -> list[torch.Tensor]:
    if isinstance(tensor, DTensor):
        return [tensor._local_tensor]
    if isinstance(tensor, ShardedTensor):
        return [shard.tensor for shard in tensor.local_shards()]
    return [tensor]


def _place_of(tensor: torch.Tensor) -> list[object]:
    return [
        (local.data_ptr(), local.dtype, local.shape, local.stride())
        for local in _locals_of(tensor)
    ]


class BoundState:
    """PyTorch can swap a tensor's memory, or free it, at any time. So whoever
    lets the library use it asks `moved` first."""

    def __init__(self, state: State, ranks: RankMap) -> None:
        self._state = state
        self._ranks = ranks
        self.flat = _flatten(state)
        tensors = self.flat.tensors
        self._places = {name: _place_of(tensors[name]) for name in tensors}
        self._descriptions = {}
        for name, tensor in tensors.items():
            with about(name):
                self._descriptions[name] = describe(tensor, ranks)[0]

    def moved(self) -> list[str]:
        """Reads the state again, and names what is no longer where it was."""
        self.flat = _flatten(self._state)
        if self.flat.tensors.keys() != self._places.keys():
            raise ValueError("the state no longer has the same names")
        return [
            name
            for name, tensor in self.flat.tensors.items()
            if _place_of(tensor) != self._places[name]
        ]

    def follow(
        self, lent: dict[str, _native.Distributed], publisher: _native.Publisher
    ) -> None:
        """Gives the publisher what has moved. `lent` is what it began with."""
        if not (moved := self.moved()):
            return
        others = {}
        for name in moved:
            with about(name):
                now, locals_ = describe(self.flat.tensors[name], self._ranks)
                if now != self._descriptions[name]:
                    raise ValueError("its dtype, shape or layout has changed")
                others[name] = lent[name].with_locals(lend_all(locals_))
        publisher.replace(others)
        for name in moved:
            self._places[name] = _place_of(self.flat.tensors[name])
