"""Orders the library's calls with PyTorch's CUDA streams.

A call waits for the current stream of each GPU, as it stood when the call was
made. Its results are complete when it is done, so any stream may then use them.
"""

import torch

from shardkit import _native

_gpus: list[int] = []  # That any tensor given to the library was on.


def _current_streams() -> list[tuple[int, int]]:
    return [(gpu, torch.cuda.current_stream(gpu).cuda_stream) for gpu in _gpus]


def follow(gpu: int) -> None:
    """Makes calls wait for this GPU's stream from now on."""
    if gpu not in _gpus:
        _gpus.append(gpu)
        _native.set_stream_source(_current_streams)


def settle(tensor: torch.Tensor) -> None:
    """Waits for this thread's stream, for a tensor that another will use."""
    if tensor.is_cuda:
        torch.cuda.current_stream(tensor.device).synchronize()


def copy_now(target: torch.Tensor, source: torch.Tensor) -> None:
    settle(target.detach().copy_(source))
