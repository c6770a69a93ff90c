"""Reads checkpoints into NumPy arrays."""

import math
import operator
import os
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from types import EllipsisType
from typing import Any, Self, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike, NDArray

from shardkit import _native
from shardkit._mapping import MappingSource, Path, read_mapping

_Index = SupportsIndex | slice | EllipsisType | None

_NUMPY_DTYPES = {
    "BOOL": "bool",
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"C{bits}": f"complex{bits}" for bits in (64, 128)},
}
_EXACT_IN_FLOAT32 = ("BF16", "F8_E4M3", "F8_E5M2")


def _split_index(
    index: tuple[_Index, ...], shape: tuple[int, ...]
) -> tuple[list[range], tuple[Any, ...]]:
    """Returns the box around what `index` picks, and the index within it."""
    given = sum(part is not None and part is not ... for part in index)
    ellipses = sum(part is ... for part in index)
    if given > len(shape) or ellipses > 1:
        raise IndexError(f"too many indices for the shape {shape}")
    box: list[range] = []
    within: list[Any] = []
    for part in index:
        if part is None:
            within.append(None)
        elif part is ...:
            box += map(range, shape[len(box) :][: len(shape) - given])
            within.append(...)
        elif isinstance(part, slice):
            picked = range(shape[len(box)])[part]
            ends = sorted([picked[0], picked[-1]]) if picked else [0, -1]
            box.append(range(ends[0], ends[1] + 1))
            within.append(slice(None, None, picked.step))
        elif isinstance(part, bool | np.ndarray) or not isinstance(
            part, SupportsIndex
        ):
            raise IndexError(f"index with integers and slices, not {part!r}")
        else:
            extent, at = shape[len(box)], operator.index(part)
            if not -extent <= at < extent:
                raise IndexError(
                    f"dimension {len(box)} of {shape} has no index {at}"
                )
            box.append(range(at % extent, at % extent + 1))
            within.append(0)
    box += map(range, shape[len(box) :])
    return box, tuple(within)


@dataclass(frozen=True)
class StoredTensor:
    """A tensor in a checkpoint. Indexing it reads that part into a new array.

    It takes integers, slices, None and "...", as NumPy does. A slice with a
    step reads all that lies between its ends.

    NumPy lacks BF16, F8_E4M3 and F8_E5M2. These come as float32, which holds
    each of their values exactly. The other small floats come only as `bits`.

    Attributes:
      name: Its key in the checkpoint.
      dtype: As it is stored, in the spelling of safetensors, such as "BF16".
      shape: That of the whole tensor, however it is sharded.
    """

    name: str
    dtype: str
    shape: tuple[int, ...]
    _file: _native.Checkpoint = field(repr=False)
    _as_bits: bool = field(default=False, repr=False)

    @property
    def bits(self) -> Self:
        """The same tensor, but read as unsigned integers with its stored bits.

        Those of F4 and F6 are packed into bytes along the last dimension.
        """
        return replace(self, _as_bits=True)

    def __getitem__(self, index: _Index | tuple[_Index, ...]) -> NDArray[Any]:
        parts = index if isinstance(index, tuple) else (index,)
        width = _native.bit_width(self.dtype)
        shape = self.shape
        packed = self._as_bits and width < 8
        if packed:
            shape = (*shape[:-1], self._whole(shape[-1] * width, 8))
        box, within = _split_index(parts, shape)
        array = np.empty([len(side) for side in box], self._numpy_dtype(width))
        offsets, sizes = [side.start for side in box], list(array.shape)
        if packed:
            offsets[-1] = self._whole(offsets[-1] * 8, width)
            sizes[-1] = self._whole(sizes[-1] * 8, width)
        widen = self.dtype in _EXACT_IN_FLOAT32 and not self._as_bits
        if math.prod(sizes):
            self._file.read(
                self.name,
                offsets,
                sizes,
                widen,
                array.reshape(-1).view("u1").data,
            )
        part: NDArray[Any] = array[within]
        return part

    def __array__(
        self, dtype: DTypeLike | None = None, copy: bool | None = None
    ) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a stored tensor has to be read into a new array")
        return np.asarray(self[...], dtype)

    def _numpy_dtype(self, width: int) -> str:
        if self._as_bits:
            if width > 64:
                raise TypeError(f"NumPy has no integer as wide as {self.dtype}")
            return f"uint{max(width, 8)}"
        if self.dtype in _EXACT_IN_FLOAT32:
            return "float32"
        if self.dtype not in _NUMPY_DTYPES:
            raise TypeError(
                f"{self.name!r} is {self.dtype}, which NumPy lacks;"
                " index its .bits instead"
            )
        return _NUMPY_DTYPES[self.dtype]

    def _whole(self, bits: int, unit: int) -> int:
        if bits % unit:
            raise IndexError(
                f"that part of {self.name!r} would cut a byte or an element"
            )
        return bits // unit


class Checkpoint(Mapping[str, StoredTensor]):
    """A checkpoint's tensors by name. It keeps no file open.

    Attributes:
      metadata: The "__metadata__" of its safetensors files.
      plain_values: What it holds besides tensors, such as a step, by name.
    """

    def __init__(self, file: _native.Checkpoint) -> None:
        """Use shardkit.open."""
        self._tensors = {
            name: StoredTensor(name, dtype, tuple(shape), file)
            for name, (dtype, shape) in file.tensors().items()
        }
        self.metadata: dict[str, str] = file.metadata()
        self.plain_values: dict[str, Any] = file.values()

    def __getitem__(self, name: str) -> StoredTensor:
        return self._tensors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def __repr__(self) -> str:
        return f"<shardkit.Checkpoint of {len(self)} tensors>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass


def open(
    path: Path,
    *,
    mapping: MappingSource | None = None,
    numbers: Mapping[str, int] | None = None,
) -> Checkpoint:
    """Opens a checkpoint of any format that Shardkit reads, and reads no data.

    Whatever is suspect about its files becomes a UserWarning.

    Args:
      path: A file or a directory.
      mapping: Shows the tensors as this JSON file, or its dict, makes them.
      numbers: Values for the mapping's named numbers.
    """
    file = _native.Checkpoint(os.fsencode(path), read_mapping(mapping, numbers))
    for warning in file.warnings():
        warnings.warn(warning, stacklevel=2)
    return Checkpoint(file)
