"""shardkit.torch.save and load."""

import pytest
import shardkit
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from ranks import on_ranks
from safetensors.torch import load_file, save_file
from shardkit.torch import load, save
from torch import nn
from torch.distributed._shard import sharded_tensor
from torch.distributed._shard.sharding_spec import ChunkShardingSpec
from torch.distributed.checkpoint.state_dict import (
    get_state_dict,
    set_state_dict,
)
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Shard, distribute_tensor

WHOLE = torch.arange(35.0).view(5, 7)

both_backends = pytest.mark.parametrize("backend", ["shardkit", "gloo"])


def mixed_state(dim, scale):
    size = dist.get_world_size()
    mesh = init_device_mesh("cpu", (size,))
    places = [f"rank:{rank}/cpu" for rank in reversed(range(size))]
    sharded = sharded_tensor.zeros(ChunkShardingSpec(dim, places), 5, 7)
    for shard in sharded.local_shards():
        start, length = (
            shard.metadata.shard_offsets[dim],
            shard.metadata.shard_sizes[dim],
        )
        shard.tensor.copy_(WHOLE.narrow(dim, min(start, 5), length) * scale)
    return {
        "model": {
            "distributed": distribute_tensor(WHOLE * scale, mesh, [Shard(dim)]),
            "sharded": sharded,
            "plain": (WHOLE * scale).bfloat16().t(),
        },
        "optimizer": {0: [torch.tensor(scale), {"betas": (0.9, scale / 2)}]},
        "pair": (torch.full((1,), scale), str(scale)),
        "step": scale * 2**70,
    }


def local_parts(state):
    model = state["model"]
    shards = [shard.tensor for shard in model["sharded"].local_shards()]
    return [
        model["distributed"].to_local(),
        shards,
        model["plain"],
        state["optimizer"][0][0],
        state["pair"][0],
    ]


def save_mixed(rank, path):
    save(mixed_state(0, 3), path)


def load_mixed(rank, path):
    state, expected = mixed_state(1, 0), mixed_state(1, 3)
    load(state, path)
    torch.testing.assert_close(
        local_parts(state), local_parts(expected), rtol=0, atol=0
    )
    assert state["optimizer"][0][1] == {"betas": (0.9, 1.5)}
    assert (state["pair"][1], state["step"]) == ("3", 3 * 2**70)


@pytest.mark.parametrize(
    ("saver", "loader"), [("shardkit", "gloo"), ("gloo", "shardkit")]
)
def test_nested_state_loads_in_another_layout(saver, loader, tmp_path):
    on_ranks(4, save_mixed, tmp_path, backend=saver)
    on_ranks(2, load_mixed, tmp_path, backend=loader)
    file = shardkit.open(tmp_path)
    assert list(file) == [
        "model.distributed",
        "model.plain",
        "model.sharded",
        "optimizer.0.0",
        "pair.0",
    ]
    assert file["model.sharded"][:].tolist() == (WHOLE * 3).tolist()


def check_resuming(rank, folder):
    def step(model, optimizer):
        optimizer.zero_grad()
        (loss := model(WHOLE + rank).square().mean()).backward()
        optimizer.step()
        return loss.item()

    def make(seed):
        torch.manual_seed(seed)
        model = fully_shard(nn.Sequential(nn.Linear(7, 5), nn.Linear(5, 1)))
        return model, torch.optim.Adam(model.parameters(), lr=0.1 / seed)

    first = make(1)
    step(*first)
    save(dict(enumerate(get_state_dict(*first))), folder / "ours")
    dcp.save(
        {str(k): v for k, v in enumerate(get_state_dict(*first))},
        checkpoint_id=folder / "theirs",
    )
    expected = [step(*first) for _ in range(3)]
    for name in ("ours", "theirs"):
        second = make(2)
        state = dict(enumerate(get_state_dict(*second)))
        load(state, folder / name)
        set_state_dict(
            *second, model_state_dict=state[0], optim_state_dict=state[1]
        )
        assert [step(*second) for _ in range(3)] == expected

        # The objects themselves, with an optimizer that has no state as yet.
        model, optimizer = make(3)
        with pytest.raises(ValueError, match="pass the optimizer, not its"):
            load({0: model, 1: optimizer.state_dict()}, folder / name)
        load({0: model, 1: optimizer}, folder / name)
        assert [step(model, optimizer) for _ in range(3)] == expected


def test_fsdp_resumes_from_our_checkpoint_or_pytorchs(tmp_path):
    on_ranks(2, check_resuming, tmp_path)


def check_stages_and_replicas(rank, path):
    def state(scale):
        # Each row of the mesh is a stage with its own names. "both" has a copy
        # on each row's own mesh.
        row, stage = mesh["tensor"], rank // 2
        return {
            f"stage{stage}": distribute_tensor(
                WHOLE * scale * (stage + 1), row, [Shard(0)]
            ),
            "both": distribute_tensor(WHOLE * scale, row, [Shard(1)]),
            f"own{rank}": torch.tensor(rank * scale),
            f"value{rank}": rank * scale,
        }

    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("stage", "tensor"))
    save(state(1), path)
    load(loaded := state(0), path)
    for name, expected in state(1).items():
        assert torch.as_tensor(loaded[name] == expected).all(), name
    assert shardkit.open(path)["stage1"][:].tolist() == (WHOLE * 2).tolist()


def test_ranks_may_hold_different_entries(tmp_path):
    on_ranks(4, check_stages_and_replicas, tmp_path)


def check_mapping(rank, folder):
    fuse = {
        "rules": [
            {
                "from": ["q", "k"],
                "to": "block.qk",
                "steps": [{"concat": 0}, {"cast": "F32"}],
            }
        ]
    }
    mesh = init_device_mesh("cpu", (2,))
    state = {
        "block": {"qk": distribute_tensor(torch.zeros(5, 7), mesh, [Shard(0)])}
    }
    load(state, folder / "model.safetensors", mapping=fuse)
    assert torch.equal(state["block"]["qk"].full_tensor(), WHOLE)
    save(
        state,
        folder / "back",
        mapping=fuse,
        like=folder / "model.safetensors",
        format="huggingface",
    )


@both_backends
def test_a_mapping_works_both_ways(backend, tmp_path):
    original = {"q": WHOLE[:4].half(), "k": WHOLE[4:].half()}
    save_file(original, tmp_path / "model.safetensors")
    on_ranks(2, check_mapping, tmp_path, backend=backend)
    back = load_file(tmp_path / "back/model.safetensors")
    torch.testing.assert_close(back, original, rtol=0, atol=0)


def check_mistakes(rank, path):
    def fails(message, function, state, **options):
        with pytest.raises((ValueError, TypeError), match=message):
            function(state, path, **options)

    save({"w": torch.ones(2), "step": 1}, path)
    fails(r"'w'.*F32\[3\] on rank 1", save, {"w": torch.ones(2 + rank)})
    fails("'step'.*0 on rank 0", save, {"step": rank})
    fails("'x'.*cannot hold a set", save, {"x": {1} if rank else 1})
    fails("two entries", save, {"a.b": 1, "a": {"b": 2} if rank else {}})
    fails(
        "Partial",
        save,
        {
            "w": DTensor.from_local(
                torch.ones(2), init_device_mesh("cpu", (2,)), [Partial()]
            )
        },
    )
    fails("format", save, {"w": torch.ones(2)}, format="gguf")

    state = {"w": torch.zeros(2), "step": 0, **({"lr": 0.1} if rank else {})}
    fails("'lr'", load, state)
    fails("F64", load, {"w": torch.zeros(2).double()})
    assert state["w"].tolist() == [0, 0] and state["step"] == 0
    state.pop("lr", None)
    load(state, path)
    assert state["w"].tolist() == [1, 1] and state["step"] == 1


@both_backends
def test_a_mistake_reaches_every_rank_and_changes_nothing(backend, tmp_path):
    on_ranks(2, check_mistakes, tmp_path, backend=backend)


def test_a_lone_process_with_modules_and_tied_weights(tmp_path):
    def make(seed):
        torch.manual_seed(seed)
        model = nn.Sequential(
            nn.Embedding(4, 3), nn.Linear(3, 4), nn.BatchNorm1d(4)
        )
        model[1].weight = model[0].weight
        optimizer = torch.optim.SGD(model.parameters(), seed, momentum=0.9)
        return {
            "model": model,
            "optimizer": optimizer,
            "rng": torch.get_rng_state(),
        }

    first = make(1)
    first["model"](torch.arange(4)).square().sum().backward()
    first["optimizer"].step()
    save(first, tmp_path)
    load(second := make(2), tmp_path)
    torch.testing.assert_close(
        second["model"].state_dict(),
        first["model"].state_dict(),
        rtol=0,
        atol=0,
    )
    assert second["optimizer"].param_groups[0]["lr"] == 1
    momenta = [
        state["optimizer"].state_dict()["state"] for state in (first, second)
    ]
    torch.testing.assert_close(*momenta, rtol=0, atol=0)
    assert torch.equal(second["rng"], first["rng"])


def check_unequal_replicas(rank, folder):
    own_mesh = init_device_mesh("cpu", (2, 1), mesh_dim_names=("stage", "dp"))
    for sharded in (False, True):
        torch.manual_seed(rank)
        stage = nn.ModuleDict({f"layer{rank}": nn.Linear(3, 3)})
        layer = stage[f"layer{rank}"]
        if sharded:
            fully_shard(layer, mesh=own_mesh["dp"])
        optimizer = torch.optim.Adam(stage.parameters())
        layer(torch.rand(3)).sum().backward()
        optimizer.step()
        with pytest.raises(ValueError, match="differs between ranks 0 and 1"):
            save({"model": stage, "optimizer": optimizer}, folder / "refused")
        assert not (folder / "refused").exists()

        save({"model": stage, f"optimizer{rank}": optimizer}, folder / "good")
        fresh = torch.optim.Adam(stage.parameters())
        load({f"optimizer{rank}": fresh}, folder / "good")
        assert torch.equal(
            *(o.state[layer.weight]["exp_avg"] for o in (optimizer, fresh))
        )

    state = {"same": WHOLE.t(), "random": torch.tensor(rank)}
    with pytest.warns(match=r"\['random'\] differ between ranks"):
        save(state, folder / "warned")


def test_one_name_for_what_differs_between_ranks_is_noticed(tmp_path):
    on_ranks(2, check_unequal_replicas, tmp_path)


def test_a_load_spoils_a_pending_backward_pass(tmp_path):
    weight = torch.ones(2, requires_grad=True)
    save({"w": weight * 5}, tmp_path / "saved")
    loss = (weight * weight).sum()
    load({"w": weight}, tmp_path / "saved")
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with pytest.raises(ValueError, match="'w'"):
        load({"w": torch.empty(2, device="meta")}, tmp_path / "saved")
