"""Work that does not block: waiting, polling and futures."""

import threading
import weakref
from datetime import timedelta

import pytest

from .ranks import dist, meet, on_ranks, same, torch


@on_ranks(2)
def test_work_goes_on_after_a_wait_has_timed_out(rank):
    tensor = torch.ones(4, 2)[:, 0]
    if rank == 0:
        work = dist.all_reduce(tensor, async_op=True)
        assert not work.is_completed()
        with pytest.raises(dist.DistBackendError, match="timeout"):
            work.wait(timedelta(milliseconds=10))
    meet("waited", rank, (0, 1))
    if rank == 1:
        work = dist.all_reduce(tensor, async_op=True)
    while not work.is_completed():
        pass
    same(tensor, torch.full((4,), 2.0))


@on_ranks(2)
def test_work_needs_no_call_from_its_own_rank(rank):
    tensor = torch.ones(1 << 20)
    work = dist.all_reduce(tensor, async_op=rank == 0)
    meet("rank 1 has its result", rank, (0, 1))
    assert rank == 1 or work.wait()
    same(tensor, torch.full_like(tensor, 2))


@on_ranks(2)
def test_a_barrier_completes_earlier_work(rank):
    dist.all_gather(out := [torch.empty(1), torch.empty(1)], torch.ones(1) * rank, async_op=True)
    dist.barrier()
    same(torch.cat(out), torch.tensor([0.0, 1]))


@on_ranks(2)
def test_work_that_nobody_waits_for_is_not_kept(rank):
    kept = weakref.WeakSet()
    for _ in range(100):
        kept.add(tensor := torch.ones(1))
        dist.all_reduce(tensor, async_op=True)
        dist.all_reduce(torch.ones(1))
    assert len(kept) < 10


@on_ranks(2)
def test_a_callback_can_wait_for_another_collective(rank):
    def again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    if rank == 1:
        meet("chained", rank, (0, 1))
    future = dist.all_reduce(torch.ones(2), async_op=True).get_future().then(again)
    if rank == 0:
        meet("chained", rank, (0, 1))
    same(future.wait(), torch.full((2,), 4.0))


@on_ranks(2)
def test_one_groups_future_does_not_wait_for_anothers(rank):
    groups = [dist.new_group(), dist.new_group()]

    def start(group):
        return dist.all_reduce(torch.ones(1), group=group, async_op=True).get_future()

    if rank == 0:
        futures = [start(group) for group in groups]
        futures[1].wait()
    else:
        futures = [start(groups[1])]
    meet("second group done", rank, (0, 1))
    futures += [start(groups[0])] if rank == 1 else []
    same(torch.futures.wait_all(futures), [[torch.tensor([2.0])]] * 2)


@on_ranks(2)
def test_many_futures_wait_on_one_thread(rank):
    before = threading.active_count()
    if rank == 1:
        meet("started", rank, (0, 1))
    works = [dist.all_reduce(torch.tensor(it), async_op=True) for it in range(200)]
    futures = [work.get_future() for work in works]
    if rank == 0:
        assert threading.active_count() == before + 1
        meet("started", rank, (0, 1))
    for number, (work, future) in enumerate(zip(works, futures, strict=True)):
        work.wait()
        assert future.value()[0].item() == 2 * number
    assert threading.active_count() < before + 10


@on_ranks(2)
def test_the_profiler_shows_each_call(rank):
    with torch.profiler.profile(record_shapes=True) as profile:
        dist.all_reduce(torch.ones(5))
        dist.broadcast(torch.ones(2, 3), 0, async_op=True).wait()
    spans = {it.name: it.input_shapes for it in profile.events() if "selvedge:" in it.name}
    assert spans == {"selvedge:all_reduce": [[5]], "selvedge:broadcast": [[2, 3]]}


@on_ranks(2)
def test_work_keeps_the_memory_of_a_tensor_that_is_given_other_data(rank):
    other = 1 - rank
    starts = [
        lambda it: dist.irecv(it, other) if rank == 0 else dist.isend(it, other),
        lambda it: dist.isend(it, other) if rank == 0 else dist.irecv(it, other),
        lambda it: dist.all_reduce(it, async_op=True),
    ]
    for number, start in enumerate(starts):
        tensor = torch.ones(1 << 20)
        if rank == 0:
            storage, work = weakref.ref(tensor.untyped_storage()), start(tensor)
            tensor.data = torch.zeros(1)
            assert storage() is not None
        meet(f"replaced {number}", rank, (0, 1))
        (work if rank == 0 else start(tensor)).wait()
