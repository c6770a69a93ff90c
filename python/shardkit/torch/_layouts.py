"""Describes PyTorch's distributed tensors in the library's terms."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch.distributed._shard.sharded_tensor import ShardedTensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import (
    DTensor,
    Partial,
    Placement,
    Replicate,
    Shard,
)
from torch.distributed.tensor.placement_types import _StridedShard

from shardkit import _native
from shardkit.torch._dlpack import lend, lend_all

Ints = tuple[int, ...]

# Its kind or reduction, its dimension and its split factor.
PlacementSpec = tuple[str, int, int]
_REPLICATE: PlacementSpec = ("replicate", 0, 0)

# From the job's ranks to those of the group that makes a call.
RankMap = dict[int, int]

_STATE_DTYPES = (
    *(torch.float32, torch.bfloat16, torch.float16, torch.float64),
    *(torch.int64, torch.int32, torch.int8, torch.uint8, torch.bool),
    *(torch.complex64, torch.float8_e4m3fn, torch.float8_e5m2),
)


class OnMesh(NamedTuple):
    mesh_shape: Ints
    ranks: Ints
    placements: tuple[PlacementSpec, ...]


class InShards(NamedTuple):
    shards: tuple[tuple[int, Ints, Ints], ...]  # A rank, offsets and sizes.


class Description(NamedTuple):
    """A tensor without its data."""

    dtype: str
    shape: Ints
    spec: (
        OnMesh | InShards | None
    )  # None if each rank that has it has it whole.

    def layout(self, everyone: int) -> _native.Layout:
        """`everyone` is the size of the group."""
        if isinstance(self.spec, InShards):
            return _native.Layout.of_shards(self.shape, self.spec.shards)
        spec = self.spec or OnMesh(
            (everyone,), tuple(range(everyone)), (_REPLICATE,)
        )
        return _native.Layout.on_mesh(self.shape, *spec)

    def lend(
        self, group: _native.Group, locals_: Sequence[torch.Tensor]
    ) -> _native.Distributed:
        layout = self.layout(group.size())
        return _native.Distributed(
            self.dtype, layout, group.rank(), lend_all(locals_)
        )


@functools.cache
def _element(dtype: torch.dtype) -> tuple[str, int]:
    """Returns our name for `dtype`, and how many of our elements one holds."""
    name, shape = _native.type_of(lend(torch.empty(1, dtype=dtype)))
    return name, shape[0]


def torch_dtype(name: str) -> torch.dtype:
    """The inverse of _element, for the dtypes that optimizers keep."""
    for dtype in _STATE_DTYPES:
        if _element(dtype)[0] == name:
            return dtype
    raise ValueError(f"cannot make a tensor of {name}")


def _in_elements(sizes: Sequence[int], dtype: torch.dtype) -> Ints:
    return (*sizes[:-1], sizes[-1] * _element(dtype)[1]) if sizes else ()


def _group_rank(rank: int | None, ranks: RankMap) -> int:
    if rank is None or rank not in ranks:
        raise ValueError(f"it lies partly on rank {rank}, outside the group")
    return ranks[rank]


def _placement(placement: Placement) -> PlacementSpec:
    # Subclasses, such as the Partial of an embedding, mean something else.
    if type(placement) is Replicate:
        return _REPLICATE
    if type(placement) is Shard:
        return ("shard", placement.dim, 0)
    if type(placement) is _StridedShard:
        return ("strided_shard", placement.dim, int(placement.split_factor))
    if type(placement) is Partial:
        return (placement.reduce_op, 0, 0)
    raise ValueError(
        f"Shardkit lacks the placement {placement!r};"
        " use DTensor.redistribute on it first"
    )


def mesh_ranks(mesh: DeviceMesh) -> list[int]:
    ranks: list[int] = mesh.mesh.flatten().tolist()
    return ranks


def on_mesh(
    like: torch.Tensor,
    mesh: DeviceMesh,
    placements: Sequence[Placement],
    ranks: RankMap,
) -> Description:
    """Describes a tensor with the dtype and the global shape of `like`."""
    spec = OnMesh(
        tuple(mesh.shape),
        tuple(_group_rank(rank, ranks) for rank in mesh_ranks(mesh)),
        tuple(map(_placement, placements)),
    )
    return Description(
        _element(like.dtype)[0], _in_elements(like.shape, like.dtype), spec
    )


def describe(
    tensor: torch.Tensor, ranks: RankMap
) -> tuple[Description, list[torch.Tensor]]:
    """Also returns this rank's local tensors, in the layout's order."""
    if isinstance(tensor, DTensor):
        mesh = tensor.device_mesh
        is_member = mesh.get_coordinate() is not None
        description = on_mesh(tensor, mesh, tensor.placements, ranks)
        return description, [tensor._local_tensor] if is_member else []
    dtype, shape = tensor.dtype, _in_elements(tensor.size(), tensor.dtype)
    if not isinstance(tensor, ShardedTensor):
        return Description(_element(dtype)[0], shape, None), [tensor]

    def box(shard: dist._shard.metadata.ShardMetadata) -> tuple[Ints, Ints]:
        return (
            _in_elements(shard.shard_offsets, dtype),
            _in_elements(shard.shard_sizes, dtype),
        )

    held = {
        box(shard.metadata): shard.tensor for shard in tensor.local_shards()
    }
    shards = tuple(
        (
            _group_rank(
                shard.placement.rank() if shard.placement else None, ranks
            ),
            *box(shard),
        )
        for shard in tensor.metadata().shards_metadata
    )
    own = ranks[dist.get_rank()]
    locals_ = []
    for rank, offsets, sizes in shards:
        if rank == own and 0 in sizes:  # PyTorch may leave these out.
            locals_.append(torch.empty(sizes, dtype=dtype))
        elif rank == own:
            locals_.append(held[offsets, sizes])
    return Description(_element(dtype)[0], shape, InShards(shards)), locals_


def join(views: dict[int, Description]) -> Description:
    """Returns one description for what these ranks each hold under one name.

    Ranks may each have the tensor on a mesh of their own, as the replicas of a
    tensor-parallel model do. Those meshes become the rows of a larger one.
    """
    first_rank, first = next(iter(views.items()))
    rows: dict[OnMesh | InShards, int] = {}
    for rank, view in views.items():
        if view[:2] != first[:2]:
            raise ValueError(
                f"it is {first.dtype}{list(first.shape)} on rank {first_rank},"
                f" but {view.dtype}{list(view.shape)} on rank {rank}"
            )
        rows.setdefault(view.spec or OnMesh((), (rank,), ()), rank)
    (row, _), *others = rows.items()
    if first.spec is not None and not others:
        return first
    holders: list[int] = []
    for other, rank in rows.items():
        if not (
            isinstance(row, OnMesh)
            and isinstance(other, OnMesh)
            and other._replace(ranks=row.ranks) == row
        ):
            raise ValueError(
                f"ranks {first_rank} and {rank} shard it differently"
            )
        holders += other.ranks
    assert isinstance(row, OnMesh)
    return first._replace(
        spec=OnMesh(
            (len(rows), *row.mesh_shape),
            tuple(holders),
            (_REPLICATE, *row.placements),
        )
    )
