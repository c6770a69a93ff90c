"""Gives the entries of nested state their dotted names."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch.distributed.checkpoint.stateful import Stateful

from shardkit._checkpoint import Checkpoint
from shardkit.torch._optimizers import is_optimizer_state, make_room

# Deeper state is surely a cycle.
_MAX_DEPTH = 64


def _has_entries(node: object, depth: int = 0) -> bool:
    """Whether a node is entered. A list of plain values is itself one value."""
    if depth > _MAX_DEPTH:
        raise ValueError(f"the state is nested over {_MAX_DEPTH} deep")
    if isinstance(node, torch.Tensor):
        return False  # Asking whether it is Stateful is slow.
    if isinstance(node, list | tuple):
        return any(
            isinstance(item, torch.Tensor) or _has_entries(item, depth + 1)
            for item in node
        )
    return isinstance(node, Mapping | Stateful)


def _children(node: Any) -> Iterator[tuple[Any, Any]]:
    return iter(node.items()) if isinstance(node, Mapping) else enumerate(node)


class FlatState:
    """The tensors and plain values of a state dict, named as PyTorch's own
    distributed checkpoints name them."""

    def __init__(
        self,
        state: Mapping[str, Any] | Stateful,
        source: Callable[[], Checkpoint] | None = None,
    ) -> None:
        """For a load, `source` opens the checkpoint."""
        if not isinstance(state, Mapping | Stateful):
            raise TypeError(
                f"expected a state dict, but got a {type(state).__name__}"
            )
        self.tensors: dict[str, torch.Tensor] = {}
        self.values: dict[str, Any] = {}
        self._root = state
        self._source = source
        # The state that each module, optimizer or the like gave, by its path.
        self._states: dict[tuple[str, ...], Any] = {}
        self._optimizers: tuple[str, ...] = ()  # How their states' names start.
        self._add(state, ())

    def is_moment(self, name: str) -> bool:
        """Whether it is part of what an optimizer keeps for a parameter."""
        return name.startswith(self._optimizers)

    def _add(self, node: Any, path: tuple[str, ...]) -> None:
        if _has_entries(node, len(path)):
            owner = node
            if isinstance(node, Stateful):
                node = self._states[path] = node.state_dict()
            if is_optimizer_state(node):
                self._optimizers += (".".join((*path, "state", "")),)
                if self._source is not None:
                    make_room(owner, node, path, self._source())
            for key, child in _children(node):
                self._add(child, (*path, str(key)))
            return
        name = ".".join(path)
        if name in self.tensors or name in self.values:
            raise ValueError(f"two entries of the state are named {name!r}")
        (self.tensors if isinstance(node, torch.Tensor) else self.values)[
            name
        ] = node

    def restore(self, values: Mapping[str, Any]) -> None:
        """Puts `values` in place, and hands each Stateful its state back."""
        self._restore(self._root, (), values)

    def _restore(
        self, node: Any, path: tuple[str, ...], values: Mapping[str, Any]
    ) -> Any:
        if isinstance(node, torch.Tensor):
            return node
        if not _has_entries(node):
            return values[".".join(path)]
        state = self._states.get(path, node)
        changed = {}
        for key, child in _children(state):
            restored = self._restore(child, (*path, str(key)), values)
            if restored is not child:
                changed[key] = restored
        if isinstance(state, tuple) and changed:
            items = [changed.get(at, item) for at, item in enumerate(state)]
            return getattr(state, "_make", tuple)(
                items
            )  # A named tuple has it.
        for key, restored in changed.items():
            state[key] = restored
        if state is not node:
            node.load_state_dict(state)
        return node
