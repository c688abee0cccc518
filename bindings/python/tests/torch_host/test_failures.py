"""Ranks that die, leave, never come or are interrupted."""

import os
import signal
import threading
from datetime import timedelta

import pytest

from .ranks import die, dist, init, meet, on_ranks, same, torch


@on_ranks(4, killed=[2])
def test_survivors_hear_who_was_killed_and_form_new_groups(rank):
    survivors = [0, 1, 3]
    dist.barrier()
    meet("all are through", rank, range(4))
    if rank == 2:
        die()
    with pytest.raises(dist.DistBackendError, match="all_reduce lost rank 2"):
        dist.all_reduce(torch.ones(1 << 18))

    group = dist.new_group(survivors)
    dist.all_reduce(tensor := torch.ones(1), group=group)
    assert tensor.item() == 3

    dist.destroy_process_group()
    init(survivors.index(rank), 3)
    dist.all_reduce(tensor)
    assert tensor.item() == 9


@on_ranks(4, killed=[3])
def test_every_kind_of_wait_names_a_killed_rank(rank):
    group = dist.new_group([1, 3])
    works = {}
    if rank == 0:
        works["recv lost rank 3"] = dist.irecv(torch.ones(1), 3)
        works["send lost rank 3"] = dist.isend(torch.ones(1 << 22), 3)
    elif rank == 1:
        work = dist.barrier(group, async_op=True)
        works[r"barrier lost rank 3 \(1 in its group\)"] = work.get_future()
    elif rank == 2:
        works["recvAnySource lost rank 3"] = dist.irecv(torch.ones(1))
    meet("posted", rank, range(4))
    if rank == 3:
        die()
    for text, work in works.items():
        with pytest.raises(RuntimeError, match=text):
            work.wait()
    meet("heard", rank, range(3))


@on_ranks(2, killed=[1])
def test_backward_raises_when_a_rank_is_killed(rank):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
    loss = model(torch.ones(4)).sum()
    meet("forward", rank, (0, 1))
    if rank == 1:
        die()
    with pytest.raises(RuntimeError, match="lost rank 1"):
        loss.backward()


@on_ranks(2, killed=[1])
def test_a_forked_child_does_not_hide_its_parents_death(rank):
    meet("formed", rank, (0, 1))
    if rank == 1:
        if os.fork() == 0:
            meet("heard", rank, (0, 1))
            meet("gone", rank, (1,))
            os._exit(0)
        die()
    with pytest.raises(dist.DistBackendError, match="lost rank 1"):
        dist.barrier()
    meet("heard", rank, (0, 1))


@on_ranks(3)
def test_a_receive_from_any_rank_fails_only_once_all_have_left(rank):
    if rank == 0:
        work = dist.irecv(tensor := torch.zeros(1))
    elif rank == 1:
        dist.destroy_process_group()
    meet("one has left", rank, range(3))
    if rank == 2:
        dist.send(torch.ones(1), 0)
    elif rank == 0:
        work.wait()
        same(tensor, torch.ones(1))
        with pytest.raises(dist.DistBackendError, match="lost rank"):
            dist.recv(tensor)


@on_ranks(2)
def test_a_timeout_breaks_only_its_group(rank):
    group = dist.new_group()
    if rank == 0:
        dist.set_timeout(timedelta(milliseconds=20), group)
        with pytest.raises(dist.DistBackendError, match="barrier reached its timeout"):
            dist.barrier(group)
    dist.all_reduce(tensor := torch.ones(1))
    assert tensor.item() == 2
    with pytest.raises(dist.DistBackendError, match="rank 0"):
        # Rank 0 had come to the first, so that one may still pass on rank 1.
        dist.barrier(group)
        dist.barrier(group)
    states = [dist.get_backend_impl(it).get_error().name for it in (None, group)]
    assert states == ["SUCCESS", "COMM_ERROR"]


@on_ranks(1, backend=None)
def test_forming_a_group_names_the_ranks_that_did_not_come(rank):
    with pytest.raises(dist.DistStoreError, match="rank 1, 2 did not come"):
        init(0, 3, seconds=0.05)
    with pytest.raises(dist.DistStoreError, match="rank 0"):
        init(1, 3, seconds=0.05)


@on_ranks(2)
def test_ctrl_c_ends_a_wait(rank):
    groups = [dist.new_group(), dist.new_group()]
    waits = [
        lambda: dist.all_reduce(torch.ones(1), group=groups[0]),
        lambda: dist.barrier(groups[1], async_op=True).wait(),
        lambda: dist.recv(torch.ones(1), 1),
    ]
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for wait in waits if rank == 0 else ():
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            wait()
    dist.all_reduce(tensor := torch.ones(1))
    assert tensor.item() == 2


@on_ranks(2)
def test_aborting_ends_what_is_under_way(rank):
    group = dist.new_group()
    dist.barrier()
    if rank == 0:
        future = dist.barrier(group, async_op=True).get_future()
        receive = dist.irecv(torch.ones(1), 1, group)
        group.abort()
        for wait in future.wait, receive.wait, lambda: dist.barrier(group):
            with pytest.raises(RuntimeError, match="destroyed or aborted"):
                wait()
    dist.barrier()


@on_ranks(2)
def test_aborting_from_another_thread_ends_a_blocking_call(rank):
    calls = [
        (0, lambda group: dist.all_reduce(torch.ones(1), group=group)),
        (0, lambda group: dist.all_reduce(torch.ones(1).to_sparse(), group=group)),
        (0, dist.monitored_barrier),
        (1, dist.monitored_barrier),
    ]
    for caller, call in calls:
        group = dist.new_group(timeout=timedelta(hours=1))
        if rank == caller:
            threading.Timer(0.1, group.abort).start()
            with pytest.raises(RuntimeError, match="destroyed or aborted"):
                call(group)
        dist.barrier()
