"""Shardkit for PyTorch; see docs/python.md.

Importing this registers a backend: dist.init_process_group("shardkit").
"""

import torch.distributed as dist

from shardkit.torch._backend import ProcessGroup
from shardkit.torch._checkpoint import load, save
from shardkit.torch._label import label
from shardkit.torch._redistribute import redistribute
from shardkit.torch._sync import Publisher, Subscriber

__all__ = ["Publisher", "Subscriber", "label", "load", "redistribute", "save"]

dist.Backend.register_backend("shardkit", ProcessGroup, devices=["cpu", "cuda"])
