"""torch.distributed's collectives. Where it can, Gloo runs each check too."""

import pytest
import shardkit
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from ranks import on_ranks

both_backends = pytest.mark.parametrize("backend", ["shardkit", "gloo"])


def piece(rank, *shape, dtype=torch.float32):
    count = torch.Size(shape).numel()
    return (torch.arange(count) % 7 + 10 * rank).to(dtype).view(shape)


def same(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


def check_every_collective(rank, is_async):
    size = dist.get_world_size()
    everyone = range(size)

    def call(function, *arguments, **options):
        work = function(*arguments, async_op=is_async, **options)
        assert (work is not None) == is_async
        if is_async:
            work.wait()

    for n in (0, 3, 100_000):
        mine, all_pieces = piece(rank, 2, n), [piece(r, 2, n) for r in everyone]
        total = sum(all_pieces)

        call(dist.broadcast, out := mine.clone(), src=1)
        same(out, all_pieces[1])
        call(dist.all_reduce, out := mine.clone())
        same(out, total)
        call(dist.reduce, out := mine.clone(), dst=1)
        if rank == 1:
            same(out, total)

        outs = [torch.zeros(2, n) for _ in everyone]
        call(dist.all_gather, outs, mine)
        same(outs, all_pieces)
        call(dist.all_gather_into_tensor, out := torch.zeros(2 * size, n), mine)
        same(out, torch.cat(all_pieces))

        outs = [torch.zeros(2, n) for _ in everyone] if rank == 1 else None
        call(dist.gather, mine, outs, dst=1)
        same(outs, all_pieces if rank == 1 else None)
        call(dist.scatter, out := torch.zeros(2, n), outs, src=1)
        same(out, mine)

        given = [mine + r for r in everyone]
        call(dist.reduce_scatter, out := torch.zeros(2, n), given)
        same(out, total + size * rank)
        call(
            dist.reduce_scatter_tensor,
            out := torch.zeros(2, n),
            torch.cat(given),
        )
        same(out, total + size * rank)
        out = torch.zeros(2 * size, n)
        call(dist.all_to_all_single, out, torch.cat(given))
        same(out, torch.cat(all_pieces) + rank)
    call(dist.barrier)

    # Rank r sends r + s rows to rank s.
    rows = [rank + other for other in everyone]
    given = torch.cat([piece(rank, count, 2) for count in rows])
    call(
        dist.all_to_all_single,
        out := torch.zeros_like(given),
        given,
        rows,
        rows,
    )
    same(out, torch.cat([piece(r, rows[r], 2) for r in everyone]))


@both_backends
@pytest.mark.parametrize("is_async", [False, True])
def test_every_collective(backend, is_async):
    on_ranks(3, check_every_collective, is_async, backend=backend)


def check_reductions(rank):
    op = dist.ReduceOp
    for kind, expected in [
        (op.SUM, 14),
        (op.PRODUCT, 90),
        (op.MIN, 3),
        (op.MAX, 6),
        (op.BAND, 0),
        (op.BOR, 7),
        (op.BXOR, 0),
    ]:
        for dtype in (torch.uint8, torch.int8, torch.int32, torch.int64):
            dist.all_reduce(
                out := torch.tensor([3, 5, 6][rank], dtype=dtype), kind
            )
            assert out.item() == expected
    for dtype in (torch.half, torch.bfloat16, torch.double, torch.cfloat):
        dist.all_reduce(out := piece(rank, 4, dtype=dtype), op.AVG)
        same(out, piece(1, 4, dtype=dtype))
    dist.all_reduce(out := torch.tensor([rank == 1, False]))
    assert out.tolist() == [True, False]

    sparse = torch.sparse_coo_tensor([[rank, 3]], piece(rank, 2, 2), (5, 2))
    dense = sparse.to_dense()
    dist.all_reduce(sparse)
    dist.all_reduce(dense)
    same(sparse.to_dense(), dense)


@both_backends
def test_reductions(backend):
    on_ranks(3, check_reductions, backend=backend)


def check_objects_and_subgroups(rank):
    dist.all_gather_object(out := [None] * 3, {"rank": "r" * rank})
    assert out == [{"rank": "r" * r} for r in range(3)]
    dist.broadcast_object_list(out := [rank, str(rank)], src=2)
    assert out == [2, "2"]
    dist.gather_object(rank, out := [None] * 3 if rank == 1 else None, dst=1)
    assert out == ([0, 1, 2] if rank == 1 else None)
    dist.scatter_object_list(out := [None], ["a", "bb", None], src=0)
    assert out == [["a", "bb", None][rank]]

    ends = dist.new_group([0, 2])
    if rank != 1:
        dist.broadcast(out := piece(rank, 3), src=2, group=ends)
        same(out, piece(2, 3))
        assert dist.get_backend(ends) == dist.get_backend() == ends.name()
        dist.destroy_process_group(ends)
    dist.monitored_barrier()


@both_backends
def test_objects_and_subgroups(backend):
    on_ranks(3, check_objects_and_subgroups, backend=backend)


def check_lists_and_functional_forms(rank):
    world = dist.group.WORLD
    dist.all_reduce_coalesced(outs := [piece(rank, 2), piece(rank, 3, 1)])
    same(outs, [piece(0, 2) + piece(1, 2), piece(0, 3, 1) + piece(1, 3, 1)])
    outs = [[torch.zeros(2), torch.zeros(3)] for _ in range(2)]
    dist.all_gather_coalesced(outs, [piece(rank, 2), piece(rank, 3)])
    same(outs, [[piece(r, 2), piece(r, 3)] for r in range(2)])
    with dist._coalescing_manager():
        dist.all_gather_into_tensor(first := torch.zeros(4), piece(rank, 2))
        dist.all_gather_into_tensor(second := torch.zeros(2), piece(rank, 1))
    assert (first.tolist(), second.tolist()) == ([0, 1, 10, 11], [0, 10])

    total = functional.all_reduce(piece(rank, 2), "sum", world)
    dist.broadcast(total, src=0)  # Still an AsyncCollectiveTensor.
    assert total.tolist() == [10, 12]
    assert functional.reduce_scatter_tensor(
        piece(rank, 2), "sum", 0, world
    ).tolist() == [10 + 2 * rank]

    work = dist.all_reduce(piece(rank, 2), async_op=True)
    doubled = work.get_future().then(lambda done: done.value()[0] * 2)
    assert doubled.wait().tolist() == [20, 24]
    if dist.get_backend() == "gloo":
        work.wait()  # Its future is complete a moment before its work.
    assert work.is_completed()
    assert work.result()[0].tolist() == [10, 12]


@both_backends
def test_lists_and_functional_forms(backend):
    on_ranks(2, check_lists_and_functional_forms, backend=backend)


def check_what_gloo_lacks(rank):
    # Any strides, and memory between the elements is left alone.
    dist.all_reduce((whole := piece(rank, 3, 4))[:, ::2])
    same(whole[:, ::2], (piece(0, 3, 4) + piece(1, 3, 4))[:, ::2])
    same(whole[:, 1::2], piece(rank, 3, 4)[:, 1::2])
    out = torch.zeros(3, 4).t()
    dist.all_gather_into_tensor(
        out, piece(rank, 3, 2).t(), async_op=True
    ).wait()
    same(out, torch.cat([piece(r, 3, 2).t() for r in range(2)]))

    outs = [torch.zeros(r + 1) for r in range(2)]
    dist.all_gather(outs, piece(rank, rank + 1))
    same(outs, [piece(0, 1), piece(1, 2)])
    outs = [torch.zeros(rank + 1) for _ in range(2)]
    dist.all_to_all(outs, [piece(rank, r + 1) for r in range(2)])
    same(outs, [piece(r, rank + 1) for r in range(2)])

    for dtype in (torch.int16, torch.uint32, torch.float8_e4m3fn):
        dist.broadcast(out := piece(rank, 3, dtype=dtype), src=1)
        same(out.float(), piece(1, 3))

    # Nobody holds these tensors or works, and the next call comes after them.
    for _ in range(200):
        dist.all_reduce(torch.ones(5000), async_op=True)
    dist.all_reduce(out := torch.nn.Parameter(torch.ones(1)))
    assert out.item() == 2


def test_what_gloo_lacks():
    on_ranks(2, check_what_gloo_lacks)


def check_mistakes(rank, is_async):
    def fails(message, function, *arguments, kind=ValueError):
        with pytest.raises(kind, match=message):
            work = function(*arguments, async_op=is_async)
            work.wait()
        dist.all_reduce(out := torch.ones(1))
        assert out.item() == 2

    fails(
        r"rank 0 has \[3\], but rank 1 has \[4\]",
        dist.all_reduce,
        out := torch.ones(3 + rank),
    )
    same(out, torch.ones(3 + rank))
    fails(
        "F64",
        dist.broadcast,
        torch.ones(2, dtype=[torch.float, torch.double][rank]),
        0,
    )
    fails(
        "max",
        dist.all_reduce,
        torch.ones(2),
        [dist.ReduceOp.MAX, dist.ReduceOp.MIN][rank],
    )
    fails(
        "band",
        dist.all_reduce,
        torch.ones(2),
        dist.ReduceOp.BAND,
        kind=shardkit.Error,
    )
    # Python refuses these on one rank only.
    fails(
        "not one piece of 2",
        dist.all_gather_into_tensor,
        torch.ones(4 + rank),
        torch.ones(2),
    )
    fails(
        "do not deal",
        dist.all_to_all_single,
        torch.ones(2),
        torch.ones(2 + rank),
    )
    fails(
        "resolve_neg",
        dist.all_reduce,
        torch._neg_view(torch.ones(2)) if rank else torch.ones(2),
    )
    fails(
        "(?i)meta",
        dist.all_reduce,
        torch.ones(2, device=["cpu", "meta"][rank]),
        kind=Exception,
    )

    work = dist.all_reduce(torch.ones(1 + rank), async_op=True)
    with pytest.raises(RuntimeError, match=r"rank 1 has \[2\]"):
        work.get_future().wait()
    assert work.is_completed() and not work.is_success()


@pytest.mark.parametrize("is_async", [False, True])
def test_a_mistake_reaches_every_rank_and_the_group_goes_on(is_async):
    on_ranks(2, check_mistakes, is_async)
