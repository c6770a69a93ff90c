"""shardkit.open. PyTorch only writes the files here."""

import pickle
import random

import numpy as np
import pytest
import shardkit
import torch
import torch.distributed.checkpoint as dcp
from ranks import run_script
from safetensors.torch import save_file

WHOLE = np.arange(120, dtype=np.float32).reshape(4, 5, 6)


@pytest.fixture
def stored(tmp_path):
    def store(**tensors):
        save_file(tensors, tmp_path / "model.safetensors", {"format": "pt"})
        return shardkit.open(tmp_path)

    return store


def test_indexing_is_that_of_numpy(stored):
    tensor = stored(w=torch.from_numpy(WHOLE))["w"]
    assert (tensor.name, tensor.dtype, tensor.shape) == ("w", "F32", (4, 5, 6))
    rng = random.Random(1)

    def end():
        return rng.choice([None, rng.randint(-7, 7)])

    def part():
        span = slice(end(), end(), rng.choice([None, 2, -1, -3]))
        return rng.choice(
            [span, span, rng.randint(-6, 6), np.int64(1), None, ...]
        )

    for _ in range(2000):
        index = tuple(part() for _ in range(rng.randint(0, 4)))
        try:
            expected = WHOLE[index]
        except IndexError:
            with pytest.raises(IndexError):
                tensor[index]
        else:
            np.testing.assert_array_equal(tensor[index], expected, strict=True)
    np.testing.assert_array_equal(np.asarray(tensor), WHOLE, strict=True)
    for index in ([0, 1], True, 0.5, np.array([0, 1])):
        with pytest.raises(IndexError, match="integers and slices"):
            tensor[index]


def test_dtypes(stored, tmp_path):
    values = torch.tensor([[0, 1, 2, 96]])
    native = [torch.bool, torch.uint16, torch.int64, torch.half, torch.cfloat]
    widened = [torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2]
    given = {str(d): values.to(d) for d in [*native, *widened]}
    packed = torch.tensor([[0x21, 0x43]], dtype=torch.uint8)
    file = stored(
        **given, f4=packed.view(torch.float4_e2m1fn_x2), scalar=torch.tensor(5)
    )
    for dtype in native:
        np.testing.assert_array_equal(
            file[str(dtype)][:], given[str(dtype)].numpy(), strict=True
        )
    for dtype in widened:
        np.testing.assert_array_equal(
            file[str(dtype)][:, 1:], np.float32([[1, 2, 96]]), strict=True
        )
    assert file["torch.bfloat16"].bits[0, 1] == 0x3F80
    assert file["f4"].bits[0, 1:].tolist() == [0x43]
    assert file["scalar"][()] == 5
    # Not every version of the safetensors package writes this dtype.
    torch.save({"w": values.to(torch.float8_e4m3fnuz)}, tmp_path / "fnuz.pt")
    with pytest.raises(TypeError, match=r"\.bits"):
        shardkit.open(tmp_path / "fnuz.pt")["w"][:]


def test_pytorchs_formats_open_with_numpy_alone(tmp_path):
    state = {
        "model": {"w": torch.from_numpy(WHOLE).mT},
        "step": 3,
        "betas": (0.9, 0.5),
    }
    torch.save(state, tmp_path / "state.pt")
    dcp.save(state, checkpoint_id=tmp_path / "dcp", no_dist=True)
    output = run_script(
        tmp_path,
        """
import sys
sys.modules["torch"] = None
import shardkit
for path in ("state.pt", "dcp"):
    file = shardkit.open(path)
    print(list(file), file["model.w"][1, 2, 3:].tolist(), file.plain_values)
""",
    )
    line = "['model.w'] [50.0, 56.0] {'betas': (0.9, 0.5), 'step': 3}"
    assert output.splitlines() == [line] * 2


def test_a_mapping(stored, tmp_path):
    assert stored(a=torch.ones(2), b=torch.zeros(1)).metadata == {
        "format": "pt"
    }
    rule = {
        "from": ["a", "b"],
        "to": "c",
        "steps": [{"concat": 0}, {"pad": {"dim": 0, "multiple": "n"}}],
    }
    file = shardkit.open(tmp_path, mapping={"rules": [rule]}, numbers={"n": 5})
    assert {name: t[:].tolist() for name, t in file.items()} == {
        "c": [1, 1, 0, 0, 0]
    }


def test_errors_are_exceptions_with_our_messages(stored, tmp_path):
    with pytest.raises(FileNotFoundError, match="absent") as caught:
        shardkit.open(tmp_path / "absent\udcff")
    copy = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(copy, shardkit.Error) and copy.code == "NOT_FOUND"
    assert str(copy) == str(caught.value)

    file = stored(w=torch.ones(100))
    with pytest.raises(KeyError):
        file["v"]
    with (tmp_path / "model.safetensors").open("r+b") as damaged:
        damaged.truncate(200)
    with pytest.raises(shardkit.Error, match=r"model\.safetensors") as caught:
        file["w"][:]
    assert caught.value.code == "DATA_LOSS"
