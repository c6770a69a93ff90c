"""An FSDP2 trainer in F32 that publishes its weights to //examples:sync_engine.

    torchrun --nproc-per-node=3 examples/sync_trainer.py \\
        --address=localhost:29600 --versions=3 --out=trainer.safetensors [MODEL]

MODEL is a checkpoint of any format, with or without a config, whose elements
are whole bytes. Either side may start first.
"""

import argparse
import ctypes
import json
import struct
from pathlib import Path

import shardkit
import shardkit.torch
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor

Tensors = dict[str, torch.Tensor]

DTYPES = {
    "U64": torch.uint64,
    "I64": torch.int64,
    "F64": torch.float64,
    "C64": torch.complex64,
    "F32": torch.float32,
    "U32": torch.uint32,
    "I32": torch.int32,
    "BF16": torch.bfloat16,
    "F16": torch.float16,
    "U16": torch.uint16,
    "I16": torch.int16,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
    "F8_E4M3FNUZ": torch.float8_e4m3fnuz,
    "F8_E5M2FNUZ": torch.float8_e5m2fnuz,
    "F8_E8M0": torch.float8_e8m0fnu,
    "I8": torch.int8,
    "U8": torch.uint8,
    "BOOL": torch.bool,
}


def tiny_model() -> Tensors:
    shapes: dict[str, tuple[int, ...]] = {
        "embed_tokens": (50, 16),
        "norm": (16,),
    }
    for layer in "layers.0", "layers.1":
        shapes |= {
            f"{layer}.input_layernorm": (16,),
            f"{layer}.self_attn.q_proj": (16, 16),
            f"{layer}.self_attn.k_proj": (8, 16),
            f"{layer}.self_attn.v_proj": (8, 16),
            f"{layer}.self_attn.o_proj": (16, 16),
            f"{layer}.mlp.gate_proj": (44, 16),
            f"{layer}.mlp.up_proj": (44, 16),
            f"{layer}.mlp.down_proj": (16, 44),
        }
    torch.manual_seed(0)
    return {
        f"model.{name}.weight": torch.randn(shape)
        for name, shape in shapes.items()
    }


def read_model(path: str) -> Tensors:
    tensors = {
        name: torch.empty(stored.shape, dtype=DTYPES[stored.dtype])
        for name, stored in shardkit.open(path).items()
    }
    shardkit.torch.load(tensors, path)
    return tensors


def is_wide_float(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() and tensor.element_size() >= 2


class Weight(nn.Module):
    """Stands in for a layer, with a loss that moves it at every step."""

    def __init__(self, value: torch.Tensor) -> None:
        super().__init__()
        self.value = nn.Parameter(value)

    def forward(self, step: int) -> torch.Tensor:
        return torch.sin(self.value.nan_to_num() + step).sum()


class Model(nn.Module):
    def __init__(self, tensors: Tensors) -> None:
        """Empties `tensors` as it shards them."""
        super().__init__()
        mesh = init_device_mesh("cpu", (dist.get_world_size(),))
        self.names: list[str] = []
        self.layers = nn.ModuleList()
        self.others: Tensors = {}  # FSDP2 takes no scalars or integers.
        for name in sorted(tensors):
            tensor = tensors.pop(name)
            if is_wide_float(tensor):
                tensor = tensor.float()
            if is_wide_float(tensor) and tensor.ndim > 0 and tensor.numel() > 0:
                layer = Weight(tensor)
                fully_shard(layer, mesh=mesh)
                self.names.append(name)
                self.layers.append(layer)
            else:
                self.others[name] = tensor

    def weights(self) -> Tensors:
        """Under the model's own names."""
        return (
            dict(zip(self.names, self.parameters(), strict=True)) | self.others
        )

    def train_one_step(self, step: int) -> None:
        for layer in self.layers:
            layer(step).backward()
            torch.optim.SGD(layer.parameters(), lr=0.1).step()
            layer.zero_grad()
        for tensor in filter(is_wide_float, self.others.values()):
            tensor += 0.1


def write_in_bf16(weights: Tensors, path: Path) -> None:
    """Gathers, casts and writes with PyTorch alone, as a check on Shardkit."""
    wholes = {}
    for name, weight in weights.items():
        whole = weight.detach()
        if isinstance(whole, DTensor):
            whole = whole.full_tensor()
        if dist.get_rank() == 0 and is_wide_float(whole):
            # PyTorch's cast gives a NaN any of several patterns of bits.
            wholes[name] = whole.bfloat16().masked_fill(
                whole.isnan(), torch.nan
            )
        elif dist.get_rank() == 0:
            wholes[name] = whole
    if dist.get_rank() != 0:
        return
    dtype_names = {dtype: name for name, dtype in DTYPES.items()}
    header = {}
    data = bytearray()
    for name in sorted(wholes, key=lambda n: (-wholes[n].element_size(), n)):
        whole = wholes[name].contiguous()
        header[name] = {
            "dtype": dtype_names[whole.dtype],
            "shape": list(whole.shape),
            "data_offsets": [len(data), len(data) + whole.nbytes],
        }
        data += ctypes.string_at(whole.data_ptr(), whole.nbytes)
    text = json.dumps(
        header, separators=(",", ":"), ensure_ascii=False
    ).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--address", default="localhost:29600", metavar="HOST:PORT"
    )
    parser.add_argument("--versions", type=int, default=3, metavar="N")
    parser.add_argument("--out", type=Path, metavar="FILE")
    parser.add_argument("model", nargs="?", metavar="MODEL")
    options = parser.parse_args()

    dist.init_process_group("shardkit")
    model = Model(read_model(options.model) if options.model else tiny_model())
    with shardkit.torch.Publisher(
        model.weights(), options.address
    ) as publisher:
        for version in range(1, options.versions + 1):
            model.train_one_step(version)
            # A real trainer would go on without an engine. This one insists.
            delivered = 0
            while not delivered:
                publisher.await_subscribers(1)
                delivered = publisher.publish(version)
            if dist.get_rank() == 0:
                print(f"trainer: published version {version}", flush=True)
    if options.out:
        write_in_bf16(model.weights(), options.out)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
