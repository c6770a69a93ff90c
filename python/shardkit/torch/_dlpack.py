"""Lends PyTorch's tensors to the extension, with no copy."""

from collections.abc import Iterable

import torch
from torch.utils.dlpack import to_dlpack

from shardkit import _native
from shardkit.torch._streams import follow

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


def lend(tensor: torch.Tensor) -> "_native.Capsule":
    """The caller keeps `tensor` alive for as long as the result is used."""
    if type(tensor) not in _PLAIN_TYPES:
        tensor = _with_own_memory(tensor)
    if tensor.is_neg() or tensor.is_conj():
        raise ValueError(
            "call resolve_conj() and resolve_neg() on the tensor first"
        )
    if tensor.is_cuda:
        follow(tensor.get_device())
    return to_dlpack(tensor)


def lend_all(tensors: Iterable[torch.Tensor]) -> "list[_native.Capsule]":
    return [lend(tensor) for tensor in tensors]


def _with_own_memory(tensor: torch.Tensor) -> torch.Tensor:
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"expected a tensor, but got a {type(tensor).__name__}")
    if hasattr(tensor, "trigger_wait"):  # A functional collective's result.
        return _with_own_memory(tensor.trigger_wait())
    dispatch: object = type(tensor).__torch_dispatch__
    if dispatch is not torch.Tensor.__torch_dispatch__:
        raise TypeError(
            f"a {type(tensor).__name__} only wraps other tensors; pass those"
        )
    return tensor
