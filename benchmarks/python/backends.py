"""Times the shardkit backend and Gloo in one job, in alternating turns."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import shardkit.torch  # noqa: F401
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

TURNS = 9

# Takes a group, and returns a function to time. That may return a loss.
Workload = Callable[[dist.ProcessGroup], Callable[[], object]]


def all_reduce(size: int) -> Workload:
    tensor = torch.zeros(size // 4)
    return lambda group: lambda: dist.all_reduce(tensor, group=group)


def training_step(sharded: bool) -> Workload:
    def make(group: dist.ProcessGroup) -> Callable[[], float]:
        torch.manual_seed(0)
        layers = [
            nn.TransformerEncoderLayer(
                256, 4, 1024, dropout=0, batch_first=True
            )
            for _ in range(4)
        ]
        model: nn.Module = nn.Sequential(
            nn.Embedding(1000, 256), *layers, nn.Linear(256, 1000)
        )
        if sharded:
            for module in [*layers, model]:
                fully_shard(module, mesh=DeviceMesh.from_group(group, "cpu"))
        else:
            model = DistributedDataParallel(model, process_group=group)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        torch.manual_seed(group.rank())
        tokens = torch.randint(1000, (2, 32))

        def step() -> float:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(tokens).mT, tokens)
            torch.autograd.backward(loss)
            optimizer.step()
            return loss.item()

        return step

    return make


def microseconds(
    function: Callable[[], object], calls: int
) -> tuple[float, object]:
    """Returns the slowest rank's time for a call, and the last result."""
    dist.barrier()
    start = time.perf_counter()
    results = [function() for _ in range(calls)]
    took = torch.tensor((time.perf_counter() - start) / calls * 1e6)
    dist.all_reduce(took, dist.ReduceOp.MAX)
    return took.item(), results[-1]


def main() -> None:
    torch.set_num_threads(1)
    dist.init_process_group("shardkit")
    groups: list[Any] = [
        dist.new_group(backend=name) for name in ("shardkit", "gloo")
    ]
    rows = [
        "| | Shardkit, µs | Gloo, µs | Speed-up | Target |",
        "| --- " * 5 + "|",
    ]
    for name, workload, calls, target in [
        ("`all_reduce`, 16 KiB", all_reduce(16 << 10), 300, "5"),
        ("`all_reduce`, 64 MiB", all_reduce(64 << 20), 3, "3"),
        ("DDP step", training_step(sharded=False), 3, ""),
        ("FSDP2 step", training_step(sharded=True), 3, ""),
    ]:
        functions = [workload(group) for group in groups]
        turns = [
            [microseconds(f, calls) for f in functions]
            for _ in range(1 + TURNS)
        ]
        if any(ours[1] != theirs[1] for ours, theirs in turns):
            raise SystemExit(f"the losses of the {name} differ: {turns}")
        ours, gloo = (
            statistics.median(turn[i][0] for turn in turns[1:]) for i in (0, 1)
        )
        rows.append(
            f"| {name} | {ours:,.1f} | {gloo:,.1f} |"
            f" {gloo / ours:.1f} | {target} |"
        )
    if dist.get_rank() == 0:
        print("\n".join(rows), "\n\nThe losses are equal in every turn.")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
