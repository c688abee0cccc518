"""A comm's promises, with both ends in this process."""

# ruff: noqa: E402

import asyncio
import gc
import os
import struct
import weakref

import pytest
from dask_support import LOOPBACK, echo, in_loop, need, pair, until

need("distributed", "numpy")

import dask
import numpy as np
import selvedge
from distributed.comm import CommClosedError, connect, listen, parse_address
from distributed.protocol import Serialized, to_serialize
from distributed.system import MEMORY_LIMIT
from selvedge.dask import _wire


def noise(size):
    return np.frombuffer(os.urandom(size), "u1").copy()


@in_loop
async def test_arrays_arrive_whole_writable_and_in_order(transport):
    grid = np.arange(600_000.0).reshape(1000, 600)
    sizes = 0, 1, _wire.LONG - 1, _wire.LONG, 5_000_001
    messages = [[noise(size)] for size in sizes]
    messages += [[grid, grid.T, grid[::3, ::7]], [noise(size) for size in range(0, 200_000, 999)]]
    async with pair() as (near, far):
        assert (near.extra_info["transport"] == "shm") == (transport == "shm")
        # No write waits for the reader.
        for arrays in messages:
            size = await near.write([to_serialize(array) for array in arrays])
            assert size > sum(array.nbytes for array in arrays)
        for arrays in messages:
            for got, array in zip(await far.read(), arrays, strict=True):
                assert np.array_equal(got, array)
                assert got.flags.writeable and got.flags.aligned


@in_loop
async def test_comms_on_one_link_keep_apart_and_an_unread_one_holds_up_no_other(transport):
    async def converse(address, number):
        comm = await connect(address)
        for size in 10, 300_000, 10:
            await comm.write(to_serialize(np.full(size, number, "u1")))
            assert np.array_equal(await comm.read(), np.full(size, number, "u1"))
        await comm.close()

    async def serve(comm):
        async for message in messages_of(comm):
            await comm.write(to_serialize(message))

    async with listen(LOOPBACK, serve) as listener:
        unread = await connect(listener.contact_address)
        # More than a worker keeps for one peer.
        for number in range(2000):
            await unread.write([number, bytes(12_000)])
        await asyncio.gather(*(converse(listener.contact_address, n) for n in range(50)))
        assert [(await unread.read())[0] for _ in range(2000)] == list(range(2000))
        await unread.close()


async def messages_of(comm):
    while True:
        try:
            yield await comm.read()
        except CommClosedError:
            return


@in_loop
async def test_a_comm_that_does_not_deserialize_forwards_what_it_gets():
    array = noise(1 << 20)
    async with listen(LOOPBACK, echo, deserialize=False) as listener:
        for deserialize in True, False:
            comm = await connect(listener.contact_address, deserialize=deserialize)
            await comm.write([to_serialize(array)])
            (got,) = await comm.read()
            assert np.array_equal(got, array) if deserialize else isinstance(got, Serialized)
            await comm.close()


@in_loop
async def test_compressed_shards_are_joined_again():
    array = np.concatenate([np.zeros(3 << 20, "u1"), noise(3 << 20)])
    with dask.config.set({"distributed.comm.shard": "1MiB"}):
        async with pair() as (near, far):
            near.handshake_options["compression"] = "zlib"
            assert await near.write(to_serialize(array)) < 4 << 20
            assert np.array_equal(await far.read(), array)


@in_loop
async def test_each_end_knows_both_addresses():
    async with pair() as (near, far):
        assert (near.local_address, near.peer_address) == (far.peer_address, far.local_address)
        assert near.peer_address.startswith(LOOPBACK)
        assert near.same_host and far.same_host


@pytest.mark.parametrize("writer_listens", [False, True])
@in_loop
async def test_what_was_written_before_a_close_is_delivered(transport, writer_listens):
    array = noise(8 << 20)
    async with pair() as ends:
        writer, reader = reversed(ends) if writer_listens else ends
        await writer.write(to_serialize(array))
        for number in range(100):
            await writer.write(number)
        closing = asyncio.create_task(writer.close())
        await until(writer.closed)
        assert not reader.closed()
        assert np.array_equal(await reader.read(), array)
        await closing
        assert [number async for number in messages_of(reader)] == list(range(100))


@in_loop
async def test_a_short_reply_survives_an_abort(transport):
    async with pair() as (near, far):
        await far.write("OK")
        far.abort()
        assert [message async for message in messages_of(near)] == ["OK"]


@in_loop
async def test_a_cancelled_close_leaves_no_gap_in_the_short_messages(transport):
    async with pair() as (near, far):
        # More than a worker keeps for one peer.
        for number in range(2000):
            await near.write([number, bytes(12_000)])
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(near.close(), 0.05)
        assert [number async for number, _ in messages_of(far)] == list(range(2000))


@in_loop
async def test_an_abort_never_passes_one_message_off_as_another(transport):
    async with pair() as (near, far):
        for number in range(5):
            await near.write([to_serialize(np.full(1 << 20, number + half)) for half in (0, 0.5)])
        near.abort()
        got = [[set(array) for array in arrays] async for arrays in messages_of(far)]
        assert got == [[{number}, {number + 0.5}] for number in range(len(got))]
        assert far.closed()


@in_loop
async def test_both_ends_can_close_with_long_messages_unread(transport):
    async with pair() as ends:
        for end in ends * 3:
            await end.write(to_serialize(noise(2 << 20)))
        await asyncio.gather(*(end.close() for end in ends))
        assert all(end.closed() for end in ends)


@in_loop
async def test_a_close_ends_the_reads_at_both_ends(transport):
    async with pair() as ends:
        reads = [asyncio.create_task(end.read()) for end in ends]
        await asyncio.sleep(0)
        await ends[0].close()
        for end, read in zip(ends, reads, strict=True):
            for call in read, end.read(), end.write(1):
                with pytest.raises(CommClosedError, match="closed it"):
                    await call


@in_loop
async def test_an_idle_comm_notices_that_its_peer_was_dropped():
    async def drop(comm):
        pass

    async with listen(LOOPBACK, drop) as listener:
        comm = await connect(listener.contact_address)
        await until(comm.closed)
        with pytest.raises(CommClosedError, match="the peer closed it"):
            await comm.write(1)


@pytest.mark.parametrize("size", [None, 10, 32 << 20])
@in_loop
async def test_a_cancelled_read_ends_the_comm_and_frees_the_writer(transport, size):
    async with pair() as (near, far):
        read = asyncio.create_task(far.read())
        await asyncio.sleep(0)
        if size:
            near.allow_offload = False
            await near.write(to_serialize(np.ones(size, "u1")))
        read.cancel()
        with pytest.raises(asyncio.CancelledError):
            await read
        assert far.closed()
        await near.close()


@in_loop
async def test_a_cancelled_write_sends_nothing():
    async with pair() as (near, far):
        # Dask serializes a message of this size on another thread.
        write = asyncio.create_task(near.write(to_serialize(np.ones(32 << 20, "u1"))))
        await asyncio.sleep(0)
        write.cancel()
        with pytest.raises(asyncio.CancelledError):
            await write
        await near.write("next")
        assert await far.read() == "next"


@pytest.mark.parametrize("end", ["read", "abort", "cancelled close"])
@in_loop
async def test_a_written_array_is_let_go(transport, end):
    async with pair() as (near, far):
        array = noise(4 << 20)
        await near.write(to_serialize(array))
        array = weakref.ref(array)
        if end == "read":
            assert len(await far.read()) == 4 << 20
        elif end == "abort":
            near.abort()
        else:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(near.close(), 0.01)
        await until(lambda: array() is None or gc.collect(1) < 0)


@in_loop
async def test_a_second_reader_is_refused_and_the_first_goes_on():
    async with pair() as (near, far):
        first = asyncio.create_task(far.read())
        await asyncio.sleep(0)
        with pytest.raises(RuntimeError, match="one reader"):
            await far.read()
        await near.write(1)
        assert await first == 1


def head(*sizes):
    return struct.pack(f"<{len(sizes) + 1}Q", len(sizes), *sizes)


@pytest.mark.parametrize(
    ("head", "body", "cause"),
    [
        (b"", None, "claimed 0 frames"),
        (struct.pack("<Q", 1 << 60), None, f"claimed {1 << 60} frames"),
        (head(100) + b"short", None, "claimed 116 bytes in a head of 21"),
        (head(1) + b"long", None, "claimed 17 bytes in a head of 20"),
        (head(MEMORY_LIMIT, _wire.LONG), None, "use smaller chunks"),
        (head(_wire.LONG), b"short", "and sent 5"),
        (head(_wire.LONG), bytes(_wire.LONG + 1), "cut to"),
    ],
    ids=["empty", "count", "too short", "too long", "memory", "short body", "long body"],
)
@in_loop
async def test_false_sizes_end_that_comm(head, body, cause):
    async with pair() as (near, far):
        peer, tag = near._channel._peer, near._channel._tag
        peer.send_async(head, tag, immediate=_wire.HEAD)
        if body:
            peer.send_async(body, tag, immediate=_wire.BODY)
        with pytest.raises(CommClosedError, match=cause):
            await far.read()
        await until(near.closed)


@pytest.mark.parametrize(
    "request_",
    [b"\xff", b"dask 2\n127.0.0.1:0\n127.0.0.1:1", b"dask 1\nlocalhost:0\n127.0.0.1:1"],
)
@in_loop
async def test_a_bad_request_is_refused_and_the_listener_goes_on(request_):
    async with listen(LOOPBACK, echo) as listener, selvedge.Worker() as worker:
        peer = await worker.dial_async(parse_address(listener.contact_address)[1])
        await peer.send_async(request_, _wire.OPEN, immediate=7)
        assert (await peer.receive_async(7)).immediate == _wire.END
        comm = await connect(listener.contact_address)
        await comm.write(1)
        assert await comm.read() == 1
        await comm.close()
