"""Has a group of Shardkit's and one of PyTorch's Gloo take turns."""

import ctypes
import os
import sys

order = sys.argv[1]
if order == "after":
    import torch

    ctypes.CDLL("libtorch_cpu.so", ctypes.RTLD_GLOBAL | os.RTLD_NOLOAD)
ours = ctypes.CDLL("./beside.so", ctypes.RTLD_GLOBAL)

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402

rank = int(os.environ["RANK"])
store = f"file://{os.getcwd()}/store-{order}"
dist.init_process_group("gloo", store, rank=rank, world_size=2)
for step in range(3):
    total = torch.full((100_000,), rank + step)
    dist.all_reduce(total)
    assert ours.SumOverRanks(rank + step) == total[-1] == 1 + 2 * step
dist.destroy_process_group()
print("both agree")
