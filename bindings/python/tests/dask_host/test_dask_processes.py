"""Comms whose peers are other processes, which die, fork and exit."""

# ruff: noqa: E402

import asyncio
import signal

import pytest
from dask_support import LOOPBACK, in_loop, need, until

need("distributed", "numpy")

import numpy as np
from distributed.comm import CommClosedError, connect, listen
from distributed.protocol import to_serialize


def serve(start):
    server = start("dask_programs.py", "serve")
    return server, server.line_with("listening").split()[-1]


@in_loop
async def test_a_killed_peer_ends_idle_reading_and_closing_comms(start, transport):
    server, address = serve(start)
    idle, reading, closing = [await connect(address) for _ in range(3)]
    server.process.send_signal(signal.SIGSTOP)
    await closing.write(to_serialize(np.ones(8 << 20, "u1")))
    read, close = asyncio.create_task(reading.read()), asyncio.create_task(closing.close())
    await asyncio.sleep(0)
    server.process.kill()
    with pytest.raises(CommClosedError, match=address):
        await read
    await close
    await until(idle.closed)
    with pytest.raises(CommClosedError):
        await idle.write(1)


@in_loop
async def test_messages_outlive_a_writer_that_closes_and_exits(start, transport):
    accepted = asyncio.Queue()
    async with listen(LOOPBACK, accepted.put) as listener:
        writer = start("dask_programs.py", "write_and_exit", listener.contact_address)
        comm = await accepted.get()
    assert np.array_equal(await comm.read(), np.arange(1 << 20))
    assert writer.finish() == ""
    assert [await comm.read() for _ in range(500)] == list(range(500))
    with pytest.raises(CommClosedError):
        await comm.read()


def test_a_forked_child_connects_anew_and_leaves_its_parents_comms_alone(start):
    _, address = serve(start)
    program = start(
        "-Wignore::DeprecationWarning", "dask_programs.py", "ask_across_a_fork", address
    )
    assert program.finish() == "answer hello\nanswer parent\n"


def test_thousands_of_comms_leave_no_threads_descriptors_or_messages(start):
    growth = int(start("dask_programs.py", "churn").finish().removeprefix("grew"))
    # The short messages that nobody read come to 28 MB.
    assert growth < 8 << 20


@pytest.mark.parametrize("workers", ["processes", "threads"])
def test_a_local_cluster_that_is_left_open_exits_quietly(start, workers):
    output = start("dask_programs.py", "leave_a_cluster_open", workers).finish()
    assert output == f"answer {sum(range(1 << 20))}\n"
