"""Device tensors. All ranks may share one GPU."""

import pytest
import shardkit.torch
import torch
import torch.distributed as dist
from ranks import LIMIT, free_address, on_ranks
from torch import nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, distribute_tensor
from torch.nn.parallel import DistributedDataParallel

pytestmark = pytest.mark.skipif(
    not torch.cuda.is_available(), reason="PyTorch sees no GPU"
)


def take_gpu(rank):
    torch.cuda.set_device(rank % torch.cuda.device_count())


def values(rank, count=1 << 18):
    return torch.randn(count, generator=torch.Generator().manual_seed(rank))


def written_late(tensor):
    """A copy on the GPU that the current stream will make in 50 ms or so."""
    source = tensor.cuda()
    out = torch.zeros_like(source)
    torch.cuda._sleep(100_000_000)
    return out.copy_(source)


def collectives(rank):
    take_gpu(rank)
    for stream in torch.cuda.default_stream(), torch.cuda.Stream():
        for started in False, True:
            with torch.cuda.stream(stream):
                total = written_late(values(rank))
                work = dist.all_reduce(total, async_op=started)
            if started:
                work.wait()
            assert torch.equal(total.cpu(), values(0) + values(1))

    both = torch.empty(4, 1 << 17, device="cuda").t()
    dist.all_gather_into_tensor(both, values(rank).cuda().view(-1, 4))
    assert torch.equal(both.cpu().flatten(), torch.cat([values(0), values(1)]))

    for tag in 0, 7:
        with torch.cuda.stream(torch.cuda.Stream()):
            sent = dist.isend(written_late(values(rank)), 1 - rank, tag=tag)
            received = written_late(values(9))
            dist.recv(received, 1 - rank, tag=tag)
        sent.wait()
        assert torch.equal(received.cpu(), values(1 - rank))
    dist.barrier()


def test_calls_follow_the_current_stream():
    on_ranks(2, collectives)


def train(rank, wrap):
    take_gpu(rank)

    def make():
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(256, 512), nn.Linear(512, 8)).cuda()

    def step(model, seeds):
        batch = torch.cat([values(seed, 1024).view(4, 256) for seed in seeds])
        model(batch.cuda()).square().mean().backward()
        torch.optim.SGD(model.parameters(), lr=0.1).step()

    alone = make()
    step(alone, [0, 1])
    if wrap == "ddp":
        model = DistributedDataParallel(make())
    else:
        model = fully_shard(make(), mesh=init_device_mesh("cuda", (2,)))
    step(model, [rank])
    for ours, expected in zip(
        model.parameters(), alone.parameters(), strict=True
    ):
        whole = ours.full_tensor() if wrap == "fsdp" else ours
        torch.testing.assert_close(whole, expected)


@pytest.mark.parametrize("wrap", ["ddp", "fsdp"])
def test_training_matches_one_process(wrap):
    on_ranks(2, train, wrap)


def move_save_and_load(rank, folder):
    take_gpu(rank)
    mesh = init_device_mesh("cuda", (2,))
    whole = values(0).view(512, 512)
    rows = distribute_tensor(whole.cuda(), mesh, [Shard(0)])
    columns = shardkit.torch.redistribute(rows, mesh, [Shard(1)])
    assert torch.equal(columns.to_local().cpu(), whole.chunk(2, 1)[rank])

    shardkit.torch.save({"w": rows, "b": values(1).cuda()}, folder)
    state = {"w": torch.zeros_like(columns), "b": values(2).cuda()}
    shardkit.torch.load(state, folder)
    assert torch.equal(state["w"].to_local(), columns.to_local())
    assert torch.equal(state["b"].cpu(), values(1))


def test_moves_saves_and_loads(tmp_path):
    on_ranks(2, move_save_and_load, tmp_path / "saved")


def update_an_engine(rank, address):
    take_gpu(rank)
    trainers, engines = dist.new_group([1, 2]), dist.new_group([0])

    def weights(version):
        return values(version, 1 << 21).view(2048, 1024)

    if rank == 0:
        served = torch.zeros(1024, 2048, dtype=torch.bfloat16, device="cuda")
        rule = {"from": "w", "to": "w", "steps": [{"cast": "BF16"}]}
        with shardkit.torch.Subscriber(
            {"w": served.t()}, address, group=engines, mapping={"rules": [rule]}
        ) as subscriber:
            for version in 1, 2:
                assert subscriber.receive(LIMIT / 2)
                assert subscriber.version == version
                assert torch.equal(
                    served.t().cpu(), weights(version).bfloat16()
                )
        return
    mesh = DeviceMesh.from_group(trainers, "cuda")
    rows = distribute_tensor(weights(1).cuda(), mesh, [Shard(0)])
    with shardkit.torch.Publisher(
        {"w": rows}, address, group=trainers
    ) as publisher:
        assert publisher.await_subscribers(1, LIMIT / 2) == 1
        assert publisher.publish(1) == 1
        with torch.cuda.stream(torch.cuda.Stream()):
            rows.to_local().copy_(written_late(weights(2).chunk(2)[rank - 1]))
            assert publisher.start(2).wait() == 1


def test_live_weights_follow_the_current_stream():
    on_ranks(3, update_an_engine, free_address())
