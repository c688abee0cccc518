import asyncio
import os
import threading

import numpy as np
import pytest
import selvedge


@pytest.mark.parametrize("size", [0, 8, 3 << 20])
def test_a_thread_serves_until_its_service_closes(pair, size):
    def serve():
        for call in service:
            call.reply([call.header, call.read()] if call.header else call.read())

    data = os.urandom(size)
    with pair.b.serve(1) as service:
        server = threading.Thread(target=serve)
        server.start()
        assert pair.to_b.call(1, data, header=b"head") == b"head" + data
        assert pair.to_b.call(1, data) == data
    server.join()
    with pytest.raises(selvedge.Declined):
        pair.to_b.call(1)


def test_a_task_serves_many_callers_in_place(pair):
    async def serve():
        async for call in service:
            values = np.empty(call.size // 8)
            assert await call.read_into_async(values) == call.size
            values *= 2
            call.reply(values)
            values[:] = 0

    async def main():
        server = asyncio.create_task(serve())
        calls = [pair.to_b.call_async(2, np.full(1 << it, 1.5)) for it in range(20)]
        replies = await asyncio.gather(*calls)
        service.close()
        await server
        return replies

    service = pair.b.serve(2)
    assert asyncio.run(main()) == [np.full(1 << it, 3.0).tobytes() for it in range(20)]


@pytest.mark.parametrize("size", [1, 3 << 20])
def test_no_caller_waits_for_good(pair, size):
    service = pair.b.serve(1)
    dropped, failed, unread, queued = (pair.to_b.call_async(1, bytes(size)) for _ in range(4))
    service.accept()
    with pytest.raises(selvedge.InvalidInput, match="give more"), service.accept() as call:
        call.read_into(bytearray())
    service.accept().reply(b"not read")
    service.close()
    assert unread.wait(30) == b"not read"
    for declined in (dropped, failed, queued):
        with pytest.raises(selvedge.Declined):
            declined.wait(30)


def test_an_id_is_served_once_and_a_call_answered_once(pair):
    with pair.b.serve(1) as service:
        with pytest.raises(selvedge.InvalidInput, match="served already"):
            pair.b.serve(1)
        reply = pair.to_b.call_async(1)
        call = service.accept()
        call.reply()
        with pytest.raises(selvedge.InvalidInput, match="answered already"):
            call.reply()
        assert (reply.wait(), call.peer) == (b"", pair.to_a)
    waiting = (service := pair.b.serve(1)).accept_async()
    pair.b.close()
    with pytest.raises(selvedge.Closed):
        waiting.wait(30)


def test_a_service_that_falls_far_behind_declines_and_then_recovers(pair):
    payload = bytes(16_000)
    with pair.b.serve(1) as service:
        calls = [pair.to_b.call_async(1, payload) for _ in range(17_000)]
        with pytest.raises(selvedge.Declined):
            calls[-1].wait(60)
        service.accept().reply(b"first")
        assert calls[0].wait(30) == b"first"
        again = pair.to_b.call_async(1, payload, header=b"again")
        while not (call := service.accept()).header:
            call.reply()
        call.reply(b"served")
        assert again.wait(30) == b"served"
