"""Sends and receives."""

import time
from datetime import timedelta

import pytest

from .ranks import dist, meet, on_ranks, same, torch


@on_ranks(2)
def test_a_message_matches_only_its_tag_and_group(rank):
    other = dist.new_group()
    routes = [(None, 0), (None, 7), (None, -1), (other, 0), (other, 7)]
    if rank == 0:
        works = [dist.isend(torch.tensor(it), 1, *route) for it, route in enumerate(routes)]
        assert all(work.wait() for work in works)
    else:
        for number, route in reversed([*enumerate(routes)]):
            dist.recv(tensor := torch.tensor(-1), 0, *route)
            assert tensor.item() == number


@on_ranks(3)
def test_a_receive_from_any_rank_gives_the_senders_global_rank(rank):
    group = dist.new_group([1, 2])
    if rank == 2:
        dist.send(torch.ones(3), 1, group)
    elif rank == 1:
        tensor = torch.zeros(3)
        assert dist.recv(tensor, group=group) == 2
        same(tensor, torch.ones(3))


@on_ranks(3)
def test_a_batch_goes_round_a_ring(rank):
    def of(rank):
        return (torch.arange(1 << 19).view(-1, 2) + rank).t()

    out = of(9)
    sends = dist.P2POp(dist.isend, of(rank), (rank + 1) % 3)
    receives = dist.P2POp(dist.irecv, out, (rank - 1) % 3)
    for work in dist.batch_isend_irecv([sends, receives]):
        work.wait()
    same(out, of((rank - 1) % 3))


@on_ranks(2)
def test_a_message_may_be_shorter_than_its_tensor_but_not_longer(rank):
    if rank == 0:
        for length in 1, 3:
            dist.send(torch.ones(length), 1)
        dist.send_object_list([{"an": "object"}], 1)
        return
    dist.recv(tensor := torch.zeros(2, 2)[:, 0], 0)
    same(tensor, torch.tensor([1.0, 0]))
    with pytest.raises(dist.DistBackendError, match="recv failed"):
        dist.recv(tensor, 0)
    dist.recv_object_list(out := [None], 0)
    assert out == [{"an": "object"}]


@on_ranks(2)
def test_a_receive_that_has_timed_out_takes_no_message(rank):
    first, second = torch.zeros(1), torch.zeros(1)
    if rank == 1:
        with pytest.raises(dist.DistBackendError, match=r"recv reached its timeout.*rank 0"):
            dist.irecv(first, 0).wait(timedelta(milliseconds=10))
    meet("timed out", rank, (0, 1))
    if rank == 0:
        dist.send(torch.ones(1), 1)
    else:
        same(dist.irecv(second, 0).get_future().wait(), [torch.ones(1)])
        same(first, torch.zeros(1))


@on_ranks(2)
def test_a_receive_with_a_future_times_out_counting_from_its_wait(rank):
    if rank == 1:
        dist.set_timeout(timedelta(milliseconds=20))
        works = [dist.irecv(torch.zeros(1), source) for source in (0, None)]
        futures = [work.get_future() for work in works]
        with torch.profiler.profile():
            works.append(dist.irecv(torch.zeros(1), 0))
        unmatched = dist.irecv(torch.zeros(1), 0, tag=1)
        failure = unmatched.get_future()
        time.sleep(0.3)
        assert not any(future.done() for future in [*futures, failure])
        for wait in unmatched.wait, failure.wait:
            with pytest.raises(RuntimeError, match="recv reached its timeout"):
                wait()
    meet("posted long ago", rank, (0, 1))
    for number in range(3):
        if rank == 0:
            dist.send(torch.ones(1), 1)
        else:
            works[number].wait(timedelta(seconds=30))
            same(works[number].result(), [torch.ones(1)])


@on_ranks(3)
def test_a_monitored_barrier_names_the_missing_rank_to_all(rank):
    dist.monitored_barrier()
    if rank != 1:
        with pytest.raises(RuntimeError, match="Rank 1 failed to pass monitoredBarrier"):
            dist.monitored_barrier(timeout=timedelta(milliseconds=50))
    meet("failed", rank, range(3))
