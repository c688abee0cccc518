import contextlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import selvedge

RANKS = 3


@pytest.fixture(params=["shm", "tcp"])
def on_each_rank(request):
    """Runs a function of a team on a thread for each rank, and gives the results."""
    with ThreadPoolExecutor(RANKS) as pool, contextlib.ExitStack() as stack:
        made = (selvedge.Worker(transports=request.param, devices="lo") for _ in range(RANKS))
        workers = [stack.enter_context(worker) for worker in made]
        addresses = [worker.address for worker in workers]
        teams = [selvedge.Job(it, rank, addresses).team() for rank, it in enumerate(workers)]
        yield lambda body: list(pool.map(body, teams, timeout=60))


@pytest.mark.parametrize("count", [0, 2, 100_000])
def test_each_collective_agrees_with_numpy(on_each_rank, count):
    data = np.random.default_rng(1).integers(-99, 99, (RANKS, RANKS, count)).astype(np.float32)

    def body(team):
        own, is_root = data[team.rank], team.rank == 1

        def check(expected, call, source, **options):
            out = np.empty_like(expected)
            call(source, out, **options)
            if is_root or call not in (team.gather, team.reduce):
                np.testing.assert_array_equal(out, expected)

        check(data, team.gather, own, root=1)
        check(data[1, team.rank], team.scatter, own if is_root else None, root=1)
        check(data, team.all_gather, own)
        check(data[:, team.rank].copy(), team.all_to_all, own)
        check(data.sum(0), team.all_reduce, own)
        check(data.max(0), team.reduce, own, root=1, op="max")
        check(data.min(0)[team.rank], team.reduce_scatter, own, op="min")
        in_place = own.copy()
        team.reduce(in_place, root=2)
        team.broadcast(in_place, 2)
        team.all_reduce_async(in_place, op="average").wait()
        np.testing.assert_allclose(in_place, data.sum(0), rtol=1e-6)

    on_each_rank(body)


def test_uneven_blocks_are_counted_in_items(on_each_rank):
    def body(team):
        rank, gathered = team.rank, np.empty(3, np.int16)
        team.all_gather(np.full(rank, rank, np.int16), gathered, counts=[0, 1, 2])
        swapped = np.empty(rank * RANKS)
        team.all_to_all(np.arange(3.0) + 10 * rank, swapped, counts=np.arange(3))
        return gathered.tolist(), swapped.tolist()

    swapped = [], [0, 10, 20], [1, 2, 11, 12, 21, 22]
    assert on_each_rank(body) == [([1, 2, 2], it) for it in swapped]


def test_the_input_may_lie_in_the_output(on_each_rank):
    def body(team):
        values = np.full(RANKS * 50_000, team.rank)
        team.all_gather(values[:50_000], values)
        return values[::50_000].tolist()

    assert on_each_rank(body) == [[0, 1, 2]] * RANKS


@pytest.mark.parametrize(
    ("dtype", "op", "expected"),
    [("f2", "sum", 3), ("u1", "xor", 3), ("c8", "average", 1), ("?", "and", 0), ("?", "or", 1)],
)
def test_the_type_comes_from_the_buffer(on_each_rank, dtype, op, expected):
    def body(team):
        values = np.full(2, team.rank, dtype)
        team.all_reduce(values, op=op)
        return values.tolist()

    assert on_each_rank(body) == [[expected] * 2] * RANKS


@pytest.mark.parametrize(
    "odd", [np.zeros(3), np.zeros(4)[::2], np.zeros(2, ">f8"), np.zeros(2, np.int64), "text"]
)
def test_one_ranks_bad_argument_fails_all_and_spares_the_team(on_each_rank, odd):
    def body(team):
        with pytest.raises((selvedge.InvalidInput, TypeError)):
            team.all_reduce(odd if team.rank == 1 else np.zeros(2))
        team.barrier()

    on_each_rank(body)


def test_a_negative_number_or_a_refusal_fails_the_other_ranks(on_each_rank):
    def body(team):
        if team.rank == 1:
            with pytest.raises(selvedge.InvalidInput, match="`root` is -1"):
                team.broadcast(bytearray(1), -1)
            with pytest.raises(selvedge.InvalidInput, match="`size` is -1"):
                team.allocate_symmetric(-1)
            team.refuse_collective()
        for _ in range(0 if team.rank == 1 else 3):
            with pytest.raises(selvedge.InvalidInput, match="rank 1 gave"):
                team.barrier()
        team.barrier()

    on_each_rank(body)


def test_a_timeout_breaks_the_team_and_a_subset_goes_on(on_each_rank):
    def body(team):
        if team.rank == 0:
            with pytest.raises(selvedge.TimedOut):
                team.barrier(timeout=0.01)
            return [team.peer(rank).send(b"") for rank in (1, 2)] and None
        team.peer(0).receive()
        with pytest.raises(selvedge.Withdrawn, match="rank 0"):
            team.barrier()
        rest, values = team.subset([2, 1]), np.array([team.rank])
        rest.all_reduce(values)
        return team.broken_by, rest.rank, values[0]

    assert on_each_rank(body) == [None, (0, 1, 3), (0, 0, 3)]


def test_a_symmetric_allocation_reaches_every_rank(on_each_rank):
    def body(team):
        heap = team.allocate_symmetric(8)
        heap.remote(0).fetch("add", 0, team.rank + 1)
        team.barrier()
        with pytest.raises(selvedge.Error):
            team.allocate_symmetric(8 if team.rank else 1 << 62)
        return int.from_bytes(heap.local, "little")

    assert on_each_rank(body) == [6, 0, 0]
