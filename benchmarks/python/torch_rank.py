"""What each of two ranks does for `torch_collectives.py`. Each row gives seconds for one call."""

import os
import signal
import time
from collections.abc import Callable
from statistics import median

import torch
import torch.distributed as dist
from torch import nn

MIB = 1 << 20
BATCHES = 7


def timed(calls: int, prepare: Callable[[], object], call: Callable[[], object]) -> float:
    """The median batch, after one to warm up."""
    means = []
    for _ in range(BATCHES + 1):
        prepare()
        dist.barrier()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        means.append((time.perf_counter() - start) / calls)
    return median(means[1:])


def check(actual: torch.Tensor, expected: torch.Tensor) -> None:
    if not torch.equal(actual, expected):
        raise RuntimeError(f"the result is {actual}, and should be {expected}")


def numbers(size: int, rank: int) -> torch.Tensor:
    return (torch.arange(size // 4) % 251 + rank).float()


def all_reduce(size: int, calls: int, *, async_op: bool = False) -> float:
    own = numbers(size, dist.get_rank())
    tensor = own.clone()

    def call() -> None:
        if work := dist.all_reduce(tensor, async_op=async_op):
            work.wait()

    seconds = timed(calls, lambda: tensor.copy_(own), call)
    # Each call after the first doubles the sum, which floats do exactly.
    check(tensor, (numbers(size, 0) + numbers(size, 1)) * 2.0 ** (calls - 1))
    return seconds


def all_to_all(size: int, calls: int) -> float:
    rank = dist.get_rank()
    data, out = numbers(size, rank), torch.empty(size // 4)
    seconds = timed(calls, out.zero_, lambda: dist.all_to_all_single(out, data))
    check(out, torch.cat([numbers(size, sender).chunk(2)[rank] for sender in range(2)]))
    return seconds


def training_step() -> float:
    """Forward, backward and SGD, on 16 MiB of weights and 32 samples for each rank."""
    torch.manual_seed(0)
    layers = [it for _ in range(4) for it in (nn.Linear(1024, 1024, bias=False), nn.ReLU())]
    network = nn.Sequential(*layers)
    model = nn.parallel.DistributedDataParallel(network)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    samples = torch.randn(2, 32, 1024)

    def step() -> None:
        optimizer.zero_grad()
        model(samples[dist.get_rank()]).square().mean().backward()
        optimizer.step()

    seconds = timed(3, lambda: None, step)
    weights = [*network.parameters()]
    optimizer.zero_grad()
    expected = [torch.autograd.grad(network(it).square().mean(), weights) for it in samples]
    model(samples[dist.get_rank()]).square().mean().backward()
    for weight, first, second in zip(weights, *expected, strict=True):
        torch.testing.assert_close(weight.grad, (first + second) / 2, rtol=1e-5, atol=1e-12)
    return seconds


def notice_of_death() -> float:
    """From just before rank 1 is killed until rank 0 has its exception."""
    dist.barrier()
    start = time.perf_counter()
    if dist.get_rank() == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    try:
        dist.all_reduce(torch.ones(2))
    except RuntimeError:
        return time.perf_counter() - start
    raise RuntimeError("an all-reduce with a killed rank succeeded")


ROWS: dict[str, Callable[[], float]] = {
    "all-reduce-8": lambda: all_reduce(8, 100),
    "all-reduce-8-async": lambda: all_reduce(8, 100, async_op=True),
    "all-reduce-64K": lambda: all_reduce(64 << 10, 30),
    "all-reduce-16M": lambda: all_reduce(16 * MIB, 4),
    "all-to-all-4M": lambda: all_to_all(4 * MIB, 15),
    "ddp-step-16M": training_step,
    # The last, since rank 1 does not survive it.
    "killed-rank": notice_of_death,
}
