"""Times one update of live weights, beside memcpy and PyTorch.

The first ranks are a trainer, which holds MODEL by rows in F32. The rest are an
engine, which holds it in BF16, by rows or columns. Times are from a barrier to
the slowest rank's end, and the contenders take turns.
"""

import argparse
import ctypes
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import shardkit
import shardkit.torch
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Shard, empty

TO_BF16 = {
    "rules": [{"from": "{n*}", "to": "{n*}", "steps": [{"cast": "BF16"}]}]
}


def engine_dim(name: str) -> int:
    return int("o_proj" in name or "down_proj" in name)


def resident_mib() -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    # Less the program's own code, which is paged in as it first runs.
    kinds = ("RssAnon", "RssShmem")
    return (
        sum(int(line.split()[1]) for line in lines if line.startswith(kinds))
        / 1024
    )


def greatest(value: float) -> float:
    tensor = torch.tensor(value, dtype=torch.float64)
    dist.all_reduce(tensor, dist.ReduceOp.MAX)
    return float(tensor)


def milliseconds(run: Callable[[], object]) -> float:
    # All ranks share a clock, and may leave the barrier far apart.
    dist.barrier()
    start = time.monotonic()
    run()
    end = time.monotonic()
    dist.barrier()
    return 1e3 * (greatest(end) + greatest(-start))


class Side:
    def __init__(self, model: str, trainers: int, copies: int) -> None:
        everyone = list(range(dist.get_world_size()))
        self.trains = dist.get_rank() < trainers
        groups: list[Any] = [
            dist.new_group(ranks)
            for ranks in (
                everyone[:trainers],
                everyone[trainers:],
                [0, *everyone[trainers:]],
            )
        ]
        self.group: dist.ProcessGroup = groups[0 if self.trains else 1]
        self.link: dist.ProcessGroup = groups[2]
        mesh = DeviceMesh.from_group(self.group, "cpu")
        self.tensors: dict[str, DTensor] = {
            f"{copy}.{name}": empty(
                stored.shape,
                dtype=torch.float32 if self.trains else torch.bfloat16,
                device_mesh=mesh,
                placements=[Shard(0 if self.trains else engine_dim(name))],
            )
            for name, stored in shardkit.open(model).items()
            for copy in range(copies)
        }
        self.locals = [tensor.to_local() for tensor in self.tensors.values()]
        for local in self.locals:
            local.uniform_()
        self.spare = [local.clone() for local in self.locals]

    def memcpy(self) -> None:
        if self.trains:
            for target, source in zip(self.spare, self.locals, strict=True):
                ctypes.memmove(
                    target.data_ptr(), source.data_ptr(), source.nbytes
                )

    def with_pytorch(self) -> None:
        """Fills the engine's spare tensors."""
        for (name, tensor), spare in zip(
            self.tensors.items(), self.spare, strict=True
        ):
            if self.trains:
                whole = tensor.full_tensor()
                if dist.get_rank() == 0:
                    dist.broadcast(whole.bfloat16(), 0, self.link)
                continue
            whole = torch.empty(tensor.shape, dtype=torch.bfloat16)
            dist.broadcast(whole, 0, self.link)
            pieces = whole.chunk(self.group.size(), engine_dim(name))
            spare.copy_(pieces[self.group.rank()])

    def connect(self) -> Callable[[], object]:
        """Returns what makes one update with Shardkit."""
        address = [""]
        if self.trains:
            publisher = shardkit.torch.Publisher(
                self.tensors, "localhost:0", group=self.group
            )
            address = [publisher.address]
        dist.broadcast_object_list(address, 0)
        if self.trains:
            publisher.await_subscribers()
            return lambda: publisher.publish(1)
        return shardkit.torch.Subscriber(
            self.tensors, address[0], group=self.group, mapping=TO_BF16
        ).receive


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("--trainers", type=int, default=1)
    parser.add_argument("--copies", type=int, default=1, help="of the model")
    parser.add_argument("--reps", type=int, default=7)
    options = parser.parse_args()
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    side = Side(options.model, options.trainers, options.copies)

    before = resident_mib()
    update = side.connect()
    first = milliseconds(update)
    scratch = greatest(resident_mib() - before)
    contenders = {
        "memcpy": side.memcpy,
        "Shardkit": update,
        "PyTorch": side.with_pytorch,
    }
    rounds = [
        [milliseconds(run) for run in contenders.values()]
        for _ in range(options.reps)
    ]
    if not side.trains and not all(map(torch.equal, side.locals, side.spare)):
        raise SystemExit(
            "Shardkit and PyTorch gave the engine different weights"
        )
    copy, ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    if dist.get_rank() == 0:
        engines = dist.get_world_size() - options.trainers
        print(
            f"{options.trainers} to {engines} ranks: memcpy {copy:.1f} ms,"
            f" Shardkit {ours:.1f} ms (first {first:.1f}),"
            f" PyTorch {theirs:.0f} ms\n"
            f"  {ours / copy:.2f} times memcpy (target 1.5),"
            f" {theirs / ours:.1f} times as fast as PyTorch (10),"
            f" {scratch:.0f} MiB more memory on a rank (32)",
            flush=True,
        )
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
