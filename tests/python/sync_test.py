"""Live weights, with the trainer and the engine as two groups of one job."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import shardkit
import shardkit.torch
import torch
import torch.distributed as dist
from ranks import LIMIT, free_address, on_ranks, run
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, distribute_tensor

ROOT = Path(__file__).parents[2]
TO_BF16 = {
    "rules": [{"from": "{n*}", "to": "{n*}", "steps": [{"cast": "BF16"}]}]
}


def tied_model():
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Embedding(7, 5), nn.Linear(5, 5), nn.Linear(5, 7, bias=False)
    )
    model[2].weight = model[0].weight
    return model


def step(model):
    model(torch.arange(7)).square().mean().backward()
    torch.optim.SGD(model.parameters(), lr=0.125).step()
    model.zero_grad()


def fsdp_to_a_module(rank, address):
    trainers, engines = dist.new_group([1, 2]), dist.new_group([0])
    model = tied_model()
    if rank == 0:
        served = tied_model().bfloat16()
        with shardkit.torch.Subscriber(
            served, address, group=engines, mapping=TO_BF16
        ) as subscriber:
            assert subscriber.version is None
            for version in 1, 2:
                step(model)
                assert subscriber.receive(LIMIT / 2)
                assert subscriber.version == version
                for name, weight in model.state_dict().items():
                    assert torch.equal(
                        served.state_dict()[name], weight.bfloat16()
                    )
            assert not subscriber.receive(0)
        return
    fully_shard(model, mesh=DeviceMesh.from_group(trainers, "cpu"))
    with shardkit.torch.Publisher(model, address, group=trainers) as publisher:
        assert publisher.await_subscribers(1, LIMIT / 2) == 1
        step(model)
        assert publisher.publish(1) == 1
        step(model)
        assert publisher.start(2).wait() == 1


@pytest.mark.parametrize("backend", ["shardkit", "gloo"])
def test_an_fsdp_trainer_updates_a_tied_module(backend):
    on_ranks(3, fsdp_to_a_module, free_address(), backend=backend)


def subsets_and_replaced_tensors(rank, address):
    trainers, engines = dist.new_group([0]), dist.new_group([1, 2])
    if rank == 0:
        state = {"a": torch.ones(3, 5), "b": {"c": torch.ones(2, 2)}}
        with shardkit.torch.Publisher(
            state, address, group=trainers
        ) as publisher:
            publisher.await_subscribers()
            assert publisher.publish(1) == 1
            state["a"] = state["a"] * 2
            state["b"]["c"] *= 2
            assert publisher.publish(2, names=["a"]) == 1
            with pytest.raises(ValueError, match='"z"'):
                publisher.publish(3, names=["z"])
            dist.barrier()
            with pytest.warns(UserWarning) as caught:
                assert publisher.publish(3) == 0
            assert "engine 1 was dropped" in str(caught[-1].message)
        return
    mesh = DeviceMesh.from_group(engines, "cpu")
    a = distribute_tensor(torch.zeros(3, 5), mesh, [Shard(1)])
    state = {"a": a, "b.c": torch.zeros(2, 2)}
    with shardkit.torch.Subscriber(state, address, group=engines) as subscriber:
        assert subscriber.receive() and subscriber.receive()
    assert torch.equal(a.full_tensor(), torch.full((3, 5), 2.0))
    assert torch.equal(state["b.c"], torch.ones(2, 2))
    dist.barrier()


def test_subsets_and_tensors_that_were_not_updated_in_place():
    on_ranks(3, subsets_and_replaced_tensors, free_address())


def memory_that_moves(rank, address):
    trainers, engines = dist.new_group([0, 1]), dist.new_group([2, 3])
    state = {"a": torch.ones(1 << 18), "b": torch.ones(1)}
    if rank >= 2:
        subscriber = shardkit.torch.Subscriber(state, address, group=engines)
        for version in 1, 2, 3, 5:
            assert subscriber.receive(LIMIT / 2)
            assert subscriber.version == version
            assert state["a"].unique().tolist() == [version]
        if rank == 3:
            state["a"].share_memory_()
        with pytest.raises(ValueError, match="make a new Subscriber"):
            subscriber.receive()
        return
    with shardkit.torch.Publisher(state, address, group=trainers) as publisher:
        publisher.await_subscribers()
        publisher.publish(1)
        storage = state["a"].untyped_storage()
        storage.resize_(0)
        takes_its_place = torch.zeros(1 << 18)
        storage.resize_(4 << 18)
        state["a"].fill_(2)
        publisher.publish(2, names=["a"][:rank])
        kept, state["a"] = state["a"], torch.full([1 << 18], 3.0)
        publisher.publish(3)
        assert kept.unique().tolist() == [2] and not takes_its_place.any()
        state["b"] = state["b"].half() if rank else state["b"]
        with pytest.raises(ValueError, match="'b': its dtype"):
            publisher.publish(4)
        state["b"] = state["b"].float()
        state["a"].fill_(5)
        publisher.start(4, names=["a", "typo"])
        with pytest.warns(UserWarning, match="started version failed.*typo"):
            assert publisher.publish(5, names=["b"]) == 1


def test_a_trainer_may_move_its_tensors_and_an_engine_is_told_not_to():
    on_ranks(4, memory_that_moves, free_address())


def test_an_exception_ends_the_wait_for_a_started_version():
    state = {"a": torch.ones(1)}
    publisher = shardkit.torch.Publisher(state, "localhost:0", timeout=None)
    with shardkit.torch.Subscriber({"a": torch.ones(1)}, publisher.address):
        assert publisher.await_subscribers(1, LIMIT / 2) == 1
        with (
            pytest.warns(UserWarning, match="dropped"),
            suppress(KeyError),
            publisher,
        ):
            publisher.start(1)
            raise KeyError


def test_mistakes_in_a_lone_process():
    with pytest.raises(ValueError, match="HOST:PORT"):
        shardkit.torch.Publisher({}, "29600")
    with pytest.raises(ValueError, match="only tensors"):
        shardkit.torch.Subscriber({"step": 3}, "localhost:1")
    publisher = shardkit.torch.Publisher({"a": torch.ones(1)}, "localhost:0")
    assert publisher.publish(1) == 0
    publisher.close()
    with pytest.raises(RuntimeError, match="closed"):
        publisher.publish(2)


def odd_model(folder):
    tensors = {
        "x.q_proj.weight": torch.randn(4, 3),
        "x.k_proj.weight": torch.randn(2, 3).half(),
        "x.v_proj.weight": torch.randn(1, 3).double(),
        "{y}.q_proj.weight": torch.randn(2, 2),
        "é.scale": torch.tensor(0.5),
        "mask": torch.ones(2, 2, dtype=torch.bool),
        "steps": torch.arange(3),
        "none": torch.empty(0, 2),
        "a.f8": torch.ones(2).to(torch.float8_e4m3fn),
        "z.f8": torch.ones(2).to(torch.float8_e8m0fnu),
        "odd": torch.tensor([-torch.inf, torch.nan] * 40),
    }
    shardkit.torch.save(tensors, folder / "model", format="huggingface")
    return [folder / "model/model.safetensors"]


@pytest.mark.parametrize("model", [lambda _: [], odd_model])
def test_the_examples_write_equal_files(tmp_path, model):
    engine = os.environ.get("SYNC_ENGINE")
    if not engine:
        pytest.skip("SYNC_ENGINE does not name //examples:sync_engine")
    flags = [f"--address={free_address()}", "--versions=2", *model(tmp_path)]
    with (tmp_path / "engine.log").open("w") as log:
        serving = subprocess.Popen(
            [engine, "--out=engine", *flags],
            cwd=tmp_path,
            stdout=log,
            stderr=log,
        )
    try:
        run(
            tmp_path,
            *(sys.executable, "-m", "torch.distributed.run"),
            *("--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=3"),
            *(ROOT / "examples/sync_trainer.py", "--out=trainer", *flags),
        )
        assert serving.wait(LIMIT) == 0, (tmp_path / "engine.log").read_text()
    finally:
        serving.kill()
    assert (tmp_path / "engine").read_bytes() == (
        tmp_path / "trainer"
    ).read_bytes()
    stored = shardkit.open(tmp_path / "engine")
    assert not {"F16", "F32", "F64"} & {
        tensor.dtype for tensor in stored.values()
    }
