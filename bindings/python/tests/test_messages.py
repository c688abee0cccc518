import errno
import gc
import os
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import selvedge

LONG = 3 << 20


@pytest.mark.parametrize("size", [0, 8, 70_000, LONG])
def test_a_message_arrives_whole_with_its_labels(pair, size):
    data = os.urandom(size)
    send = pair.to_b.send_async(data, 7, channel=2, immediate=99)
    message = pair.b.receive(channel=2)
    send.wait()
    assert (message.data, message.tag, message.immediate) == (data, 7, 99)
    assert {message.peer} == {pair.to_a}


def test_tags_masks_and_sources_choose_the_message(pair):
    for tag in (0x10, 0x21, 0x30):
        pair.to_b.send(bytes([tag]), tag)
    pair.to_b.flush()
    assert pair.b.probe(0x30).size == 1
    assert pair.b.peer(pair.b.address).probe() is None
    assert pair.to_a.receive(0x20, ignore=0xF).data == b"\x21"
    assert pair.b.receive(0x30, timeout=0).data == b"\x30"
    assert pair.b.receive().tag == 0x10


def test_lists_gather_and_scatter(pair):
    pair.to_b.send([b"ab", bytearray(b""), memoryview(b"cde")])
    parts = bytearray(1), bytearray(5)
    assert pair.b.receive_into(parts).size == 5
    assert parts == (b"a", b"bcde\0")


def test_a_short_buffer_raises_with_the_true_length(pair):
    pair.to_b.send(b"too long")
    with pytest.raises(selvedge.Truncated) as caught:
        pair.b.receive_into(bytearray(3))
    assert (caught.value.size, caught.value.outcome) == (8, "done")


def test_a_timeout_withdraws_the_send_and_is_a_timeout_error(pair):
    with pytest.raises(TimeoutError) as caught:
        pair.to_b.send(b"unwanted", synchronous=True, timeout=0.02)
    assert caught.value.peer == pair.to_b
    assert pickle.loads(pickle.dumps(caught.value)).outcome == caught.value.outcome
    pair.to_b.send(b"next")
    pair.to_b.flush()
    assert pair.b.receive().data == b"next"


@pytest.mark.parametrize("timeout", [float("inf"), 1e18, 1e300, 10**6])
def test_a_vast_timeout_is_none(pair, timeout):
    receive = pair.b.receive_async(timeout=timeout)
    pair.to_b.send(b"x", timeout=timeout)
    assert receive.wait(timeout).data == b"x"


def test_an_operation_outlasts_a_wait_and_keeps_its_result(pair):
    receive = pair.b.receive_async()
    with pytest.raises(selvedge.TimedOut, match="goes on"):
        receive.wait(0.01)
    assert not receive.done()
    pair.to_b.send(b"late")
    assert receive.wait() is receive.wait()
    receive.cancel()
    assert receive.done() and receive.wait().data == b"late"


def test_another_thread_can_cancel_a_wait(pair):
    receive = pair.b.receive_async()
    threading.Timer(0.02, receive.cancel).start()
    with pytest.raises(selvedge.Cancelled):
        receive.wait()


def test_a_dropped_receive_puts_its_message_back_before_its_buffer_is_reused(pair):
    for number in range(100):
        buffer = bytearray(4)
        receive = pair.b.receive_into_async(buffer)
        pair.to_b.send(number.to_bytes(4))
        pair.to_b.flush()
        del receive
        buffer.clear()
        assert pair.b.receive(timeout=30).data == number.to_bytes(4)


def test_threads_share_a_worker(pair):
    def talk(tag):
        for number in range(300):
            pair.to_b.send(number.to_bytes(2), tag)
            assert pair.to_b.receive(tag).data == number.to_bytes(2)

    def echo(tag):
        for _ in range(300):
            pair.to_a.send(pair.b.receive(tag).data, tag)

    with ThreadPoolExecutor(8) as pool:
        for task in [pool.submit(side, tag) for side in (talk, echo) for tag in range(4)]:
            task.result()


def test_closing_ends_waits_and_tells_the_peer(pair):
    own, others = pair.a.receive_async(), pair.to_a.receive_async()
    pair.a.close()
    with pytest.raises(selvedge.Closed, match="worker has been closed"):
        own.wait()
    with pytest.raises(selvedge.Closed):
        pair.to_b.send(b"")
    with pytest.raises(selvedge.PeerClosed):
        others.wait()
    events = [pair.b.next_event(timeout=30) for _ in range(2)]
    assert [(it.kind, it.peer) for it in events] == [("arrived", pair.to_a), ("closed", pair.to_a)]


def test_a_path_says_why(pair):
    path = pair.to_b.path()
    assert path.transport == {"shm": "shm", "tcp": "epoll"}[pair.via]
    assert ("SELVEDGE_TRANSPORTS" in str(path)) == (pair.via == "tcp")


def test_metrics_and_snapshots_show_traffic(pair):
    before = pair.a.metrics_to_prometheus()
    pair.to_b.send(b"x")
    waiting = pair.a.receive_async(0xABC)
    assert "selvedge_" in before and pair.a.metrics_to_prometheus() != before
    assert "0xabc" in pair.a.snapshot()
    waiting.cancel()


def test_a_system_error_has_its_errno_even_when_pickled():
    with selvedge.Worker() as first, selvedge.Worker() as second:
        host, port = first.listen("127.0.0.1:0")
        with pytest.raises(selvedge.System, match=r"^cannot listen") as caught:
            second.listen(f"{host}:{port}")
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (caught.value.errno, copy.errno) == (errno.EADDRINUSE, errno.EADDRINUSE)
    assert str(copy) == str(caught.value)


def test_a_dial_needs_the_listeners_key():
    with selvedge.Worker(key="right") as server, selvedge.Worker(key=b"right") as client:
        host, port = server.listen("127.0.0.1:0")
        client.dial(f"{host}:{port}", timeout=30).send(b"hello")
        assert server.receive().data == b"hello"
        with (
            selvedge.Worker(key="wrong") as other,
            pytest.raises(ConnectionError, match=r"(?i)key"),
        ):
            other.dial(f"{host}:{port}", timeout=30)


def test_keywords_are_settings_as_python_writes_them(monkeypatch, tmp_path):
    monkeypatch.setenv("SELVEDGE_EAGER_MAX", "1k")
    (tmp_path / "key").write_text("secret\n")
    typed = {"transports": ["shm", "tcp"], "kernel_copy": False, "key_file": tmp_path / "key"}
    with selvedge.Worker(eager_max=4096, spin=None, **typed) as worker:
        assert worker.settings["SELVEDGE_EAGER_MAX"] == "4096"
        assert "secret" not in str(worker.settings)
    with pytest.raises(selvedge.InvalidSetting, match="SELVEDGE_SPIN"):
        selvedge.Worker(spin="soon")
    with pytest.raises(ValueError, match=r"(?i)transports"):
        selvedge.Worker(transport="tcp")


def test_an_operation_that_failed_does_not_keep_its_callers_frame_alive(pair):
    def fail(local):
        receive = pair.b.receive_async()
        receive.cancel()
        try:
            receive.wait()
        except selvedge.Cancelled:
            return weakref.ref(local)

    local = fail(set())
    gc.collect()
    assert local() is None
