import asyncio
import gc
import os
import random

import pytest
import selvedge


def test_operations_are_coroutines(pair):
    async def main():
        async with asyncio.TaskGroup() as group:
            receives = [group.create_task(pair.b.receive_async(tag)) for tag in range(200)]
            await asyncio.sleep(0)
            await asyncio.gather(*(pair.to_b.send_async(bytes([it]), it) for it in range(200)))
        return [it.result().data[0] for it in receives]

    assert asyncio.run(main()) == list(range(200))


def test_cancelling_a_task_withdraws_its_send(pair):
    async def main():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(pair.to_b.send_async(bytes(1 << 22)), 0.02)
        await pair.to_b.send_async(b"next")
        await pair.to_b.flush_async()
        return await pair.b.receive_async()

    assert asyncio.run(main()).data == b"next"


def test_cancelled_receives_lose_and_reorder_nothing(pair):
    chance = random.Random(1)

    async def send():
        for number in range(500):
            await pair.to_b.send_async(number.to_bytes(2) * chance.choice([1, 300_000]))
            await asyncio.sleep(0)

    async def main():
        sender, got, buffer = asyncio.create_task(send()), [], bytearray(600_000)
        while len(got) < 500:
            task = asyncio.create_task(pair.b.receive_into_async(buffer))
            if chance.random() < 0.5:
                for _ in range(chance.randrange(3)):
                    await asyncio.sleep(0)
                task.cancel()
            await asyncio.wait([task])
            if not task.cancelled():
                got.append(int.from_bytes(buffer[: task.result().size][-2:]))
            buffer[:2] = b"\xff\xff"
        await sender
        return got

    assert asyncio.run(main()) == list(range(500))


def test_every_kind_of_wait_times_out_and_lets_the_loop_run(pair):
    async def main():
        listener, service = pair.b.bind(), pair.b.serve(1)
        stream = await pair.to_b.open_stream_async(listener.port)
        with await listener.accept_async():
            waits = pair.b.receive_async, listener.accept_async, service.accept_async
            for wait in (*waits, stream.read_async):
                tick = asyncio.create_task(asyncio.sleep(0))
                with pytest.raises(selvedge.TimedOut):
                    await wait(timeout=0.2)
                assert tick.done()

    asyncio.run(main())


def test_cancelling_the_operation_wakes_its_task(pair):
    async def main():
        listener = pair.b.bind()
        for operation in (pair.b.receive_async(), listener.accept_async()):
            task = asyncio.create_task(operation)
            await asyncio.sleep(0.01)
            assert not operation.done()
            operation.cancel()
            with pytest.raises(selvedge.Cancelled):
                await task

    asyncio.run(main())


def test_one_task_at_a_time_awaits_an_operation(pair):
    async def main():
        receive = pair.b.receive_async()
        first = asyncio.create_task(receive)
        await asyncio.sleep(0.01)
        with pytest.raises(RuntimeError, match="another task"):
            await receive
        pair.to_b.send(b"x")
        assert (await first).data == b"x"

    asyncio.run(main())


def test_workers_and_loops_come_and_go_and_leave_no_descriptor():
    async def main():
        async with selvedge.Worker(devices="lo") as worker:
            receive = asyncio.create_task(worker.receive_async())
            await asyncio.sleep(0)
            await worker.peer(worker.address).send_async(b"x")
            assert (await receive).data == b"x"
        assert worker.closed

    def descriptors_after(runs):
        for _ in range(runs):
            asyncio.run(main())
        gc.collect()
        return len(os.listdir("/proc/self/fd"))  # noqa: PTH208

    assert descriptors_after(1) == descriptors_after(20)
