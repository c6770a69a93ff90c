"""Times `shardkit convert` of a distributed checkpoint beside PyTorch's tool.

Each converter is a process of its own, and reads from the page cache. Shardkit
syncs its output and the others do not, so their times are shown both ways.
PyTorch's leave out its import. The target is twice PyTorch's speed, in 64 MiB.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RANKS = 2


def save_rank(rank: int, scratch: Path, gib: float) -> None:
    """Saves BF16 matrices of 32 MiB, split by rows as FSDP does."""
    import torch
    import torch.distributed as dist
    import torch.distributed.checkpoint as dcp
    from torch.distributed import tensor as dt

    dist.init_process_group(
        "gloo", f"file://{scratch}/store", rank=rank, world_size=RANKS
    )
    mesh = dt.init_device_mesh("cpu", (RANKS,))
    rows = torch.randn(4096 // RANKS, 4096).bfloat16()
    layers = {
        str(i): dt.DTensor.from_local(rows, mesh, [dt.Shard(0)])
        for i in range(round(32 * gib))
    }
    dcp.save({"model": layers, "step": 1}, checkpoint_id=scratch / "in")
    dist.destroy_process_group()


def run_role(options: argparse.Namespace) -> None:
    """All that needs PyTorch, whose memory other processes would inherit."""
    import torch.multiprocessing as mp
    from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

    if options.role == "save":
        arguments = (options.scratch, options.gib)
        mp.start_processes(save_rank, arguments, RANKS, start_method="fork")
    else:
        start = time.perf_counter()
        dcp_to_torch_save(options.scratch / "in", options.scratch / "out.pt")
        print(time.perf_counter() - start)


def measure(command: list[str], out: Path) -> tuple[float, float, float]:
    """Returns the seconds, the same with a sync, and the most resident MiB."""
    start = time.perf_counter()
    with subprocess.Popen(
        command, cwd=out.parent, stdout=subprocess.PIPE
    ) as child:
        _, status, usage = os.wait4(child.pid, 0)
        ended = time.perf_counter()
        printed = child.communicate()[0]
    if status != 0:
        sys.exit(f"{command} failed")
    seconds = float(printed) if "--role=convert" in command else ended - start
    with out.open("rb") as file:
        os.fsync(file.fileno())
    synced = seconds + time.perf_counter() - ended
    out.unlink()
    return seconds, synced, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shardkit")
    parser.add_argument("--gib", type=float, default=5)
    parser.add_argument("--reps", type=int, default=3)
    parser.add_argument("--role", help=argparse.SUPPRESS)
    parser.add_argument("--scratch", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.role:
        run_role(options)
        return
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    with tempfile.TemporaryDirectory() as scratch:
        itself = [sys.executable, __file__, f"--scratch={scratch}"]
        subprocess.run(
            [*itself, "--role=save", f"--gib={options.gib}"], check=True
        )
        ours = [options.shardkit, "convert", "in", "out.safetensors"]
        converters = {
            "shardkit convert": (ours, "out.safetensors"),
            "dcp_to_torch_save": ([*itself, "--role=convert"], "out.pt"),
            "cat": (["sh", "-c", "cat in/*.distcp >out"], "out"),
        }
        runs = [
            [
                measure(command, Path(scratch, out))
                for command, out in converters.values()
            ]
            for _ in range(options.reps)
        ]
    print(f"{'':18}{'seconds':>9}{'synced':>9}{'MiB':>9}")
    for i, name in enumerate(converters):
        medians = [
            statistics.median(run[i][k] for run in runs) for k in range(3)
        ]
        print(f"{name:18}" + "".join(f"{each:9.1f}" for each in medians))


if __name__ == "__main__":
    main()
