"""The side of a comm that listens."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import ipaddress
import socket
from collections.abc import Callable
from typing import Any, Final, TypeAlias

from distributed.comm import core
from distributed.comm.addressing import parse_host_port, unparse_host_port
from distributed.comm.utils import ensure_concrete_host

from .. import errors
from .._native import Message, Worker
from . import _wire
from ._channel import Channel
from ._comm import PREFIX, Comm
from ._settings import has_key, needs_encryption
from ._workers import SharedWorker, logger

Handler: TypeAlias = Callable[[Comm], object]

_LOOPBACK: Final = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Listener(core.BaseListener):
    #: Dask's worker reads it.
    prefix = PREFIX

    def __init__(
        self,
        address: str,
        comm_handler: Handler,
        deserialize: bool = True,
        allow_offload: bool = True,
        default_host: str | None = None,
        default_port: int = 0,
        **connection_args: Any,
    ) -> None:
        super().__init__()
        self._is_encrypted = needs_encryption(PREFIX + address, connection_args)
        self._host, self._port = parse_host_port(address, default_port)
        self._handler = comm_handler
        self._deserialize = deserialize
        self._allow_offload = allow_offload
        self._default_host = default_host
        self._has_key = False
        self._acceptor: _Acceptor | None = None
        self._bound: tuple[str, int] | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    async def start(self) -> None:
        self.stop()
        shared = SharedWorker(self._is_encrypted)
        try:
            self._bound = await _listen(shared.worker, self._host, self._port)
            _check_reachable(self._bound[0])
        except BaseException:
            shared.worker.stop_listening()
            shared.release()
            raise
        self._has_key = has_key()
        self._acceptor = _Acceptor(shared, self._welcome)

    def stop(self) -> None:
        acceptor, self._acceptor = self._acceptor, None
        if acceptor is not None:
            acceptor.stop()

    def get_host_port(self) -> tuple[str, int]:
        if self._bound is None:
            raise ValueError("the listener has no address until it is started")
        return self._bound

    @property
    def listen_address(self) -> str:
        return PREFIX + unparse_host_port(*self.get_host_port())

    @property
    def contact_address(self) -> str:
        host, port = self.get_host_port()
        # Without a key, it serves no other address.
        default = self._default_host if self._has_key else _LOOPBACK.get(host)
        host = ensure_concrete_host(host, default)  # type: ignore[no-untyped-call]
        return PREFIX + unparse_host_port(host, port)

    def _welcome(self, comm: Comm) -> None:
        comm.deserialize = self._deserialize
        comm.allow_offload = self._allow_offload
        task = asyncio.create_task(self._serve(comm))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _serve(self, comm: Comm) -> None:
        if self._acceptor is None:
            # Dask has aborted the handshakes that it knew of, and would wait for this one.
            comm.abort()
            return
        try:
            await self.on_connection(comm)
        except core.CommClosedError:
            logger.info("Connection from %s closed before handshake completed", comm.peer_address)
            return
        if inspect.isawaitable(handling := self._handler(comm)):
            await handling


async def _listen(worker: Worker, host: str, port: int) -> tuple[str, int]:
    if not host:
        # Dask means every address of both families, and gives that IPv4's name.
        everywhere = "::" if _has_ipv6() else "0.0.0.0"
        return "0.0.0.0", (await _listen(worker, everywhere, port))[1]
    # By the `errno` of this call's error, Dask knows to try the next port of a range.
    return await worker.listen_async(unparse_host_port(host, port))


def _check_reachable(host: str) -> None:
    ip = ipaddress.ip_address(host)
    if not (ip.is_loopback or ip.is_unspecified or has_key()):
        raise RuntimeError(
            f"cannot listen on {host} without a key, since anyone who connected could run code "
            "here; set the same SELVEDGE_KEY or SELVEDGE_KEY_FILE for every process of the cluster"
        )


def _has_ipv6() -> bool:
    try:
        socket.socket(socket.AF_INET6).close()
    except OSError:
        return False
    return True


class _Acceptor:
    """Answers requests for comms, and refuses those that come after its stop.

    Each listener has a worker of its own, since a worker closes all its ports at once and is not
    told which of them a peer dialled.
    """

    def __init__(self, shared: SharedWorker, welcome: Callable[[Comm], None]) -> None:
        self._shared = shared
        self._welcome = welcome
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.copy_context()
        self._is_stopped = False
        shared.background.start(self._accept)

    def stop(self) -> None:
        self._is_stopped = True
        self._shared.worker.stop_listening()
        self._shared.release()

    async def _accept(self) -> None:
        worker = self._shared.worker
        while True:
            try:
                self._answer(await worker.receive_async(_wire.OPEN))
            except errors.Error as error:
                if worker.closed:
                    return
                logger.info("A request for a comm was lost: %s", error)

    def _answer(self, request: Message) -> None:
        if not request.immediate:
            logger.warning("Ignoring a message that is not a request for a Dask comm")
            return
        if not self._shared.acquire():
            # The worker is closing, and so is the link that the peer waits on.
            return
        channel = Channel(self._shared, request.peer, request.immediate, "a new peer")
        try:
            peer, local = _wire.unpack_open(request.data)
        except _wire.Malformed as error:
            logger.warning("Refusing a connection: %s", error)
            channel.abort()
            return
        if self._is_stopped:
            channel.abort()
            return
        channel.accept(PREFIX + peer)
        comm = Comm(channel, local, peer, deserialize=True)
        try:
            self._loop.call_soon_threadsafe(self._welcome, comm, context=self._context)
        except RuntimeError:
            # The listener's loop has been closed.
            comm.abort()
