"""Writes the fixtures described in README.md.

Usage: python generate.py OUTPUT_DIR [--seed N]

Needs torch with Gloo, and safetensors. The seed chooses the names, shapes,
rank counts and values. Each reference is made from the tensors in memory, and
then compared with what PyTorch reads back from the checkpoint.
"""

import argparse
import contextlib
import dataclasses
import datetime
import json
import os
import random
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import torch.multiprocessing as mp
from safetensors.torch import load_file, save_file
from torch import nn
from torch.distributed._shard import sharded_tensor
from torch.distributed._shard.sharding_spec import ChunkShardingSpec
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import (
    DTensor,
    Replicate,
    Shard,
    distribute_tensor,
)

Tensors = dict[str, torch.Tensor]

# Relative, because `.metadata` records the path that it was saved to.
DIRECTORY = Path("checkpoint")
FILE = Path("checkpoint.pt")
REFERENCE = Path("reference.safetensors")


@dataclasses.dataclass(frozen=True)
class Variant:
    """What differs between two sets of fixtures."""

    seed: int = 0
    ranks: int = 3
    mesh: tuple[int, int] = (2, 2)
    vocab: int = 13
    hidden: int = 8
    ffn: int = 10
    stem: str = "layers"
    prefix: str = ""

    @classmethod
    def from_seed(cls, seed: int) -> "Variant":
        if seed == 0:
            return cls()
        rng = random.Random(seed)
        return cls(
            seed=seed,
            ranks=rng.choice([4, 5]),
            mesh=rng.choice([(3, 2), (2, 3)]),
            vocab=rng.choice([17, 19, 23]),
            hidden=rng.choice([6, 7, 9]),
            ffn=rng.choice([3, 11, 14]),
            stem=f"{rng.choice(['blocks', 'stages', 'h'])}_{seed}",
            prefix="".join(rng.sample('abé重𝜃 /"', 6)) + ".",
        )

    def named(self, tensors: Mapping[str, Any]) -> dict[str, Any]:
        return {self.prefix + name: t for name, t in tensors.items()}


Case = Callable[[Variant], None]


def rand(dtype: torch.dtype, *shape: int) -> torch.Tensor:
    if dtype == torch.bool:
        return torch.rand(shape) < 0.5
    if dtype.is_floating_point or dtype.is_complex:
        wide = torch.complex128 if dtype.is_complex else torch.float64
        return torch.randn(shape, dtype=wide).to(dtype)
    return torch.randint(-(2**62), 2**62, shape).to(dtype)


def make_model(v: Variant) -> nn.ModuleDict:
    block = nn.Sequential(
        nn.Linear(v.hidden, v.ffn, bias=False),
        nn.GELU(),
        nn.Linear(v.ffn, v.hidden, bias=False),
    )
    return nn.ModuleDict(
        {
            "embed": nn.Embedding(v.vocab, v.hidden),
            v.stem: block,
            "head": nn.Linear(v.hidden, 2),
        }
    )


def train(v: Variant, model: nn.Module) -> torch.optim.Optimizer:
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(2):
        x = torch.arange(v.vocab)
        for layer in model.children():
            x = layer(x)
        x.square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    return optimizer


def flatten(value: Any, *path: str) -> Iterator[tuple[str, torch.Tensor]]:
    """Yields the tensors in dicts, lists and tuples under dotted names."""
    if isinstance(value, torch.Tensor):
        yield ".".join(path), value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from flatten(item, *path, str(key))
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from flatten(item, *path, str(index))


def packed(tensor: torch.Tensor) -> torch.Tensor:
    """Returns the whole tensor, row-major, in a storage of its own."""
    if isinstance(tensor, DTensor):
        tensor = tensor.full_tensor()
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def write_reference(state: Any) -> None:
    tensors = {name: packed(t) for name, t in flatten(state)}
    if not dist.is_initialized() or dist.get_rank() == 0:
        save_file(tensors, REFERENCE, {"format": "pt"})


def check(loaded: Any) -> None:
    """Raises unless `loaded` has exactly the reference's tensors."""

    def describe(state: Any) -> dict[str, Any]:
        return {
            name: (t.dtype, t.shape, bytes(packed(t).untyped_storage()))
            for name, t in flatten(state)
        }

    if describe(loaded) != describe(load_file(REFERENCE)):
        raise AssertionError(f"{Path.cwd().name} differs from its reference")


def check_directory() -> None:
    metadata = dcp.FileSystemReader(DIRECTORY).read_metadata()
    loaded = {
        name: torch.zeros(entry.size, dtype=entry.properties.dtype)
        for name, entry in metadata.state_dict_metadata.items()
        if isinstance(entry, dcp.TensorStorageMetadata)
    }
    dcp.load(loaded, checkpoint_id=DIRECTORY, no_dist=True)
    check(loaded)


def rank_main(
    rank: int, ranks: int, store: str, save: Case, v: Variant
) -> None:
    dist.init_process_group(
        "gloo",
        init_method=f"file://{store}",
        rank=rank,
        world_size=ranks,
        timeout=datetime.timedelta(seconds=60),
    )
    torch.manual_seed(v.seed)
    save(v)
    dist.barrier()
    dist.destroy_process_group()


def on_ranks(ranks: int, save: Case, v: Variant) -> None:
    with tempfile.TemporaryDirectory() as tmp:
        args = (ranks, os.path.join(tmp, "store"), save, v)
        mp.start_processes(rank_main, args, nprocs=ranks, start_method="fork")


def save_fsdp(v: Variant) -> None:
    mesh = init_device_mesh("cpu", (v.ranks,))
    model = make_model(v)
    for layer in model.children():
        fully_shard(layer, mesh=mesh)
    weights, optimizer = get_state_dict(model, train(v, model))
    state = {
        "model": weights,
        "optim": optimizer,
        "step": 2,
        "trainer": {"name": "demo", "losses": [0.5, 0.25]},
    }
    dcp.save(state, checkpoint_id=DIRECTORY)
    write_reference(state)


def save_mesh(v: Variant) -> None:
    mesh = init_device_mesh("cpu", v.mesh)
    s0, s1, r = Shard(0), Shard(1), Replicate()
    layouts = {
        "tiles": (rand(torch.bfloat16, v.vocab, v.hidden - 1), [s0, s1]),
        "swapped": (rand(torch.float8_e4m3fn, 5, v.vocab), [s1, s0]),
        "nested": (rand(torch.int64, v.mesh[0] + 1, v.ffn), [s0, s0]),
        "one_row": (rand(torch.float8_e5m2, 1, v.hidden), [s0, s1]),
        "mask": (rand(torch.bool, 2, 3, v.vocab), [r, Shard(2)]),
        "replicated": (rand(torch.float16, v.hidden), [r, r]),
        "transposed": (rand(torch.float32, v.ffn + 4, v.vocab), [s0, s1]),
    }
    wholes = {name: tensor for name, (tensor, _) in layouts.items()}
    state = {
        name: distribute_tensor(tensor, mesh, placements, src_data_rank=None)
        for name, (tensor, placements) in layouts.items()
    }
    wholes["transposed"] = wholes["transposed"].t()
    state["transposed"] = state["transposed"].t()
    plain = {
        "permuted": rand(torch.float32, 2, 4, v.hidden, 3).permute(0, 3, 1, 2),
        "scalar": rand(torch.float64),
        "empty": rand(torch.float32, 0, v.hidden),
    }
    dcp.save(v.named(state | plain), checkpoint_id=DIRECTORY)
    write_reference(v.named(wholes | plain))


def save_sharded_tensor(v: Variant) -> None:
    # PyTorch cannot save an empty shard that starts beyond the end, so each
    # split dimension leaves at most one rank with nothing.
    everyone = list(range(v.ranks))
    layouts = {
        "rows": (rand(torch.float32, v.vocab, v.hidden), 0, everyone),
        "columns": (rand(torch.bfloat16, 3, v.vocab), 1, everyone[::-1]),
        "short": (rand(torch.int32, v.ranks - 1, v.hidden), 0, everyone),
        "two_a_rank": (rand(torch.float16, v.vocab, 2), 0, [0, 1, 0, 1]),
    }
    state = {}
    for name, (tensor, dim, ranks) in layouts.items():
        state[name] = shard(tensor, dim, ranks)
    dcp.save(v.named(state), checkpoint_id=DIRECTORY)
    write_reference(v.named({k: layout[0] for k, layout in layouts.items()}))


def shard(tensor: torch.Tensor, dim: int, ranks: list[int]) -> Any:
    spec = ChunkShardingSpec(dim, [f"rank:{rank}/cpu" for rank in ranks])
    sharded = sharded_tensor.empty(spec, tensor.shape, dtype=tensor.dtype)
    for piece in sharded.local_shards():
        start = piece.metadata.shard_offsets[dim]
        piece.tensor.copy_(tensor.narrow(dim, start, piece.tensor.size(dim)))
    return sharded


def save_rows(v: Variant, threads: int = 1, collectives: bool = True) -> None:
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    wholes = {
        "embed": rand(torch.bfloat16, v.vocab, v.hidden),
        "up": rand(torch.float32, v.ffn, v.hidden),
        "bias": rand(torch.float32, 2),
    }
    state: dict[str, Any] = {
        name: distribute_tensor(tensor, mesh, [Shard(0)], src_data_rank=None)
        for name, tensor in wholes.items()
    }
    state |= {"scale": rand(torch.float32, v.hidden), "step": 7}
    dcp.save(
        v.named(state),
        storage_writer=dcp.FileSystemWriter(DIRECTORY, thread_count=threads),
        use_collectives=collectives,
    )
    write_reference(v.named(state))


def dcp_fsdp(v: Variant) -> None:
    on_ranks(v.ranks, save_fsdp, v)
    check_directory()


def dcp_mesh(v: Variant) -> None:
    on_ranks(v.mesh[0] * v.mesh[1], save_mesh, v)
    check_directory()


def dcp_sharded_tensor(v: Variant) -> None:
    on_ranks(v.ranks, save_sharded_tensor, v)
    check_directory()


def dcp_threads(v: Variant) -> None:
    on_ranks(v.ranks - 1, lambda v: save_rows(v, threads=2), v)
    check_directory()


def dcp_per_rank_metadata(v: Variant) -> None:
    on_ranks(v.ranks, lambda v: save_rows(v, collectives=False), v)
    # PyTorch reads one rank's metadata at a time, and only that rank's boxes.
    loaded = {k: torch.zeros_like(t) for k, t in load_file(REFERENCE).items()}
    for rank in range(v.ranks):
        with tempfile.TemporaryDirectory() as tmp:
            shutil.copytree(DIRECTORY, tmp, dirs_exist_ok=True)
            Path(tmp, f"__{rank}.metadata").rename(Path(tmp, ".metadata"))
            dcp.load(loaded, checkpoint_id=tmp, no_dist=True)
    check(loaded)


def save_one_file(state: Any, **options: Any) -> None:
    torch.save(state, FILE, **options)
    write_reference(state)
    check(torch.load(FILE, weights_only=False))


def views(v: Variant) -> Tensors:
    embed = nn.Parameter(rand(torch.float32, v.vocab, v.hidden))
    base = rand(torch.bfloat16, v.ffn + 4, v.hidden)
    tagged = nn.Parameter(rand(torch.float16, v.hidden))
    tagged.tensor_model_parallel = True
    noted = rand(torch.float32, v.ffn)
    noted.note = "an attribute"
    return v.named(
        {
            "embed.weight": embed,
            "head.weight": embed,
            "head.detached": embed.detach(),
            "transposed": base.t(),
            "rows": base[2:5],
            "strided": base[1::2, 1::3],
            "element": base[3, 2],
            "expanded": rand(torch.int32, v.hidden).expand(3, v.hidden),
            "scalar": rand(torch.int64),
            "empty": rand(torch.float32, 0, v.hidden),
            "tagged": tagged,
            "noted": noted,
        }
    )


def pt_views(v: Variant) -> None:
    save_one_file(views(v))


def pt_legacy(v: Variant) -> None:
    save_one_file(views(v), _use_new_zipfile_serialization=False)


def pt_dtypes(v: Variant) -> None:
    names = [
        "bool",
        "uint8",
        "int8",
        "uint16",
        "int16",
        "uint32",
        "int32",
        "uint64",
        "int64",
        "float16",
        "bfloat16",
        "float32",
        "float64",
        "complex64",
        "float8_e4m3fn",
        "float8_e5m2",
    ]
    state = {n: rand(getattr(torch, n), 3, v.hidden)[1:] for n in names}
    save_one_file(v.named(state), pickle_protocol=4)


def pt_training(v: Variant) -> None:
    model = make_model(v)
    optimizer = train(v, model)
    state = {
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "args": argparse.Namespace(lr=0.01, data=Path("data"), tags={"a"}),
        "epoch": 3,
        "tokens": 2**70,
        "best": float("inf"),
        "digest": b"\x00\xff",
        "dtype": torch.bfloat16,
        "device": torch.device("cpu"),
        "shape": torch.Size([v.vocab, v.hidden]),
        "by_pair": {(0, 1): "tuple key", None: -1, 0.5: False},
        "history": [rand(torch.float32, 2), {"ema": rand(torch.float16, 3)}],
        "pair": (rand(torch.uint8, v.ffn), None),
    }
    save_one_file(state)


def hf_bin(v: Variant) -> None:
    tensors = make_model(v).to(torch.float16).state_dict(prefix=v.prefix)
    files = {
        name: f"pytorch_model-{1 + 2 * i // len(tensors):05}-of-00002.bin"
        for i, name in enumerate(tensors)
    }
    DIRECTORY.mkdir()
    loaded = {}
    for file in sorted(set(files.values())):
        part = {name: t for name, t in tensors.items() if files[name] == file}
        torch.save(part, DIRECTORY / file)
        loaded |= torch.load(DIRECTORY / file)
    size = sum(t.nbytes for t in tensors.values())
    index = {"metadata": {"total_size": size}, "weight_map": files}
    text = json.dumps(index, indent=2, sort_keys=True) + "\n"
    (DIRECTORY / "pytorch_model.bin.index.json").write_text(text)
    # Trainers leave this beside the weights. The index does not list it.
    torch.save(argparse.Namespace(lr=0.01), DIRECTORY / "training_args.bin")
    write_reference(tensors)
    check(loaded)


def truncate(path: Path, count: int) -> None:
    os.truncate(path, path.stat().st_size - count)


def bad_missing_distcp(v: Variant) -> None:
    on_ranks(v.ranks, save_rows, v)
    (DIRECTORY / f"__{v.ranks - 1}_0.distcp").unlink()


def bad_truncated_distcp(v: Variant) -> None:
    on_ranks(v.ranks - 1, save_rows, v)
    truncate(DIRECTORY / "__1_0.distcp", 100 * v.hidden)


def bad_truncated_metadata(v: Variant) -> None:
    on_ranks(v.ranks - 1, save_rows, v)
    truncate(DIRECTORY / ".metadata", 10 * v.hidden)


def bad_missing_rank_metadata(v: Variant) -> None:
    on_ranks(v.ranks, lambda v: save_rows(v, collectives=False), v)
    (DIRECTORY / "__1.metadata").unlink()


def bad_truncated_pt(v: Variant) -> None:
    pt_views(v)
    truncate(FILE, FILE.stat().st_size // 3)


def bad_short_storage(v: Variant) -> None:
    """A sound zip whose tensor reaches one element beyond its storage."""
    tensor = rand(torch.float32, v.vocab, v.hidden)
    write_reference(v.named({"weight": tensor}))
    tensor.untyped_storage().resize_(tensor.nbytes - tensor.itemsize)
    torch.save(v.named({"weight": tensor}), FILE)


def bad_missing_bin(v: Variant) -> None:
    hf_bin(v)
    (DIRECTORY / "pytorch_model-00002-of-00002.bin").unlink()


CASES: list[Case] = [
    dcp_fsdp,
    dcp_mesh,
    dcp_sharded_tensor,
    dcp_threads,
    dcp_per_rank_metadata,
    pt_views,
    pt_legacy,
    pt_dtypes,
    pt_training,
    hf_bin,
    bad_missing_distcp,
    bad_truncated_distcp,
    bad_truncated_metadata,
    bad_missing_rank_metadata,
    bad_truncated_pt,
    bad_short_storage,
    bad_missing_bin,
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_dir", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    warnings.filterwarnings("ignore", "torch.distributed is disabled")
    torch.set_num_threads(1)
    variant = Variant.from_seed(args.seed)
    for case in CASES:
        folder = args.output_dir / case.__name__
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        torch.manual_seed(variant.seed)
        with contextlib.chdir(folder):
            case(variant)


if __name__ == "__main__":
    main()
