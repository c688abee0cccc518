import os
import signal
import socket
import time

import pytest
import selvedge

WAITS = {
    "receive": "worker.receive()",
    "operation": "worker.receive_async().wait()",
    "send": "me.send(bytes(1 << 22))",
    "stream": "me.open_stream(listener.port).read()",
    "service": "next(worker.serve(1))",
    "team": "selvedge.Job(worker, 0, [worker.address, other.address]).team().barrier()",
    "join": "worker.join()",
    "asyncio": "asyncio.run(worker.receive_async())",
}


def rank_environment(rank, size, port):
    seat = {"RANK": rank, "WORLD_SIZE": size, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    return os.environ | {name: str(value) for name, value in seat.items()}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def output_of(process):
    output, errors = process.communicate(timeout=60)
    assert (process.returncode, errors) == (0, "")
    return output.split()


@pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)
def test_a_wait_lets_other_threads_run_and_ctrl_c_ends_it(script, wait):
    text = f"""
        import asyncio, signal, threading, selvedge
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with selvedge.Worker(devices="lo") as worker, selvedge.Worker(devices="lo") as other:
            me, listener = worker.peer(worker.address), worker.bind()
            try:
                threading.Timer(0.2, print, ["waiting"]).start()
                {wait}
            except KeyboardInterrupt:
                me.send(b"usable")
                print(worker.receive().data.decode())
    """
    process = script(text, env=rank_environment(0, 2, free_port()))
    assert process.stdout.readline() == "waiting\n"
    process.send_signal(signal.SIGINT)
    assert output_of(process) == ["usable"]


@pytest.mark.parametrize("transports", ["shm", "tcp"])
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing_children_deliver_what_they_sent(script, method, transports):
    text = """
        import multiprocessing, sys, warnings, selvedge

        def child(address):
            global worker
            worker = selvedge.Worker(transports=sys.argv[2], devices="lo")
            peer = worker.peer(address)
            for _ in range(100):
                peer.send_async(bytes(50_000))

        if __name__ == "__main__":
            warnings.simplefilter("ignore", DeprecationWarning)
            with selvedge.Worker(devices="lo") as parent:
                context = multiprocessing.get_context(sys.argv[1])
                for _ in range(2):
                    context.Process(target=child, args=[parent.address]).start()
                print(sum(len(parent.receive(timeout=30).data) for _ in range(200)))
                print(*sorted(parent.next_event(timeout=30).kind for _ in range(4)))
    """
    expected = ["10000000", "arrived", "arrived", "closed", "closed"]
    assert output_of(script(text, method, transports)) == expected


def test_a_forked_child_gets_errors_from_what_it_inherits_and_harms_nothing(script):
    text = """
        import os, sys, warnings, selvedge
        warnings.simplefilter("ignore", DeprecationWarning)
        worker = selvedge.Worker(devices="lo")
        me, service, listener = worker.peer(worker.address), worker.serve(1), worker.bind()
        stream, buffer = me.open_stream(listener.port), bytearray(5)
        regions = worker.allocate_region(8), worker.register_region(bytearray(8))
        receive, dropped = worker.receive_into_async(buffer), worker.receive_into_async(buffer)
        if os.fork() == 0:
            uses = receive.wait, worker.receive, service.accept, listener.accept, stream.read
            for use in *uses, worker.join, lambda: memoryview(regions[0]), lambda: me.send(b""):
                try:
                    use()
                    print(use)
                except selvedge.InvalidInput as error:
                    assert "fork" in str(error), error
            del dropped
            sys.exit()
        assert os.wait()[1] == 0
        me.send(b"alive")
        receive.wait()
        print(buffer.decode(), len(me.region(regions[1].key).get(8)))
    """
    assert output_of(script(text)) == ["alive", "8"]


def test_an_exit_delivers_and_is_quiet_with_threads_waiting(script):
    text = """
        import atexit, sys, threading
        atexit.register(lambda: peer.send_async(bytes(1 << 22), 1))
        import selvedge
        worker = selvedge.Worker(devices="lo")
        peer, region = worker.peer(sys.argv[1]), worker.register_region(bytearray(8))
        for wait in worker.receive, worker.serve(1).accept, worker.bind().accept:
            threading.Thread(target=wait, daemon=True).start()
    """
    with selvedge.Worker(devices="lo") as worker:
        process = script(text, worker.address)
        assert worker.next_event(timeout=30).kind == "arrived"
        time.sleep(0.2)
        assert worker.receive(1, timeout=30).data == bytes(1 << 22)
        assert worker.next_event(timeout=30).kind == "closed"
        assert output_of(process) == []


def test_ranks_join_and_survivors_name_a_killed_one(script):
    text = """
        import array, os, signal, selvedge
        with selvedge.Worker(devices="lo") as worker:
            team = worker.join(timeout=30).team()
            total = array.array("q", [team.rank])
            team.all_reduce(total)
            if team.rank == 1:
                for rank in 0, 2:
                    team.peer(rank).receive()
                os.kill(os.getpid(), signal.SIGKILL)
            team.peer(1).send(b"")
            try:
                team.barrier()
            except selvedge.PeerFailed as error:
                print(total[0], team.broken_by, "rank 1" in str(error))
            team.subset([0, 2]).barrier()
    """
    port = free_port()
    ranks = [script(text, env=rank_environment(rank, 3, port)) for rank in range(3)]
    for survivor in ranks[::2]:
        assert survivor.communicate(timeout=60)[0].split() == ["3", "1", "True"]
        assert survivor.returncode == 0
