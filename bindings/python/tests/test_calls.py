import asyncio
import contextlib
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


@pytest.mark.parametrize("size", [8, 32 << 20])
@pytest.mark.parametrize("end", ["timeout", "cancel", "close", "late close", "drop"])
def test_a_read_that_gives_no_result_can_be_made_again(pair, size, end):
    data = os.urandom(size)
    with pair.b.serve(1) as service:
        reply = pair.to_b.call_async(1, data)
        call = service.accept()
        buffer = bytearray(size + 1)
        read = call.read_into_async(buffer, timeout=0 if end == "timeout" else None)
        if end == "drop":
            del read
        else:
            while end == "late close" and buffer[:size] != data:
                pair.b.probe()
            if end != "timeout":
                # `close` is what a cancelled task does to the operation that it awaits.
                read.cancel() if end == "cancel" else read.close()
            with contextlib.suppress(selvedge.TimedOut, selvedge.Cancelled):
                read.wait()
                assert buffer[:size] == data and "close" not in end
                return
        parts = [bytearray(3), bytearray(size)]
        assert call.read_into(parts) == size and b"".join(parts)[:size] == data
        with pytest.raises(selvedge.InvalidInput, match="read it once"):
            call.read()
        call.reply(b"read")
        assert reply.wait(30) == b"read"


def test_a_read_that_fails_after_the_reply_lets_the_caller_go(pair):
    with pair.b.serve(1) as service:
        reply = pair.to_b.call_async(1, bytes(32 << 20))
        call = service.accept()
        read = call.read_async(timeout=0)
        call.reply(b"early")
        read.cancel()
        assert reply.wait(30) == b"early"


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
