#!/usr/bin/env python3
"""Times Dask on `selvedge://` beside `tcp://`, with a cluster of two worker processes for each.

Both clusters run the same code, in turns, and every result is checked. A ratio is TCP's time over
Selvedge's in one round, so above 1 Selvedge is faster. It needs selvedge, distributed and numpy,
and for the shuffle pandas and pyarrow. All traffic is on loopback.
"""

# Dask and pandas are only partly annotated.
# mypy: disable-error-code="no-untyped-call, import-untyped"

from __future__ import annotations

import argparse
import contextlib
import logging
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from distributed import Client, LocalCluster

PROTOCOLS = "tcp", "selvedge"


def make_array(size: int, first: int) -> Any:
    return np.arange(first, first + size // 8, dtype="i8")


def is_intact(array: Any, size: int, first: int) -> bool:
    return bool(np.array_equal(array, make_array(size, first)))


def check(is_right: bool, what: str) -> None:
    if not is_right:
        raise SystemExit(f"{what} gave a wrong result")


def transfer(size: int, client: Any) -> float:
    """From submitting a task whose input is on the other worker, until that task is done."""
    source, target = client.nthreads()
    first = time.time_ns()
    array = client.submit(make_array, size, first, workers=[source])
    check(array.exception() is None, "making an array")
    start = time.perf_counter()
    length = client.submit(len, array, workers=[target])
    error = length.exception()
    elapsed = time.perf_counter() - start
    check(error is None, "a transfer")
    check(target in client.who_has([array])[array.key], "a transfer")
    check(client.submit(is_intact, array, size, first, workers=[target]).result(), "a transfer")
    return elapsed


async def echoes(address: str, dask_worker: Any) -> float:
    count, peer = 1000, dask_worker.rpc(address)
    start = time.perf_counter()
    for number in range(count):
        check(await peer.echo(data=number) == number, "an echo")
    return (time.perf_counter() - start) / count


def round_trip(client: Any) -> float:
    """A short call from one worker to the other."""
    source, target = client.nthreads()
    return float(client.run(echoes, target, workers=[source])[source])


def task_by_task(client: Any) -> float:
    """From submitting a trivial task until the client has its result."""
    count, first = 20, time.time_ns()
    start = time.perf_counter()
    for number in range(first, first + count):
        check(client.submit(abs, -number).result() == number, "a task")
    return (time.perf_counter() - start) / count


def many_tasks(client: Any) -> float:
    """500 trivial tasks, and a tree of as many again that sums their results."""
    numbers = range(first := time.time_ns(), first + 500)
    start = time.perf_counter()
    level = client.map(abs, numbers)
    while len(level) > 1:
        level = client.map(sum, [level[i : i + 2] for i in range(0, len(level), 2)])
    total = level[0].result()
    elapsed = time.perf_counter() - start
    check(total == sum(numbers), "a tree of tasks")
    return elapsed


def make_partition(number: int, rows: int, first: int) -> Any:
    import pandas as pd

    values = np.arange(number * rows, (number + 1) * rows)
    return pd.DataFrame({"key": values + first, "value": values})


def shuffle(client: Any) -> float:
    """A peer-to-peer shuffle of 32 MiB in 16 partitions."""
    import dask.dataframe as dd

    rows, count = 1 << 17, 16
    frame = dd.from_map(make_partition, range(count), args=[rows, time.time_ns()])
    sums = frame.shuffle("key", shuffle_method="p2p", force=True).map_partitions(np.sum, axis=0)
    start = time.perf_counter()
    total = client.compute(sums).result()["value"].sum()
    elapsed = time.perf_counter() - start
    check(total == rows * count * (rows * count - 1) // 2, "a shuffle")
    return elapsed


ROWS: dict[str, Callable[[Any], float]] = {
    "transfer-256M": partial(transfer, 256 << 20),
    "transfer-16M": partial(transfer, 16 << 20),
    "round-trip": round_trip,
    "task-by-task": task_by_task,
    "many-tasks": many_tasks,
    "shuffle": shuffle,
}


def settle(client: Any) -> None:
    """Keeps one measurement's clearing up out of the next."""
    while client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)) or any(
        client.run(lambda dask_worker: len(dask_worker.data)).values()
    ):
        time.sleep(0.01)


def compare(name: str, clients: dict[str, Any], rounds: int) -> None:
    times: dict[str, list[float]] = {protocol: [] for protocol in PROTOCOLS}
    for number in range(rounds + 1):
        for protocol in PROTOCOLS if number % 2 else reversed(PROTOCOLS):
            with clients[protocol].as_current():
                elapsed = ROWS[name](clients[protocol])
            settle(clients[protocol])
            # The first round connects and imports.
            if number:
                times[protocol].append(elapsed)
    ratios = [tcp / ours for tcp, ours in zip(*times.values(), strict=True)]
    medians = "".join(f"{statistics.median(it) * 1e3:11.3f} ms" for it in times.values())
    spread = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    print(f"{name:14}{medians}   {spread}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        clients = {}
        for protocol in PROTOCOLS:
            cluster = LocalCluster(
                protocol=f"{protocol}://",
                host="127.0.0.1",
                n_workers=2,
                threads_per_worker=1,
                dashboard_address="127.0.0.1:0",
                silence_logs=logging.ERROR,
            )
            stack.enter_context(cluster)
            clients[protocol] = stack.enter_context(Client(cluster))
        print(f"{'':14}{'tcp://':>14}{'selvedge://':>14}   median ratio (range)")
        for name in options.rows:
            compare(name, clients, options.rounds)


if __name__ == "__main__":
    main()
