"""One of ping_pong.py's two ranks. Rank 0 prints each round's times as JSON.

Every contender runs in the same two processes, in short turns, since a virtual machine's cores can
move apart at any moment.
"""

import asyncio
import json
import os
import socket
import sys
import time
from collections.abc import Awaitable, Callable

# First, so that its own libibverbs is the one that is loaded.
import mpi4py.MPI
import selvedge

WORLD = mpi4py.MPI.COMM_WORLD
RANK, OTHER = WORLD.rank, 1 - WORLD.rank
CPUS = sorted(os.sched_getaffinity(0))
PLACES = {"free": CPUS, "apart": [CPUS[RANK]], "together": [CPUS[0]]}


def blocking(
    send: Callable[[bytearray, int], object], receive: Callable[[bytearray, int], object], to: int
) -> Callable[[int], int]:
    """Both libraries take a buffer and one number: a rank for MPI, and a tag for Selvedge."""

    def play(trips: int) -> int:
        ball = bytearray(8)
        if RANK == 0:
            send(ball, to)
        for _ in range(trips):
            receive(ball, to)
            ball[0] = ball[0] + 1 & 255
            send(ball, to)
        if RANK == 1:
            receive(ball, to)
        return ball[0]

    return play


def awaiting(
    loop: asyncio.AbstractEventLoop,
    send: Callable[[bytearray], Awaitable[object]],
    receive: Callable[[bytearray], Awaitable[object]],
) -> Callable[[int], int]:
    async def play(trips: int) -> int:
        ball = bytearray(8)
        if RANK == 0:
            await send(ball)
        for _ in range(trips):
            await receive(ball)
            ball[0] = ball[0] + 1 & 255
            await send(ball)
        if RANK == 1:
            await receive(ball)
        return ball[0]

    return lambda trips: loop.run_until_complete(play(trips))


def connected_socket() -> socket.socket:
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = WORLD.bcast(server.getsockname())
        end = socket.create_connection(address) if RANK else server.accept()[0]
    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    end.setblocking(False)
    return end


def over_streams(loop: asyncio.AbstractEventLoop) -> Callable[[int], int]:
    reader, writer = loop.run_until_complete(asyncio.open_connection(sock=connected_socket()))

    async def send(ball: bytearray) -> None:
        writer.write(ball)

    async def receive(ball: bytearray) -> None:
        ball[:] = await reader.readexactly(8)

    return awaiting(loop, send, receive)


def microseconds(play: Callable[[int], int], place: str, trips: int) -> float:
    """Half a round trip."""
    os.sched_setaffinity(0, CPUS)
    WORLD.Barrier()
    os.sched_setaffinity(0, PLACES[place])
    play(trips // 10)
    start = time.perf_counter()
    count = play(trips)
    seconds = time.perf_counter() - start
    if count != 2 * trips % 256:
        raise RuntimeError(f"the count came back as {count}")
    return seconds / trips / 2 * 1e6


def main() -> None:
    with selvedge.Worker() as worker:
        peer = worker.peer(WORLD.allgather(worker.address)[OTHER])
        loop = asyncio.new_event_loop()
        streams = over_streams(loop)
        turns = {
            "blocking ours": (blocking(peer.send, peer.receive_into, 0), "free", 30_001),
            "blocking apart": (blocking(WORLD.Send, WORLD.Recv, OTHER), "apart", 30_001),
            "asyncio ours": (
                awaiting(loop, peer.send_async, peer.receive_into_async),
                "free",
                5001,
            ),
            **{f"asyncio {place}": (streams, place, 1001) for place in PLACES},
        }
        for _ in range(int(sys.argv[1])):
            times = {name: microseconds(*turn) for name, turn in turns.items()}
            if RANK == 0:
                print(json.dumps(times))


if __name__ == "__main__":
    main()
