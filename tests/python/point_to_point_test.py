"""Sends and receives. Where it can, Gloo runs each check too."""

import os
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from ranks import on_ranks

both_backends = pytest.mark.parametrize("backend", ["shardkit", "gloo"])


def check_ring(rank):
    after, before = (rank + 1) % 3, (rank - 1) % 3
    for n in (1, 1 << 20):
        send = dist.isend(torch.full((n,), rank), after)
        dist.barrier()
        assert dist.recv(out := torch.full((n,), -1), before) == before
        send.wait()
        assert (out == before).all()

    out = torch.zeros(2, 3)
    batch = [
        dist.P2POp(dist.irecv, out, after),
        dist.P2POp(dist.isend, torch.arange(6.0) + rank, before),
    ]
    for work in dist.batch_isend_irecv(batch):
        work.wait()
    assert out.flatten().tolist() == [after + i for i in range(6)]

    if rank == 0:
        dist.send_object_list(["text", {"a": 1}], 2)
    if rank == 2:
        dist.recv_object_list(out := [None, None], 0)
        assert out == ["text", {"a": 1}]


@both_backends
def test_a_ring_in_which_all_send_first(backend):
    on_ranks(3, check_ring, backend=backend)


def check_tags(rank):
    tags = [0, 7, 7, 123456, 0, 1]
    if rank == 0:
        sends = [
            dist.isend(torch.tensor([i]), 1, tag=t) for i, t in enumerate(tags)
        ]
        for send in sends:
            send.wait()
    else:
        for i in (5, 3, 1, 0, 2, 4):
            dist.recv(out := torch.tensor([-1]), 0, tag=tags[i])
            assert out.item() == i


@both_backends
def test_tags_are_received_in_any_order(backend):
    on_ranks(2, check_tags, backend=backend)


def check_any_source(rank):
    for tag in (0, 5):
        if rank == 0:
            got = []
            for _ in range(4):
                source = dist.recv(out := torch.tensor([-1]), tag=tag)
                got.append((source, out.item()))
            by_source = sorted(got, key=lambda pair: pair[0])
            assert by_source == [(1, 10), (1, 11), (2, 20), (2, 21)]
        else:
            for i in range(2):
                dist.send(torch.tensor([10 * rank + i]), 0, tag=tag)
    dist.barrier()


@both_backends
def test_receiving_from_any_source(backend):
    on_ranks(3, check_any_source, backend=backend)


def check_strides_and_mistakes(rank):
    if rank == 0:
        dist.send(torch.arange(6).view(2, 3).t(), 1)
    else:
        dist.recv(out := torch.zeros(2, 3, dtype=torch.long).t(), 0)
        assert out.tolist() == [[0, 3], [1, 4], [2, 5]]

    exchange = [dist.send, dist.recv][rank]
    with pytest.raises(ValueError, match=r"F32\[3\]"):
        exchange(torch.ones(2 + rank), 1 - rank)
    with pytest.raises(ValueError, match="resolve_neg"):
        exchange(
            torch._neg_view(torch.ones(2)) if rank else torch.ones(2), 1 - rank
        )

    if rank == 0:
        work = dist.irecv(out := torch.zeros(1), 1)
        with pytest.raises(TimeoutError):
            work.wait(timedelta(milliseconds=20))
        assert not work.is_completed()
    dist.barrier()
    if rank == 0:
        work.wait()
        assert out.item() == 1
    else:
        dist.send(torch.ones(1), 0)


def test_strides_and_mistakes():
    on_ranks(2, check_strides_and_mistakes)


def check_late_rank(rank, folder):
    while rank == 2 and not (folder / "failed").exists():
        time.sleep(0.01)
    with pytest.raises(RuntimeError, match="rank 2 did not reach"):
        try:
            dist.monitored_barrier(timeout=timedelta(seconds=1))
        finally:
            (folder / "failed").touch()


def test_a_monitored_barrier_names_the_late_rank(tmp_path):
    on_ranks(3, check_late_rank, tmp_path)


def check_unmatched_receives(rank):
    dist.barrier()
    dist.irecv(torch.zeros(1), 1 - rank)
    dist.irecv(torch.zeros(1), tag=3)
    start = time.monotonic()
    dist.destroy_process_group()
    assert time.monotonic() - start < 30  # Rather than the group's timeout.


def test_receives_that_nobody_answers_do_not_hold_up_the_end():
    on_ranks(2, check_unmatched_receives)


def check_many_tags(rank):
    outs = [torch.tensor([-1]) for _ in range(1000)]
    for tags in (range(1000), reversed(range(1000))):
        if rank == 0:
            works = [
                dist.isend(torch.tensor([i]), 1, tag=i + 1) for i in range(1000)
            ]
        else:
            works = [dist.irecv(outs[i].fill_(-1), 0, tag=i + 1) for i in tags]
        assert len(os.listdir("/proc/self/task")) < 20
        for work in works:
            work.wait()
        assert rank == 0 or torch.cat(outs).tolist() == list(range(1000))


def test_many_tags_take_few_threads():
    on_ranks(2, check_many_tags)


def check_messages_that_come_early(rank):
    if rank == 0:
        sends = [
            dist.isend(torch.arange(6).view(3, 2), 1, tag=1),
            dist.isend(torch.ones(2), 1, tag=2),
            dist.isend(torch.tensor([3]), 1, tag=3),
        ]
        with pytest.raises(ValueError, match="resolve_neg"):
            dist.isend(torch._neg_view(torch.ones(2)), 1, tag=4)
        dist.send(torch.ones(1), 1, tag=5)
        for send in sends:
            send.wait()
        with pytest.raises(ValueError, match=r"F32\[3\]"):
            dist.send(torch.ones(2), 1, tag=6)
    else:
        dist.recv(torch.zeros(1), 0, tag=5)
        dist.recv(out := torch.zeros(2, 3, dtype=torch.long).t(), 0, tag=1)
        assert out.tolist() == [[0, 1], [2, 3], [4, 5]]
        with pytest.raises(ValueError, match="sent 2 elements of torch"):
            dist.recv(torch.zeros(2, dtype=torch.int), 0, tag=2)
        assert dist.recv(out := torch.tensor([0]), tag=3) == 0
        assert out.item() == 3
        with pytest.raises(ValueError, match="resolve_neg"):
            dist.recv(torch.zeros(2), 0, tag=4)
        with pytest.raises(ValueError, match=r"F32\[3\]"):
            dist.recv(torch.zeros(3), 0, tag=6)
    dist.barrier()


def test_messages_that_come_early():
    on_ranks(2, check_messages_that_come_early)


def check_strided_outputs_without_their_work(rank):
    out = torch.zeros(2, 3).t()
    cpu = torch.device("cpu")
    with dist._coalescing_manager(device=cpu, async_ops=True) as all_calls:
        if rank == 0:
            dist.irecv(out, 1)
        else:
            dist.isend(out.fill_(1), 0)
    all_calls.wait()
    assert (out == 1).all()

    out = torch.zeros(3, 4).t()
    dist.all_gather_into_tensor(out, torch.ones(2, 3), async_op=True)
    dist.barrier()
    assert (out == 1).all()


def test_strided_outputs_are_written_whichever_call_is_waited_for():
    on_ranks(2, check_strided_outputs_without_their_work)
