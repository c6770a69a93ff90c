"""Turns the arguments of PyTorch's collectives into the library's calls.

Each function takes the group, and then the arguments of the ProcessGroup method
with its name. It communicates nothing, and raises an exception for bad ones.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from shardkit._native import Call, Group
from shardkit.torch._dlpack import lend, lend_all
from shardkit.torch._streams import copy_now

_T = TypeVar("_T")
Tensors = list[Tensor]

_OPS = {
    dist.ReduceOp.SUM: "sum",
    dist.ReduceOp.AVG: "avg",
    dist.ReduceOp.PRODUCT: "product",
    dist.ReduceOp.MIN: "min",
    dist.ReduceOp.MAX: "max",
    dist.ReduceOp.BAND: "band",
    dist.ReduceOp.BOR: "bor",
    dist.ReduceOp.BXOR: "bxor",
}


class Prepared(NamedTuple):
    call: Call
    result: Tensors  # What the call's Work gives.
    borrowed: object = None  # Holds any other tensors that the call uses.
    finish: Callable[[], object] | None = None  # To be called once it is done.


def op_name(options: Any) -> str:
    # The methods take a ReduceOp, or its kind, in the place of their options.
    op = getattr(options, "reduceOp", options)
    kind = dist.ReduceOp.SUM if op is None else getattr(op, "op", op)
    if kind not in _OPS:
        raise ValueError(f"the shardkit backend cannot reduce with {kind}")
    return _OPS[kind]


def _root(options: Any) -> int:
    return int(getattr(options, "rootRank", options or 0))


def only(items: Sequence[_T]) -> _T:
    """PyTorch passes a list with an entry for each device of this process."""
    if not isinstance(items, Sequence):  # A caller in Python may omit the list.
        return items
    if len(items) != 1:
        raise ValueError(
            f"the shardkit backend takes one tensor a process, not {len(items)}"
        )
    item: _T = items[0]
    return item


def _at_least_1d(tensor: Tensor) -> Tensor:
    """Programs often pass a scalar on one rank and one element on another."""
    return tensor if tensor.dim() else tensor.detach().unsqueeze(0)


def _lend_pieces(tensors: Tensors) -> list[Any]:
    return lend_all(map(_at_least_1d, tensors))


class _Flattener:
    """Sees tensors as vectors, through a copy if they are not contiguous."""

    def __init__(self) -> None:
        self.vectors: Tensors = []
        self._copies: list[tuple[Tensor, Tensor]] = []

    def input(self, tensor: Tensor) -> Tensor:
        self.vectors.append(tensor.detach().contiguous().view(-1))
        return self.vectors[-1]

    def output(self, tensor: Tensor) -> Tensor:
        if not tensor.is_contiguous():
            self._copies.append((tensor, tensor.new_empty(tensor.shape)))
            tensor = self._copies[-1][1]
        return self.input(tensor)

    def prepared(self, call: Call, result: Tensors) -> Prepared:
        finish = self._copy_back if self._copies else None
        return Prepared(call, result, self.vectors, finish)

    def _copy_back(self) -> None:
        for tensor, copy in self._copies:
            copy_now(tensor, copy)


def _cut_evenly(group: Group, whole: Tensor, piece: Tensor) -> list[Any]:
    if whole.numel() != group.size() * piece.numel():
        raise ValueError(
            f"a tensor of {whole.numel()} elements is not one piece of"
            f" {piece.numel()} for each of {group.size()} ranks"
        )
    return lend_all(whole.view(group.size(), piece.numel()).unbind())


def _check_dtypes(out: Tensors, given: Tensors) -> None:
    """The library would widen a sum into F32, which PyTorch does not."""
    for target, source in zip(out, given, strict=True):
        if target.dtype != source.dtype:
            raise TypeError(
                f"the output is {target.dtype}, but the input is {source.dtype}"
            )


def barrier(group: Group, options: Any) -> Prepared:
    return Prepared(group.barrier(), [])


def broadcast(group: Group, tensors: Tensors, options: Any) -> Prepared:
    tensor = only(tensors)
    call = group.broadcast(lend(_at_least_1d(tensor)), _root(options))
    return Prepared(call, [tensor])


def allreduce(group: Group, tensors: Tensors, options: Any) -> Prepared:
    return allreduce_coalesced(group, [only(tensors)], options)


def allreduce_coalesced(
    group: Group, tensors: Tensors, options: Any
) -> Prepared:
    call = group.all_reduce(_lend_pieces(tensors), op_name(options))
    return Prepared(call, list(tensors))


def reduce(group: Group, tensors: Tensors, options: Any) -> Prepared:
    tensor, root = only(tensors), _root(options)
    if not 0 <= root < group.size():
        raise ValueError(f"a group of {group.size()} has no rank {root}")
    # A reduce-scatter in which all pieces but the root's are empty.
    pieces = [lend(tensor.new_empty(0))] * group.size()
    pieces[root] = lend(_at_least_1d(tensor))
    out = pieces[group.rank()]
    return Prepared(
        group.reduce_scatter([pieces], [out], op_name(options)), [tensor]
    )


def allgather(
    group: Group, out: list[Tensors], tensors: Tensors, options: Any
) -> Prepared:
    tensor = only(tensors)
    pieces = list(out if isinstance(tensors, Tensor) else only(out))
    call = group.all_gather(_lend_pieces([tensor]), [_lend_pieces(pieces)])
    return Prepared(call, pieces, tensor)


def allgather_coalesced(
    group: Group, out: list[Tensors], tensors: Tensors, options: Any
) -> Prepared:
    by_tensor = [list(pieces) for pieces in zip(*out, strict=True)]
    call = group.all_gather(
        _lend_pieces(tensors), [*map(_lend_pieces, by_tensor)]
    )
    return Prepared(
        call, [piece for pieces in out for piece in pieces], list(tensors)
    )


def all_gather_single(
    group: Group, out: Tensor, tensor: Tensor, options: Any
) -> Prepared:
    return all_gather_single_coalesced(group, [out], [tensor], options)


def all_gather_single_coalesced(
    group: Group, out: Tensors, tensors: Tensors, options: Any
) -> Prepared:
    flat = _Flattener()
    cut = [
        _cut_evenly(group, flat.output(whole), piece)
        for whole, piece in zip(out, tensors, strict=True)
    ]
    call = group.all_gather(lend_all(map(flat.input, tensors)), cut)
    return flat.prepared(call, list(out))


def gather(group: Group, out: Any, tensors: Tensors, options: Any) -> Prepared:
    tensor = only(tensors)
    pieces = list(out if isinstance(tensors, Tensor) or not out else only(out))
    call = group.gather(
        lend(_at_least_1d(tensor)), _lend_pieces(pieces), _root(options)
    )
    return Prepared(call, pieces, tensor)


def gather_single(
    group: Group, out: Tensor, tensor: Tensor, options: Any
) -> Prepared:
    flat, root = _Flattener(), _root(options)
    is_root = group.rank() == root
    cut = _cut_evenly(group, flat.output(out), tensor) if is_root else []
    return flat.prepared(
        group.gather(lend(flat.input(tensor)), cut, root), [out]
    )


def scatter(group: Group, out: Tensors, tensors: Any, options: Any) -> Prepared:
    piece = only(out)
    pieces = list(
        tensors if isinstance(out, Tensor) or not tensors else only(tensors)
    )
    call = group.scatter(
        _lend_pieces(pieces), lend(_at_least_1d(piece)), _root(options)
    )
    return Prepared(call, [piece], pieces)


def reduce_scatter(
    group: Group, out: Tensors, tensors: list[Tensors], options: Any
) -> Prepared:
    piece = only(out)
    pieces = list(tensors if isinstance(out, Tensor) else only(tensors))
    _check_dtypes([piece] * len(pieces), pieces)
    call = group.reduce_scatter(
        [_lend_pieces(pieces)], _lend_pieces([piece]), op_name(options)
    )
    return Prepared(call, [piece], pieces)


def reduce_scatter_single(
    group: Group, out: Tensor, tensor: Tensor, options: Any
) -> Prepared:
    return reduce_scatter_single_coalesced(group, [out], [tensor], options)


def reduce_scatter_single_coalesced(
    group: Group, out: Tensors, tensors: Tensors, options: Any
) -> Prepared:
    _check_dtypes(out, tensors)
    flat = _Flattener()
    cut = [
        _cut_evenly(group, flat.input(whole), piece)
        for whole, piece in zip(tensors, out, strict=True)
    ]
    call = group.reduce_scatter(
        cut, lend_all(map(flat.output, out)), op_name(options)
    )
    return flat.prepared(call, list(out))


def alltoall(
    group: Group, out: Tensors, tensors: Tensors, options: Any
) -> Prepared:
    call = group.all_to_all(_lend_pieces(tensors), _lend_pieces(out))
    return Prepared(call, list(out), list(tensors))


def all_to_all_single(
    group: Group,
    out: Tensor,
    tensor: Tensor,
    out_rows: list[int],
    rows: list[int],
    options: Any,
) -> Prepared:
    def cut(vector: Tensor, shape: torch.Size, counts: list[int]) -> list[Any]:
        extent, ranks = shape[0], group.size()
        counts = list(counts) or [extent // ranks] * ranks
        if len(counts) != ranks or sum(counts) != extent or min(counts) < 0:
            raise ValueError(
                f"the split sizes {counts} do not deal {extent} rows"
                f" to {ranks} ranks"
            )
        row = shape[1:].numel()
        return lend_all(vector.split_with_sizes([n * row for n in counts]))

    flat = _Flattener()
    call = group.all_to_all(
        cut(flat.input(tensor), tensor.shape, rows),
        cut(flat.output(out), out.shape, out_rows),
    )
    return flat.prepared(call, [out])
