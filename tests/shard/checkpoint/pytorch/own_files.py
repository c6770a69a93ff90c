"""Saves what trainers do and the samples lack, for own_files_test.py.

own_files.py small   writes a folder for each case into the current directory
own_files.py zip64   the same for one file of over 4 GiB

A case has `checkpoint`, and the tensors that it holds in `reference`.
"""

import argparse
import collections
import sys
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file
from torch import nn


def case(name: str, tensors: dict[str, torch.Tensor]) -> Path:
    """Writes the reference, and returns the path for the checkpoint."""
    Path(name).mkdir()
    packed = {key: each.contiguous().clone() for key, each in tensors.items()}
    save_file(packed, f"{name}/reference")
    return Path(name, "checkpoint")


def small() -> None:
    torch.manual_seed(1)
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8))
    model.to(memory_format=torch.channels_last)
    weights = model.state_dict(prefix="model.")
    state = {
        "model": model.state_dict(),
        "args": argparse.Namespace(out=Path("out"), device=torch.device("cpu")),
        "milestones": collections.Counter([3, 7]),
        "dtype": torch.bfloat16,
        "step": 12,
    }
    for protocol in range(2, 6):
        for zipped in (True, False):
            torch.save(
                state,
                case(f"protocol_{protocol}_{zipped}", weights),
                pickle_protocol=protocol,
                _use_new_zipfile_serialization=zipped,
            )
    dcp.save(state, checkpoint_id=case("distributed", weights), no_dist=True)

    # Larger than a slab, so that it is put in order piece by piece.
    wide = {"t": torch.randn(3000, 2500).t(), "step": torch.arange(99)[::7]}
    torch.save(wide, case("transposed", wide))
    dcp.save(wide, checkpoint_id=case("transposed_chunk", wide), no_dist=True)

    odd = {
        "sparse": torch.eye(3).to_sparse(),
        "meta": torch.empty(2, device="meta"),
        "conjugate": torch.randn(2, dtype=torch.complex64).conj(),
        "module": nn.Linear(2, 2),
    }
    torch.save(weights | odd, case("unsupported", weights))


def zip64() -> None:
    """One storage is over 4 GiB long, and another starts beyond 4 GiB."""
    large = torch.arange(2**29 + 2**20)
    tensors = {"strided": large[5 :: 2**19], "end": large[-9:]}
    tensors["after"] = torch.arange(7.0)
    torch.save(tensors, case("zip64", tensors))


if __name__ == "__main__":
    {"small": small, "zip64": zip64}[sys.argv[1]]()
