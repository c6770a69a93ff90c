"""The class that torch.distributed calls for a group of the backend."""

import contextlib
import sys
import warnings
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from shardkit.torch import _calls
from shardkit.torch._group import Group
from shardkit.torch._label import label
from shardkit.torch._point_to_point import PointToPoint
from shardkit.torch._store import form_group
from shardkit.torch._work import Work

_CPU = torch.device("cpu")


def _collective(prepare: Callable[..., _calls.Prepared]) -> Any:
    """Makes a method of one of the functions in _calls."""
    required = prepare.__code__.co_argcount - 2  # Less the group and options.

    def method(self: "ProcessGroup", *arguments: Any, opts: Any = None) -> Work:
        if len(arguments) > required:
            arguments, opts = arguments[:required], arguments[required]
        group = self.group
        if not self._has_told_name:
            self._tell_name()
        try:
            call, result, borrowed, finish = prepare(
                group.native, *arguments, opts
            )
        except Exception as error:
            group.refuse(error)
            raise
        if getattr(opts, "asyncOp", True):
            return Work(result, group.start(call, (result, borrowed), finish))
        group.run(call)
        if finish is not None:
            finish()
        return Work(result)

    return method


class ProcessGroup(dist.ProcessGroup):
    """PyTorch makes one for each group, on that group's members alone.

    It stands in for its own Backend too, which not every release of PyTorch
    lets Python implement.
    """

    supports_coalescing = False
    supports_splitting = False

    def __init__(
        self, store: dist.Store, rank: int, size: int, timeout: timedelta
    ) -> None:
        super().__init__(rank, size)  # type: ignore[call-arg,arg-type,unused-ignore]
        self.group = Group(
            form_group(store, rank, size, timeout), self._explain
        )
        self._store = store
        self._messages = PointToPoint(
            self.group, store, timeout.total_seconds()
        )
        self._name = self._description = ""
        self._has_told_name = False

    barrier = _collective(_calls.barrier)
    broadcast = _collective(_calls.broadcast)
    allreduce_coalesced = _collective(_calls.allreduce_coalesced)
    reduce = _collective(_calls.reduce)
    allgather = _collective(_calls.allgather)
    allgather_coalesced = _collective(_calls.allgather_coalesced)
    gather = _collective(_calls.gather)
    scatter = _collective(_calls.scatter)
    reduce_scatter = _collective(_calls.reduce_scatter)
    alltoall = _collective(_calls.alltoall)
    _allreduce_dense = _collective(_calls.allreduce)

    # The second name of each is that of earlier releases.
    gather_single = gather_into_tensor = _collective(_calls.gather_single)
    all_to_all_single = alltoall_base = _collective(_calls.all_to_all_single)
    all_gather_single = _allgather_base = _collective(_calls.all_gather_single)
    all_gather_single_coalesced = allgather_into_tensor_coalesced = _collective(
        _calls.all_gather_single_coalesced
    )
    reduce_scatter_single = _reduce_scatter_base = _collective(
        _calls.reduce_scatter_single
    )
    reduce_scatter_single_coalesced = reduce_scatter_tensor_coalesced = (
        _collective(_calls.reduce_scatter_single_coalesced)
    )

    def allreduce(self, tensors: Any, opts: Any = None) -> Any:  # type: ignore[override,unused-ignore]
        if (
            isinstance(tensors, list)
            and len(tensors) == 1
            and tensors[0].is_sparse
        ):
            return self._allreduce_sparse(tensors[0], opts)
        return self._allreduce_dense(tensors, opts=opts)

    def _allreduce_sparse(self, tensor: Tensor, options: Any) -> Work:
        """Gathers all entries and adds them up, which blocks."""
        with self.group.sharing_errors():
            if _calls.op_name(options) != "sum":
                raise ValueError("sparse tensors can only be summed")
            own = tensor.detach().coalesce()

        def gathered(piece: Tensor, lengths: list[int]) -> list[Tensor]:
            pieces = [piece.new_empty(n, *piece.shape[1:]) for n in lengths]
            self.allgather([pieces], [piece]).wait()
            return pieces

        facts = torch.tensor([len(own.values()), *own.shape])
        all_facts = gathered(facts, [len(facts)] * self.size())
        shapes = [other[1:].tolist() for other in all_facts]
        if any(shape != shapes[0] for shape in shapes):
            raise ValueError(
                f"the ranks' sparse tensors have the shapes {shapes}"
            )
        counts = [int(other[0]) for other in all_facts]
        indices = torch.cat(gathered(own.indices().t(), counts)).t()
        values = torch.cat(gathered(own.values(), counts))
        total = torch.sparse_coo_tensor(
            indices, values, own.shape, check_invariants=False
        )
        with torch.no_grad():
            tensor.copy_(total.coalesce())
        return Work([tensor])

    # A tagged message is relayed by other threads, which have no label.

    @label("")
    def send(self, tensors: list[Tensor], dstRank: int, tag: int) -> Work:
        if not self._has_told_name:
            self._tell_name()
        return self._messages.send(_calls.only(tensors), dstRank, tag)

    @label("")
    def recv(self, tensors: list[Tensor], srcRank: int, tag: int) -> Work:
        if not self._has_told_name:
            self._tell_name()
        return self._messages.receive(_calls.only(tensors), srcRank, tag)

    @label("")
    def recv_anysource(self, tensors: list[Tensor], tag: int) -> Work:
        return self._messages.receive(_calls.only(tensors), None, tag)

    def monitored_barrier(
        self, timeout: timedelta | None = None, wait_all_ranks: bool = False
    ) -> None:
        self._messages.await_all_ranks(timeout)
        self.barrier().wait()

    def abort(self) -> None:
        self.group.abort()

    def shutdown(self) -> None:
        # From a `finally`, say. The other ranks may never join its calls.
        failing = sys.exception() is not None
        self.group.close(0 if failing else float("inf"))

    def set_timeout(self, timeout: timedelta) -> None:
        warnings.warn(
            "a shardkit group keeps the timeout that it was made with",
            stacklevel=3,
        )

    def _tell_name(self) -> None:
        name = self._description
        if name in ("", "undefined"):
            name = self._name
        with contextlib.suppress(KeyError):  # PyTorch is still making it.
            self.group.native.show_ranks_as(dist.get_process_group_ranks(self))
            self._has_told_name = True
        self.group.native.set_name(name or "torch")

    def _explain(self, error: Exception) -> None:
        with contextlib.suppress(KeyError):  # The group has been destroyed.
            ranks = dist.get_process_group_ranks(self)
            if ranks != list(range(len(ranks))):
                error.add_note(
                    "Ranks are numbered within this group, whose members are"
                    f" the job's ranks {ranks}."
                )

    # What PyTorch otherwise asks of a group's backends.

    def _get_backend(self, device: torch.device) -> Any:
        return self

    @property
    def _device_types(self) -> list[torch.device]:
        return [_CPU]

    def get_group_store(self) -> dist.Store:
        return self._store

    def getBackendName(self) -> str:
        return "shardkit"

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description
        self._tell_name()

    def _start_coalescing(self, device: torch.device) -> None:
        pass  # Calls start at once.

    def _end_coalescing(self, device: torch.device) -> Work:
        return Work([], self.group.all_in_flight())
