import asyncio
import os

import pytest
import selvedge


@pytest.fixture
def ends(pair):
    with pair.b.bind(80) as listener, pair.to_b.open_stream(80) as near, listener.accept() as far:
        assert (far.peer, far.port) == (pair.to_a, 80)
        yield near, far


def test_more_than_a_buffer_crosses_and_then_the_end(ends):
    (near, far), data = ends, os.urandom(5 << 20)

    async def write():
        await near.write_async([data[:3], b"", data[3:]])
        await near.flush_async()
        near.write_eof()

    async def read():
        head, rest = bytearray(1), b""
        assert await far.read_into_async(head) == 1
        middle = await far.readexactly_async(3 << 20)
        while part := await far.read_async(1 << 40):
            rest += part
        return head + middle + rest

    async def main():
        return await asyncio.gather(read(), write())

    assert asyncio.run(main())[0] == data
    far.write(b"back")
    assert near.readexactly(4) == b"back"


def test_an_exact_read_that_fails_loses_nothing(ends):
    near, far = ends
    near.write(b"abc")
    with pytest.raises(selvedge.TimedOut):
        far.readexactly(4, timeout=0.05)
    assert far.read(1) == b"a"
    near.close()
    for size in (3, 1 << 50):
        with pytest.raises(EOFError):
            far.readexactly(size)
    assert (far.read(), far.read()) == (b"bc", b"")
    with pytest.raises(EOFError):
        far.readexactly(1)


def test_an_abort_resets_the_peer(ends):
    near, far = ends
    near.abort()
    with pytest.raises(ConnectionResetError):
        far.read()
    with pytest.raises(selvedge.Closed):
        near.write(b"x")


def test_closing_a_listener_ends_its_accepts_and_frees_its_port(pair):
    with pair.b.bind() as listener:
        accept = listener.accept_async()
    with pytest.raises(selvedge.Closed):
        accept.wait()
    with pytest.raises(selvedge.Unreachable):
        pair.to_b.open_stream(listener.port)
