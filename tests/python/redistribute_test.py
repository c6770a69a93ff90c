import itertools

import pytest
import torch
from ranks import on_ranks
from shardkit.torch import redistribute
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import (
    DTensor,
    Partial,
    Replicate,
    Shard,
    distribute_tensor,
)

WHOLE = torch.arange(35.0).view(5, 7)

both_backends = pytest.mark.parametrize("backend", ["shardkit", "gloo"])


def laid_out(mesh, placements):
    return distribute_tensor(WHOLE, mesh, placements, src_data_rank=None)


def check_meshes(rank):
    line = init_device_mesh("cpu", (4,))
    square = init_device_mesh("cpu", (2, 2), mesh_dim_names=("a", "b"))
    layouts = [
        (line, [Shard(0)]),
        (line, [Replicate()]),
        (square, [Shard(1), Shard(0)]),
        (square, [Replicate(), Shard(-1)]),
        (DeviceMesh("cpu", [0, 1]), [Shard(0)]),
        (DeviceMesh("cpu", [2, 3]), [Shard(1)]),
        (DeviceMesh("cpu", [1, 2]), [Replicate()]),
    ]
    for source, target in itertools.product(layouts, repeat=2):
        moved, expected = (
            redistribute(laid_out(*source), *target),
            laid_out(*target),
        )
        assert (moved.device_mesh, moved.placements) == (
            target[0],
            expected.placements,
        )
        assert moved.shape == WHOLE.shape
        if target[0].get_coordinate() is not None:
            assert torch.equal(moved.to_local(), expected.to_local())

    # Each row of the square has a mesh, and a tensor, of its own.
    addend = DTensor.from_local(WHOLE * rank, square["b"], [Partial()])
    assert torch.equal(
        redistribute(addend).to_local(), WHOLE * [1, 5][rank // 2]
    )


@both_backends
def test_between_any_meshes(backend):
    on_ranks(4, check_meshes, backend=backend)


def check_gradients_and_mistakes(rank):
    mesh = init_device_mesh("cpu", (2,))
    rows = laid_out(mesh, [Shard(0)]).requires_grad_()
    redistribute(
        rows, placements=[Shard(1)]
    ).to_local().square().sum().backward()
    assert rows.grad.placements == (Shard(0),)
    assert torch.equal(rows.grad.full_tensor(), 2 * WHOLE)

    with pytest.raises(ValueError, match=r"disagree|differ"):
        redistribute(rows, placements=[Shard(rank)])
    with pytest.raises(ValueError, match="dim"):
        redistribute(rows, placements=[Shard(5 * rank)])
    short = DTensor.from_local(
        torch.ones(2 - rank), mesh, [Shard(0)], shape=(4,), stride=(1,)
    )
    with pytest.raises(ValueError, match=r"on rank 1 is F32\[1\]"):
        redistribute(short)
    assert torch.equal(redistribute(rows).to_local(), WHOLE)


@both_backends
def test_gradients_and_mistakes(backend):
    on_ranks(2, check_gradients_and_mistakes, backend=backend)
