"""Addresses, ports, keys and Dask's security settings."""

# ruff: noqa: E402

import asyncio
import contextlib
import errno
import random
import socket
import ssl

import pytest
from dask_support import KEY, LOOPBACK, cannot_run, echo, in_loop, need, pair

need("distributed")

import dask
import psutil
from distributed import Client, Scheduler, Security, Worker
from distributed.comm import (
    CommClosedError,
    connect,
    get_address_host_port,
    get_local_address_for,
    listen,
    resolve_address,
)
from distributed.comm.registry import get_backend
from selvedge.dask._settings import make_worker

LOCAL = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


async def ask(address, message="hello", **options):
    comm = await connect(address, **options)
    try:
        await comm.write(message)
        return await comm.read()
    finally:
        await comm.close()


async def connect_once(address):
    return await get_backend("selvedge").get_connector().connect(address.split("://")[1])


def fixed_port():
    """A free port below those that the kernel hands out, so that it stays free."""
    for port in random.sample(range(10_000, 30_000), 100):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("no port is free")


def test_addresses_are_read_as_tcps_are():
    assert get_address_host_port("selvedge://[::1]:80") == ("::1", 80)
    assert resolve_address("selvedge://localhost:80") == "selvedge://127.0.0.1:80"
    assert get_local_address_for("selvedge://127.0.0.1:80") == "selvedge://127.0.0.1"


def test_dasks_tcp_timeout_holds_unless_selvedge_has_its_own(monkeypatch):
    with dask.config.set({"distributed.comm.timeouts.tcp": "2m"}):
        for own, expected in ("", "120"), ("5s", "5s"):
            monkeypatch.setenv("SELVEDGE_PEER_TIMEOUT", own)
            with make_worker(is_encrypted=False) as worker:
                assert worker.settings["SELVEDGE_PEER_TIMEOUT"] == expected


@in_loop
async def test_a_cluster_without_a_key_opens_no_port_beyond_loopback():
    def ports():
        sockets = psutil.Process().net_connections("tcp")
        return {it.laddr for it in sockets if it.status == psutil.CONN_LISTEN}

    before = ports()
    async with pair():
        assert {it.ip for it in ports() - before} == {"127.0.0.1"}


@in_loop
async def test_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError as error:
        cannot_run(f"loopback has no IPv6: {error}")
    async with listen("selvedge://[::1]", echo) as listener:
        assert listener.contact_address.startswith("selvedge://[::1]:")
        assert await ask(listener.contact_address) == "hello"


@in_loop
async def test_listeners_in_one_process_stop_apart_and_their_comms_go_on():
    async def second(comm):
        await comm.read()
        await comm.write("second")
        await comm.close()

    async with listen(LOOPBACK, echo) as one, listen("selvedge://localhost", second) as two:
        comm = await connect(one.contact_address)
        one.stop()
        with pytest.raises(CommClosedError):
            await connect_once(one.contact_address)
        assert await ask(two.contact_address) == "second"
        await comm.write("still here")
        assert await comm.read() == "still here"
        await comm.close()


@in_loop
async def test_a_port_is_free_after_a_stop_and_a_connect_waits_for_its_next_listener():
    address = f"{LOOPBACK}:{fixed_port()}"
    async with listen(address, echo):
        old = await connect(address)
    asking = asyncio.create_task(ask(address))
    await asyncio.sleep(0.05)
    assert not asking.done()
    async with listen(address, echo):
        assert await asking == "hello"
    for _ in range(20):
        async with listen(address, echo):
            pass
    await old.close()


@in_loop
async def test_a_listener_starts_again():
    listener = await listen(LOOPBACK, echo)
    listener.stop()
    async with listener:
        assert await ask(listener.contact_address) == "hello"


@in_loop
async def test_a_stop_among_connects_leaves_none_waiting():
    async def attempt(address):
        try:
            comm = await connect_once(address)
            await comm.read()
            await comm.read()
        except CommClosedError:
            return "closed"

    for delay in range(10):
        listener = await listen(LOOPBACK, echo)
        attempts = asyncio.gather(*(attempt(listener.contact_address) for _ in range(10)))
        await asyncio.sleep(delay / 2000)
        listener.stop()
        listener.abort_handshaking_comms()
        assert await attempts == ["closed"] * 10


@in_loop
async def test_a_port_in_use_raises_what_makes_a_worker_try_the_next():
    async with Scheduler(protocol="selvedge", port=0, **LOCAL) as scheduler:
        with pytest.raises(OSError) as caught:
            await listen(scheduler.address, echo)
        assert caught.value.errno == errno.EADDRINUSE
        last = min(scheduler.port + 50, 65535)
        async with Worker(scheduler.address, port=f"{scheduler.port}:{last}", **LOCAL) as worker:
            assert scheduler.port < worker.port <= last
            assert list(scheduler.workers) == [f"{LOOPBACK}:{worker.port}"]


@pytest.mark.parametrize("key", ["", "another"])
@in_loop
async def test_a_missing_or_wrong_key_is_named_and_can_be_put_right(key, monkeypatch):
    monkeypatch.setenv("SELVEDGE_KEY", KEY)
    async with listen(LOOPBACK, echo) as listener:
        monkeypatch.setenv("SELVEDGE_KEY", key)
        with pytest.raises(CommClosedError, match=r"keys differ.*SELVEDGE_KEY") as caught:
            await connect(listener.contact_address, timeout=3600)
        assert KEY not in str(caught.value) + listener.contact_address
        monkeypatch.setenv("SELVEDGE_KEY", KEY)
        assert await ask(listener.contact_address) == "hello"


@pytest.mark.parametrize(
    ("options", "key", "cause"),
    [
        ({"require_encryption": True}, "", "set SELVEDGE_KEY"),
        ({"ssl_context": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}, KEY, "use tls://"),
    ],
)
@in_loop
async def test_security_that_cannot_be_given_is_refused(options, key, cause, monkeypatch):
    monkeypatch.setenv("SELVEDGE_KEY", key)
    with pytest.raises(RuntimeError, match=cause):
        await listen(LOOPBACK, echo, **options)
    async with listen(LOOPBACK, echo) as listener:
        with pytest.raises(RuntimeError, match=cause):
            await connect(listener.contact_address, **options)


@pytest.mark.parametrize("required_by", ["nobody", "listener", "connector"])
@in_loop
async def test_required_encryption_keeps_messages_off_the_wire(required_by, monkeypatch):
    monkeypatch.setenv("SELVEDGE_KEY", KEY)
    monkeypatch.setenv("SELVEDGE_TRANSPORTS", "tcp")
    seen = bytearray()

    async def copy(reader, writer):
        try:
            while data := await reader.read(1 << 16):
                seen.extend(data)
                writer.write(data)
        finally:
            writer.close()

    async def relay(reader, writer):
        far_reader, far_writer = await asyncio.open_connection(*listener.get_host_port())
        await asyncio.gather(
            copy(reader, far_writer), copy(far_reader, writer), return_exceptions=True
        )

    async with listen(LOOPBACK, echo, require_encryption=required_by == "listener") as listener:
        server = await asyncio.start_server(relay, "127.0.0.1")
        address = f"{LOOPBACK}:{server.sockets[0].getsockname()[1]}"
        text = "plain text" * 100
        assert await ask(address, text, require_encryption=required_by == "connector") == text
        server.close()
    assert len(seen) > 2 * len(text)
    assert (b"plain text" in seen) == (required_by == "nobody")


@in_loop
async def test_a_cluster_runs_with_encryption_required(monkeypatch):
    monkeypatch.setenv("SELVEDGE_KEY", KEY)
    security = Security(require_encryption=True)
    async with (
        Scheduler(protocol="selvedge", port=0, security=security, **LOCAL) as scheduler,
        Worker(scheduler.address, security=security, **LOCAL),
        Client(scheduler.address, security=security, asynchronous=True) as client,
    ):
        assert await client.submit(abs, -3) == 3
