"""Runs stall_benchmark, and then times dcp.async_save in the same way.

PyTorch is timed twice: as it comes, and with a stager that keeps its
buffers from one save to the next, as Shardkit does.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import torch.multiprocessing as mp
from safetensors.torch import load_file
from torch.distributed import tensor as dt
from torch.distributed.checkpoint.staging import DefaultStager, StagingOptions

RANKS = 2


def run_rank(rank: int, options: argparse.Namespace, scratch: str) -> None:
    torch.set_num_threads(1)
    dist.init_process_group(
        "gloo", f"file://{scratch}/store", rank=rank, world_size=RANKS
    )
    mesh = dt.init_device_mesh("cpu", (RANKS,))
    model = {
        name: dt.distribute_tensor(
            tensor, mesh, [dt.Shard(0) if tensor.ndim else dt.Replicate()]
        )
        for name, tensor in load_file(options.model).items()
    }
    reusing = DefaultStager(
        StagingOptions(
            use_pinned_memory=False,
            use_shared_memory=False,
            use_async_staging=False,
            use_non_blocking_copy=False,
        )
    )
    for label, stager in [("", None), (", reusing", reusing)]:
        stalls = []
        for _ in range(options.reps + 1):
            dist.barrier()
            start = time.perf_counter()
            saving: Any = dcp.async_save(
                model, checkpoint_id=f"{scratch}/torch", async_stager=stager
            )
            stall = torch.tensor((time.perf_counter() - start) * 1e3)
            getattr(saving, "upload_completion", saving).result()
            dist.all_reduce(stall, dist.ReduceOp.MAX)
            stalls.append(float(stall))
        if rank == 0:
            later = statistics.median(stalls[1:])
            print(f"dcp.async_save{label:14}{stalls[0]:9.1f}{later:9.1f}")
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--benchmark", required=True)
    parser.add_argument("--reps", type=int, default=5)
    options = parser.parse_args()
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    with tempfile.TemporaryDirectory() as scratch:
        reps = f"--reps={options.reps}"
        subprocess.run(
            [options.benchmark, reps, options.model, f"{scratch}/ours"],
            check=True,
        )
        mp.start_processes(
            run_rank, (options, scratch), RANKS, start_method="fork"
        )


if __name__ == "__main__":
    main()
