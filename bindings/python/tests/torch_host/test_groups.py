"""Making and destroying groups."""

from datetime import timedelta
from pathlib import Path

from .ranks import dist, init, on_ranks, same, store, torch


def resources():
    return [len([*Path("/proc/self", kind).iterdir()]) for kind in ("task", "fd")]


def sum_of_ranks(group=None):
    dist.all_reduce(tensor := torch.tensor(dist.get_rank()), group=group)
    return tensor.item()


@on_ranks(3, backend=None)
def test_a_group_can_be_made_again_in_the_same_store(rank):
    for _ in range(10):
        init(rank, 3)
        assert sum_of_ranks() == 3
        dist.destroy_process_group()


@on_ranks(2, backend=None)
def test_destroying_the_last_group_closes_the_worker(rank):
    init(rank, 2)
    work = dist.all_reduce(tensor := torch.ones(1 << 20), async_op=True)
    dist.destroy_process_group()
    assert work.wait()
    same(tensor, torch.full_like(tensor, 2))
    links = [it for it in Path("/proc/self/fd").iterdir() if it.is_socket()]
    assert [it.readlink() for it in links if it.name not in "012"] == []


@on_ranks(2)
def test_more_groups_take_no_more_threads_or_descriptors(rank):
    before = resources()
    groups = [dist.new_group() for _ in range(50)]
    assert [sum_of_ranks(group) for group in groups] == [1] * 50
    assert all(now <= then + 2 for now, then in zip(resources(), before, strict=True))
    dist.destroy_process_group(groups[0])
    assert sum_of_ranks(groups[1]) == 1


@on_ranks(4)
def test_subgroups_come_about_in_every_way(rank):
    pair, _ = dist.new_subgroups(2)
    assert sum_of_ranks(pair) == (1 if rank < 2 else 5)

    split = dist.split_group(split_ranks=[[0, 2], [1, 3]])
    assert sum_of_ranks(split) == 2 + rank % 2 * 2

    backwards = dist.new_group([3, 2, 1, 0], sort_ranks=False)
    dist.all_gather_single(out := torch.empty(4), torch.tensor([float(rank)]), backwards)
    same(out, torch.tensor([3.0, 2, 1, 0]))

    if rank > 0:
        assert sum_of_ranks(dist.new_group([1, 2, 3], use_local_synchronization=True)) == 6


@on_ranks(2, backend=None)
def test_groups_that_were_formed_apart_can_merge(rank):
    dist.init_process_group("selvedge", store=dist.HashStore(), rank=0, world_size=1)
    merged = dist.group.WORLD.merge_remote_group(store(), 2, timedelta(seconds=60), "merged")
    merged.allreduce([tensor := torch.tensor(rank + 1)]).wait()
    assert tensor.item() == 3
    merged.shutdown()


@on_ranks(2, backend=None)
def test_a_group_may_be_bound_to_the_cpu(rank):
    cpu = torch.device("cpu", 0)
    dist.init_process_group("selvedge", store=store(), rank=rank, world_size=2, device_id=cpu)
    alone = dist.new_group([1])
    assert rank == 0 or sum_of_ranks(alone) == 1
    assert sum_of_ranks() == 1


@on_ranks(2, backend="gloo")
def test_it_can_serve_a_subgroup_of_gloos(rank):
    group = dist.new_group(backend="cpu:selvedge")
    assert dist.get_backend_impl(group).name() == "selvedge"
    assert sum_of_ranks(group) == 1


@on_ranks(2)
def test_a_group_has_the_backends_name_and_can_share_with_another_device(rank):
    assert dist.group.WORLD.name() == "selvedge"
    mixed = dist.new_group(backend="cpu:selvedge,cuda:gloo")
    names = [dist.get_backend_impl(mixed, torch.device(it)).name() for it in ("cpu", "cuda")]
    assert names == ["selvedge", "gloo"]
    assert sum_of_ranks(mixed) == 1


@on_ranks(2, backend=None)
def test_pytorchs_debugging_wrapper_works(rank):
    dist.set_debug_level(dist.DebugLevel.DETAIL)
    init(rank, 2)
    assert sum_of_ranks() == 1
    dist.monitored_barrier()


@on_ranks(2)
def test_data_loader_workers_can_be_forked(rank):
    numbers = torch.arange(8)
    loader = torch.utils.data.DataLoader(numbers, 2, num_workers=2, multiprocessing_context="fork")
    for _ in range(2):
        sums = [dist.all_reduce(it, async_op=True).get_future().wait()[0] for it in loader]
        same(torch.cat(sums), 2 * numbers)
