"""Checks that what several ranks save under one name is the same on each."""

import pickle
import warnings
import zlib
from collections.abc import Iterable

import torch
from torch.distributed.tensor import DTensor

from shardkit._errors import InvalidArgumentError
from shardkit.torch._gathering import by_name, gather_if_unequal
from shardkit.torch._group import Group
from shardkit.torch._state import FlatState


def _fingerprint(tensor: torch.Tensor) -> tuple[object, int]:
    """Which part of the tensor this rank holds, and a checksum of that."""
    part = None
    if isinstance(tensor, DTensor):
        part = repr(tensor.device_mesh.get_coordinate())
        tensor = tensor._local_tensor
    if tensor.numel() == 0:
        return part, 0
    # Unlike view(-1), this gives even a single element a stride of 1.
    flat = tensor.detach().contiguous().as_strided([tensor.numel()], [1])
    return part, zlib.crc32(flat.view(torch.uint8).cpu().numpy().data)


def check_replicas(
    group: Group, state: FlatState, names: Iterable[str]
) -> None:
    """Collective. `names` are those that this rank shares with another.

    A difference is only a warning, since DDP leaves the statistics of a batch
    norm unequal. But in an optimizer's state it means that the ranks number
    different parameters alike, which is an error.
    """
    with group.sharing_errors():
        own = pickle.dumps(
            {
                name: (
                    *_fingerprint(state.tensors[name]),
                    state.is_moment(name),
                )
                for name in sorted(names)
            }
        )
    unequal = []
    for name, views in by_name(gather_if_unequal(group, own) or []).items():
        firsts: dict[object, tuple[int, int]] = {}
        for rank, (part, checksum, is_moment) in views.items():
            first, expected = firsts.setdefault(part, (rank, checksum))
            if checksum == expected:
                continue
            if is_moment:
                raise InvalidArgumentError(
                    f"{name!r} differs between ranks {first} and {rank}; if"
                    " they train different parameters, as pipeline stages do,"
                    " give each one's optimizer a name of its own"
                )
            unequal.append(name)
            break
    if unequal:
        warnings.warn(
            f"{unequal!r:.1000} differ between ranks, and only one rank's is"
            " saved; to keep all, give them a name for each rank",
            stacklevel=3,
        )
