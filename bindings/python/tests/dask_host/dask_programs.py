"""Programs that the tests run as processes: `python dask_programs.py NAME ARGUMENT...`."""

import asyncio
import gc
import inspect
import logging
import os
import sys

import numpy as np
import psutil
from dask_support import LOOPBACK, echo, until
from distributed import Client, LocalCluster
from distributed.comm import connect, listen
from distributed.protocol import to_serialize


async def serve(address=LOOPBACK):
    async with listen(address, echo, deserialize=False) as listener:
        print("listening", listener.listen_address, listener.contact_address)
        await asyncio.Future()


async def ask(*addresses):
    for address in addresses:
        comm = await connect(address)
        await comm.write("hello")
        print("answer", await comm.read())
        await comm.close()


async def wait_for_a_message(address):
    comm = await connect(address)
    print("connected by", comm.extra_info["transport"])
    await comm.read()


async def write_and_exit(address):
    comm = await connect(address)
    await comm.write(to_serialize(np.arange(1 << 20)))
    for number in range(500):
        await comm.write(number)
    await comm.close()


def ask_across_a_fork(address):
    loop = asyncio.new_event_loop()
    comm = loop.run_until_complete(connect(address))
    if (child := os.fork()) == 0:
        del comm
        gc.collect()
        asyncio.run(ask(address))
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0
    loop.run_until_complete(comm.write("parent"))
    print("answer", loop.run_until_complete(comm.read()))


async def churn():
    """Ends comms in every way, and waits until nothing of them is left."""
    from selvedge.dask._channel import Channel

    array = np.ones(100_000, "u1")
    accepted = asyncio.Queue()

    async def use(address, way):
        near = await connect(address)
        far = await accepted.get()
        for end in near, far:
            await end.write(way)
            await end.write(bytes(8000))
            await end.write(to_serialize(array))
        if way == 0:
            await asyncio.gather(near.close(), far.close())
        elif way == 1:
            near.abort()
            await far.close()
        elif way == 2:
            await near.read()
            await near.read()
            read = asyncio.create_task(near.read())
            await asyncio.sleep(0)
            read.cancel()
            await asyncio.wait([read])

    async def batch(listener, count):
        for number in range(count):
            await use(listener.contact_address, number % 4)

    def left():
        gc.collect()
        channels = sum(isinstance(it, Channel) for it in gc.get_objects())
        return channels, process.num_threads(), process.num_fds()

    process = psutil.Process()
    _, threads, descriptors = left()
    # This loop gets one descriptor, by which operations wake it. Two closed comms are kept.
    at_rest = 2, threads, descriptors + 1
    async with listen(LOOPBACK, accepted.put) as lasting:
        # This comm keeps two workers and their link, and with them any message that is left over.
        keeper = await connect(lasting.contact_address)
        kept = await accepted.get()
        await batch(lasting, 100)
        await until(lambda: left()[0] == 2)
        memory = process.memory_info().rss
        await batch(lasting, 2000)
        await until(lambda: left()[0] == 2)
        print("grew", process.memory_info().rss - memory)
    for _ in range(20):
        async with listen(LOOPBACK, accepted.put) as brief:
            await batch(brief, 4)
    keeper.abort()
    await kept.close()
    await until(lambda: left() == at_rest)


def leave_a_cluster_open(processes):
    global client
    cluster = LocalCluster(
        protocol="selvedge://",
        host="127.0.0.1",
        processes=processes == "processes",
        n_workers=2,
        threads_per_worker=1,
        dashboard_address="127.0.0.1:0",
        silence_logs=logging.ERROR,
    )
    client = Client(cluster)
    print("answer", sum_across_workers(client))


def sum_across_workers(client):
    one, other = client.nthreads()
    array = client.submit(np.arange, 1 << 20, workers=[one])
    return client.submit(np.sum, array, workers=[other]).result()


def use_cluster(scheduler_file):
    with Client(scheduler_file=scheduler_file) as client:
        client.wait_for_workers(2)
        print("workers", *sorted(client.nthreads()))
        print("answer", sum_across_workers(client))
        client.shutdown()


if __name__ == "__main__":
    result = globals()[sys.argv[1]](*sys.argv[2:])
    if inspect.iscoroutine(result):
        asyncio.run(result)
