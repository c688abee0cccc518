"""PyTorch's layers above the backend. Each must give what one process would."""

import copy

from .ranks import dist, on_ranks, same, torch

nn = torch.nn
SIZE = 2


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 64), nn.Tanh(), nn.Linear(64, 3))


def train(model, inputs):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(4):
        optimizer.zero_grad()
        model(inputs).square().mean().backward()
        optimizer.step()
    return [*model.parameters()]


@on_ranks(SIZE)
def test_distributed_data_parallel_matches_one_process(rank):
    alone = network()
    inputs = torch.randn(SIZE, 5, 8)
    shared = nn.parallel.DistributedDataParallel(copy.deepcopy(alone), bucket_cap_mb=0.001)
    torch.testing.assert_close(train(shared, inputs[rank]), train(alone, inputs))


@on_ranks(SIZE)
def test_sparse_gradients_match_one_process(rank):
    torch.manual_seed(0)
    alone = nn.Embedding(20, 4, sparse=True)
    inputs = torch.randint(20, (SIZE, 6))
    shared = nn.parallel.DistributedDataParallel(copy.deepcopy(alone))
    torch.testing.assert_close(train(shared, inputs[rank]), train(alone, inputs))


@on_ranks(SIZE)
def test_power_sgd_matches_gloo(rank):
    from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook as power

    results = []
    for group in dist.group.WORLD, dist.new_group(backend="gloo"):
        model = nn.parallel.DistributedDataParallel(network(), process_group=group)
        state = power.PowerSGDState(group, start_powerSGD_iter=2)
        model.register_comm_hook(state, power.powerSGD_hook)
        results.append(train(model, torch.randn(SIZE, 5, 8)[rank]))
    torch.testing.assert_close(*results)


@on_ranks(4)
def test_fully_sharded_training_on_a_mesh_matches_one_process(rank):
    from torch.distributed.fsdp import fully_shard

    mesh = dist.init_device_mesh("cpu", (2, 2), mesh_dim_names=("replicas", "shards"))
    assert dist.get_backend(mesh.get_group("shards")) == "selvedge"
    alone = network()
    inputs = torch.randn(4, 5, 8)
    shared = copy.deepcopy(alone)
    for module in shared[0], shared:
        fully_shard(module, mesh=mesh)
    trained = [it.full_tensor() for it in train(shared, inputs[rank])]
    torch.testing.assert_close(trained, train(alone, inputs))


@on_ranks(SIZE)
def test_functional_collectives_work(rank):
    from torch.distributed import _functional_collectives as functional

    world, own = dist.group.WORLD, torch.arange(4.0) + rank
    same(functional.all_reduce(own, "avg", world).wait(), torch.arange(4.0) + 0.5)
    gathered = functional.all_gather_single(own, 0, world).wait()
    same(gathered, torch.tensor([0.0, 1, 2, 3, 1, 2, 3, 4]))
    scattered = functional.reduce_scatter_single(own, "sum", 0, world).wait()
    same(scattered, torch.tensor([1.0, 3]) + 4 * rank)
    swapped = functional.all_to_all_single(own, None, None, world).wait()
    same(swapped, torch.tensor([0.0, 1, 1, 2]) + 2 * rank)


@on_ranks(SIZE)
def test_a_compiled_function_keeps_its_collective(rank):
    @torch.compile(backend="aot_eager", fullgraph=True)
    def total(tensor):
        doubled = 2 * tensor
        dist.all_reduce(doubled, group=dist.group.WORLD)
        return doubled + 1

    same(total(torch.ones(2)), torch.full((2,), 5.0))
