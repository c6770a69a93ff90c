"""Makes room for an optimizer's stored state.

An optimizer has no state until its first step, so a load into a new one would
find nothing to fill, and training would go on without its momentum.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch

from shardkit._checkpoint import Checkpoint, StoredTensor
from shardkit.torch._layouts import torch_dtype


def is_optimizer_state(node: object) -> bool:
    return (
        isinstance(node, Mapping) and {"state", "param_groups"} <= node.keys()
    )


def _blank(stored: StoredTensor, parameter: torch.Tensor) -> torch.Tensor:
    dtype = torch_dtype(stored.dtype)
    if stored.shape == parameter.shape:  # It is sharded as its parameter is.
        return torch.empty_like(parameter, dtype=dtype)
    return torch.empty(stored.shape, dtype=dtype)


def make_room(
    owner: object, state: Any, path: tuple[str, ...], checkpoint: Checkpoint
) -> None:
    """Gives `state`, which came from `owner`, a blank for each stored entry."""
    start = ".".join((*path, "state", ""))
    stored: dict[str, list[str]] = defaultdict(list)  # Keys, by parameter.
    for name in (*checkpoint, *checkpoint.plain_values):
        if name.startswith(start):
            label, _, key = name.removeprefix(start).rpartition(".")
            stored[label].append(key)
    if not isinstance(owner, torch.optim.Optimizer):
        if stored and not state["state"]:
            raise ValueError(
                f"the checkpoint has {start}*, but that dict is empty, as a new"
                " optimizer's is; pass the optimizer, not its state_dict()"
            )
        return

    entries: dict[Any, dict[str, torch.Tensor | None]] = {}
    for number, group in enumerate(owner.param_groups):
        # The checkpoint labels parameters by number, or by name.
        listing = ".".join((*path, "param_groups", str(number), "params"))
        labels = checkpoint.plain_values.get(listing, ())
        if len(labels) != len(group["params"]):
            raise ValueError(
                f"the checkpoint lists {len(labels)} parameters in {listing!r},"
                f" but the optimizer has {len(group['params'])} there"
            )
        for label, parameter in zip(labels, group["params"], strict=True):
            for key in stored.pop(str(label), ()):
                tensor = checkpoint.get(f"{start}{label}.{key}")
                blank = None if tensor is None else _blank(tensor, parameter)
                entries.setdefault(label, {})[key] = blank
    if stored:
        raise ValueError(
            f"{start}{next(iter(stored))} is not the state of one parameter;"
            " take a step, and pass the optimizer's state_dict()"
        )
    state["state"] = entries
