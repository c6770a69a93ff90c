"""Moves a DTensor to other placements, on any mesh."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement, Replicate, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta

from shardkit import _native
from shardkit.torch._any_backend import group_of_ranks
from shardkit.torch._layouts import describe, mesh_ranks, on_mesh


def _move(
    tensor: DTensor, mesh: DeviceMesh, placements: Sequence[Placement]
) -> DTensor:
    members = {*mesh_ranks(tensor.device_mesh), *mesh_ranks(mesh)}
    local = torch.empty(0, dtype=tensor.dtype, device=mesh.device_type)
    if dist.get_rank() in members:
        group, ranks = group_of_ranks(members)
        with group.sharing_errors():
            source, sources = describe(tensor, ranks)
            target = on_mesh(tensor, mesh, placements, ranks)
            layout = target.layout(len(ranks))
            targets = [
                local.new_empty(shape)
                for shape in layout.local_shapes(group.native.rank())
            ]
            lent = (
                source.lend(group.native, sources),
                target.lend(group.native, targets),
            )
        with group.turn() as native:
            _native.move(native, *lent)
        local = targets[0] if targets else local

    placements = tuple(
        Shard(p.dim % tensor.ndim) if type(p) is Shard else p
        for p in placements
    )
    strides = torch.empty(tensor.shape, device="meta").stride()
    spec = DTensorSpec(
        mesh, placements, TensorMeta(tensor.shape, strides, tensor.dtype)
    )
    return DTensor(local, spec, requires_grad=False)


class _Redistribute(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        tensor: DTensor,
        mesh: DeviceMesh,
        placements: Sequence[Placement],
    ) -> DTensor:
        # Every addend has the gradient of the sum.
        back = [Replicate() if p.is_partial() else p for p in tensor.placements]
        context.origin = (tensor.device_mesh, back)
        return _move(tensor, mesh, placements)

    @staticmethod
    def backward(
        context: Any, *gradients: DTensor
    ) -> tuple[DTensor, None, None]:
        return redistribute(gradients[0], *context.origin), None, None


def redistribute(
    tensor: DTensor,
    device_mesh: DeviceMesh | None = None,
    placements: Sequence[Placement] | None = None,
) -> DTensor:
    """As DTensor.redistribute, but to any mesh, and on any backend.

    The meshes may be the same, overlap or be disjoint. Every rank of either
    calls this; on any other rank it only returns an empty DTensor. Data goes
    straight from the ranks that hold it to those that need it. The result
    shares no memory with `tensor`, and gradients flow back through it.

    Args:
      tensor: On a rank outside its mesh, it only gives the shape and the dtype.
      device_mesh: By default, the tensor's own.
      placements: One for each dimension of that mesh. By default, Replicate.
    """
    if not isinstance(tensor, DTensor):
        raise TypeError(
            f"expected a DTensor, but got a {type(tensor).__name__}"
        )
    mesh = tensor.device_mesh if device_mesh is None else device_mesh
    if placements is None:
        placements = [Replicate()] * mesh.ndim
    result: DTensor = _Redistribute.apply(tensor, mesh, placements)  # type: ignore[no-untyped-call,unused-ignore]
    return result
