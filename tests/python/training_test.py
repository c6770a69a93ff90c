"""PyTorch's own users of a process group, beside the same on Gloo."""

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from ranks import on_ranks
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import (
    default_hooks,
    powerSGD_hook,
)
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import (
    DTensor,
    Partial,
    Replicate,
    Shard,
    distribute_tensor,
)
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    RowwiseParallel,
    parallelize_module,
)
from torch.nn.parallel import DistributedDataParallel


def ddp(model):
    return DistributedDataParallel(
        model, bucket_cap_mb=0.001, find_unused_parameters=True
    )


def ddp_in_half(model):
    model = ddp(model)
    model.register_comm_hook(None, default_hooks.fp16_compress_hook)
    return model


def ddp_with_nested_futures(model):
    model = DistributedDataParallel(model)
    state = powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2)
    model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    return model


def ddp_with_sparse_gradients(model):
    model[0].sparse = True
    return DistributedDataParallel(model)


def fsdp(model):
    fully_shard(model[1])
    return fully_shard(model)


def fsdp_over_tensor_parallel(model):
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))
    plan = {"1": ColwiseParallel(), "3": RowwiseParallel()}
    return fully_shard(
        parallelize_module(model, mesh["tensor"], plan), mesh=mesh["data"]
    )


def train(rank, wrap, folder):
    torch.manual_seed(0)
    model = wrap(
        nn.Sequential(
            nn.Embedding(11, 9), nn.Linear(9, 32), nn.ReLU(), nn.Linear(32, 11)
        )
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5, foreach=False)
    torch.manual_seed(rank * 2 // dist.get_world_size())
    tokens = torch.randint(11, (16,))
    losses = []
    for _ in range(5):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(tokens), tokens)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0]
    torch.save(losses, folder / f"{dist.get_backend()}-{rank}")


@pytest.mark.parametrize(
    ("wrap", "size"),
    [
        (ddp, 2),
        (ddp_in_half, 2),
        (ddp_with_nested_futures, 2),
        (ddp_with_sparse_gradients, 2),
        (fsdp, 2),
        (fsdp_over_tensor_parallel, 4),
    ],
)
def test_losses_are_those_of_gloo(wrap, size, tmp_path):
    for backend in ("shardkit", "gloo"):
        on_ranks(size, train, wrap, tmp_path, backend=backend)
    for rank in range(size):
        assert torch.load(tmp_path / f"shardkit-{rank}") == torch.load(
            tmp_path / f"gloo-{rank}"
        )


def check_dtensor_and_dcp(rank, folder):
    mesh = init_device_mesh("cpu", (3,))
    whole = torch.arange(35.0).view(7, 5)
    rows = distribute_tensor(whole + rank, mesh, [Shard(0)])
    columns = rows.redistribute(placements=[Shard(1)])
    assert torch.equal(columns.to_local(), whole.chunk(3, 1)[rank])
    total = DTensor.from_local(whole, mesh, [Partial()])
    assert torch.equal(
        total.redistribute(placements=[Shard(0)]).full_tensor(), 3 * whole
    )

    dcp.save({"w": rows, "step": 4}, checkpoint_id=folder / "blocking")
    dcp.async_save(
        {"w": rows, "step": 4}, checkpoint_id=folder / "async"
    ).result()
    for name in ("blocking", "async"):
        state = {
            "w": distribute_tensor(torch.zeros(7, 5), mesh, [Replicate()]),
            "step": 0,
        }
        dcp.load(state, checkpoint_id=folder / name)
        assert torch.equal(state["w"].to_local(), whole) and state["step"] == 4


def test_dtensor_and_distributed_checkpoint(tmp_path):
    on_ranks(3, check_dtensor_and_dcp, tmp_path)
