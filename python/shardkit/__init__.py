"""Shardkit from Python. For PyTorch, import shardkit.torch."""

from shardkit._checkpoint import Checkpoint, StoredTensor, open
from shardkit._errors import Error

__all__ = ["Checkpoint", "Error", "StoredTensor", "open"]
