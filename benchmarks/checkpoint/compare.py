"""Times PyTorch on the workloads of checkpoint_benchmark, and prints ratios.

PyTorch does not sync what it writes, so that is added here. A time is the
median of the slowest of 2 ranks, each repetition starting from a barrier.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import torch.multiprocessing as mp
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch.distributed import tensor as dt
from torch.distributed.checkpoint._consolidate_hf_safetensors import (
    consolidate_safetensors_files,
)

RANKS = 2
FLOORS = {
    "save": "copy/save",
    "load": "copy/load",
    "load_columns": "copy/load",
    "load_replicas": "copy/load",
    "merge": "copy/merge",
    "fused_f16": "copy/fused",
    "fused_f32": "copy/fused",
}
FUSED_DTYPES = {"fused_f16": torch.float16, "fused_f32": torch.float32}

# TinyLlama's. For each of an engine's buffers: the dimension that the ranks
# split, and the shapes of the tensors that go into it.
LAYER: list[tuple[int | None, dict[str, tuple[int, ...]]]] = [
    (
        0,
        {
            "self_attn.q_proj": (2048, 2048),
            "self_attn.k_proj": (256, 2048),
            "self_attn.v_proj": (256, 2048),
        },
    ),
    (1, {"self_attn.o_proj": (2048, 2048)}),
    (0, {"mlp.gate_proj": (5632, 2048), "mlp.up_proj": (5632, 2048)}),
    (1, {"mlp.down_proj": (2048, 5632)}),
    (None, {"input_layernorm": (2048,)}),
    (None, {"post_attention_layernorm": (2048,)}),
]


def write_llama(path: Path, layers: int) -> None:
    values = {
        part: torch.randn(shape, dtype=torch.bfloat16)
        for _, parts in LAYER
        for part, shape in parts.items()
    }
    save_file(
        {
            f"model.layers.{layer}.{part}.weight": tensor.clone()
            for layer in range(layers)
            for part, tensor in values.items()
        },
        path,
    )
    sync(path.parent, path.name)


def fused_loader(
    path: Path, layers: int, rank: int, dtype: torch.dtype
) -> Callable[[], None]:
    """Returns what fills this rank's buffers, which are allocated once."""
    copies = []
    for layer in range(layers):
        for dim, parts in LAYER:
            shares = [
                torch.zeros(shape, dtype=dtype)
                if dim is None
                else torch.zeros(shape, dtype=dtype).chunk(RANKS, dim)[rank]
                for shape in parts.values()
            ]
            targets = torch.cat(shares).split([len(each) for each in shares])
            for part, target in zip(parts, targets, strict=True):
                index = [slice(None)] * target.ndim
                if dim is not None:
                    size = target.shape[dim]
                    index[dim] = slice(rank * size, (rank + 1) * size)
                name = f"model.layers.{layer}.{part}.weight"
                copies.append((name, tuple(index), target))

    def load() -> None:
        with safe_open(path, framework="pt") as file:
            for name, index, target in copies:
                target.copy_(file.get_slice(name)[index])

    return load


def sync(directory: Path, pattern: str) -> None:
    for path in [*directory.glob(pattern), directory]:
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def median_seconds(step: Callable[[], None], reps: int) -> float:
    times = []
    for _ in range(reps + 1):
        dist.barrier()
        start = time.perf_counter()
        step()
        seconds = torch.tensor(time.perf_counter() - start)
        dist.all_reduce(seconds, dist.ReduceOp.MAX)
        times.append(float(seconds))
    return statistics.median(times[1:])


def run_rank(rank: int, options: argparse.Namespace, scratch: Path) -> None:
    torch.set_num_threads(1)
    dist.init_process_group(
        "gloo", f"file://{scratch}/store", rank=rank, world_size=RANKS
    )
    mesh = dt.init_device_mesh("cpu", (RANKS,))

    def along(dim: int | None, tensor: torch.Tensor) -> list[dt.Placement]:
        if dim is None or tensor.ndim == 0:
            return [dt.Replicate()]
        return [dt.Shard(dim % tensor.ndim)]

    model = {
        name: dt.distribute_tensor(tensor, mesh, along(0, tensor))
        for name, tensor in load_file(options.model).items()
    }
    saved, merged = scratch / "torch", scratch / "torch_merged"

    def save() -> None:
        writer = dcp.HuggingFaceStorageWriter(str(saved), save_distributed=True)
        dcp.save(model, storage_writer=writer)
        sync(saved, f"shard-{rank + 1:05}-*")

    def load(dim: int | None) -> None:
        target = {
            name: dt.empty(
                tensor.shape,
                dtype=tensor.dtype,
                device_mesh=mesh,
                placements=along(dim, tensor),
            )
            for name, tensor in model.items()
        }
        dcp.load(
            target, storage_reader=dcp.HuggingFaceStorageReader(str(saved))
        )

    def merge() -> None:
        if rank == 0:
            merged.mkdir(exist_ok=True)
            consolidate_safetensors_files(
                str(saved), str(merged), dict.fromkeys(model, 1)
            )
            sync(merged, "*")

    save()
    steps: dict[str, Callable[[], None]] = {
        "save": save,
        "load": lambda: load(0),
        "load_columns": lambda: load(-1),
        "load_replicas": lambda: load(None),
        "merge": merge,
    }
    for name in FUSED_DTYPES.keys() & options.only:
        steps[name] = fused_loader(
            scratch / "llama", options.layers, rank, FUSED_DTYPES[name]
        )
    times = {
        name: median_seconds(steps[name], options.reps) for name in options.only
    }
    if rank == 0:
        (scratch / "times.json").write_text(json.dumps(times))
    dist.destroy_process_group()


def time_ours(
    options: argparse.Namespace, scratch: Path
) -> tuple[dict[str, float], dict[str, float]]:
    """Returns seconds, and MiB of extra memory where that is measured."""
    names = "|".join(f"{name}|{FLOORS[name]}" for name in options.only)
    llama = []
    if FUSED_DTYPES.keys() & options.only:
        # Elsewhere, so that this process forks the ranks with no threads.
        mp.start_processes(
            lambda _: write_llama(scratch / "llama", options.layers),
            start_method="fork",
        )
        llama = [f"--llama={scratch / 'llama'}"]
        names += "|read"
    output = subprocess.check_output(
        [
            options.benchmark,
            f"--model={options.model}",
            f"--scratch={scratch}",
            *llama,
            f"--reps={options.reps}",
            f"--benchmark_filter=^({names})/",
            "--benchmark_format=json",
        ]
    )
    unit = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1}
    seconds, memory = {}, {}
    for row in json.loads(output)["benchmarks"]:
        name = row["name"].split("/iterations")[0]
        seconds[name] = row["real_time"] * unit[row["time_unit"]]
        if "extra_MiB" in row:
            memory[name] = row["extra_MiB"]
    return seconds, memory


def print_targets(
    ours: dict[str, float], theirs: dict[str, float], memory: dict[str, float]
) -> None:
    def show(what: str, value: float, most: float) -> None:
        verdict = "met" if value <= most else "MISSED"
        print(f"{what:34}{value:7.2f}   at most {most:.3g}: {verdict}")

    print()
    if {"load", "load_columns"} <= ours.keys():
        show("load_columns / load", ours["load_columns"] / ours["load"], 1.3)
    for name in sorted(FUSED_DTYPES.keys() & ours.keys()):
        show(f"{name} / plain read", ours[name] / ours[FLOORS[name]], 1.3)
        show(f"{name} / PyTorch", ours[name] / theirs[name], 1 / 3)
    for name, mebibytes in memory.items():
        show(
            f"{name}: extra MiB a rank", mebibytes, 8 if name == "read" else 32
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--benchmark", required=True)
    parser.add_argument("--reps", type=int, default=5)
    parser.add_argument("--layers", type=int, default=6)
    parser.add_argument(
        "--only", type=lambda text: text.split(","), default=list(FLOORS)
    )
    options = parser.parse_args()
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        ours, memory = time_ours(options, scratch)
        mp.start_processes(
            run_rank, (options, scratch), RANKS, start_method="fork"
        )
        theirs = json.loads((scratch / "times.json").read_text())
    print("ms            Shardkit  PyTorch     copy  PyTorch/ours  ours/copy")
    for name in options.only:
        us, them, copy = ours[name], theirs[name], ours[FLOORS[name]]
        print(
            f"{name:13}{us * 1e3:9.0f}{them * 1e3:9.0f}{copy * 1e3:9.0f}"
            f"{them / us:14.2f}{us / copy:11.2f}"
        )
    print_targets(ours, theirs, memory)


if __name__ == "__main__":
    main()
