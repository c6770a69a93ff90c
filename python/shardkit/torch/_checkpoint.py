"""Saves and loads nested state."""

import os
import pickle
import warnings
from collections.abc import Mapping
from functools import cache
from typing import Any, Literal

import torch
import torch.distributed as dist
from torch.distributed.checkpoint.stateful import Stateful

from shardkit import _native
from shardkit._checkpoint import Checkpoint
from shardkit._errors import InvalidArgumentError
from shardkit._mapping import MappingSource, Path, read_mapping
from shardkit.torch._any_backend import group_for
from shardkit.torch._dlpack import lend
from shardkit.torch._gathering import by_name, gather_if_unequal
from shardkit.torch._group import Group
from shardkit.torch._lending import about, lend_tensors
from shardkit.torch._replicas import check_replicas
from shardkit.torch._state import FlatState


def _add_values(
    group: Group, state: FlatState, options: _native.SaveOptions
) -> None:
    """Collective. Adds the values that any rank has."""
    with group.sharing_errors():
        for name, value in state.values.items():
            with about(name):
                options.add_value(name, value)
        own = pickle.dumps(state.values)
    everyones = gather_if_unequal(group, own)
    with group.sharing_errors():
        for name, views in by_name(everyones or []).items():
            (first, value), *others = views.items()
            for rank, other in others:
                if repr(other) != repr(value):
                    raise InvalidArgumentError(
                        f"{name!r} is {value!r:.200} on rank {first}, but"
                        f" {other!r:.200} on rank {rank}; give what differs a"
                        " name for each rank"
                    )
            options.add_value(name, value)


def save(
    state_dict: Mapping[str, Any] | Stateful,
    path: Path,
    *,
    group: dist.ProcessGroup | None = None,
    mapping: MappingSource | None = None,
    numbers: Mapping[str, int] | None = None,
    like: Path | None = None,
    format: Literal["per_rank", "huggingface"] = "per_rank",
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Saves nested state to a directory, atomically. Every rank calls this.

    Ranks may have different entries, as pipeline stages do. A tensor that
    several have under one name is written once. If their copies differ, that is
    a warning, or in an optimizer's state an error.
    A mistake on one rank raises an exception on all, and writes nothing.

    Args:
      state_dict: Dicts, lists and tuples of tensors, DTensors, ShardedTensors,
        plain values (None, bool, int, float, str and bytes), and objects with
        state_dict and load_state_dict. Each entry gets a dotted name.
      path: A directory that all ranks share. An earlier save there is replaced.
      group: Of any backend. By default all ranks, or with none, this process.
      mapping: The one that made these tensors: a JSON file, or its dict. It is
        run backwards, so they are saved with the names and types of `like`.
      numbers: Values for the mapping's named numbers.
      like: With a mapping, the checkpoint that the tensors were loaded from.
      format: "huggingface" writes whole tensors for from_pretrained, and takes
        no plain values. It copies the config and the tokenizer from `like`.
      metadata: Goes into the header of every file.
    """
    with group_for(group) as (members, ranks):
        with members.sharing_errors():
            if format not in ("per_rank", "huggingface"):
                raise ValueError(f"there is no format named {format!r}")
            directory = os.fsencode(path)
            state = FlatState(state_dict)
            options = _native.SaveOptions(
                dict(metadata or {}),
                format == "huggingface",
                read_mapping(mapping, numbers),
                os.fsencode(like or ""),
            )
        _add_values(members, state, options)
        tensors, replicas = lend_tensors(members, ranks, state)
        check_replicas(members, state, replicas)
        with members.turn() as native:
            for warning in _native.save(native, directory, tensors, options):
                warnings.warn(warning, stacklevel=2)


def load(
    state_dict: Mapping[str, Any] | Stateful,
    path: Path,
    *,
    group: dist.ProcessGroup | None = None,
    mapping: MappingSource | None = None,
    numbers: Mapping[str, int] | None = None,
) -> None:
    """Fills nested state in place, in its own layout. Every rank calls this.

    Tensors are overwritten, plain values are replaced, and objects get their
    load_state_dict called. An optimizer gets all of its stored state, even if
    it has yet to take a step. Whatever else the checkpoint has is ignored. If
    an entry is missing, or has another shape or dtype, every rank gets an
    exception and nothing changes.

    Args:
      state_dict: As for save.
      path: A checkpoint of any format that Shardkit reads.
      group: As for save.
      mapping: Makes the state's tensors out of the stored ones: a JSON file, or
        its dict. Nothing is renamed or converted without one.
      numbers: Values for the mapping's named numbers.
    """
    with group_for(group) as (members, ranks):
        with members.sharing_errors():
            source = os.fsencode(path)
            rules = read_mapping(mapping, numbers)
            stored = cache(
                lambda: Checkpoint(_native.Checkpoint(source, rules))
            )
            state = FlatState(state_dict, stored)
        tensors, _ = lend_tensors(members, ranks, state)
        values = _load_values(members, state, source)
        with members.turn() as native:
            for warning in _native.load(native, source, tensors, rules):
                warnings.warn(warning, stacklevel=2)
        # A backward pass that still needs the old values must fail.
        torch.autograd.graph.increment_version(state.tensors.values())
        state.restore(values)


def _load_values(group: Group, state: FlatState, path: bytes) -> dict[str, Any]:
    """Collective. Opens the checkpoint only if some rank wants a value."""
    wanted = torch.tensor([bool(state.values)])
    group.run(group.native.all_reduce([lend(wanted)], "max"))
    if not wanted:
        return {}
    with group.turn() as native:
        values = _native.load_values(native, path)
    with group.sharing_errors():
        if missing := [name for name in state.values if name not in values]:
            raise InvalidArgumentError(
                f"{os.fsdecode(path)} has no plain values {missing!r:.1000}"
            )
    return values
