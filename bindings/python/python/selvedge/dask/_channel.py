"""One comm's frames, in order, on a tag of a link that other comms share."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from functools import partial

from distributed.comm.core import CommClosedError

from .. import errors
from .._native import Message, Operation, Peer, Status
from . import _wire
from ._outbox import Outbox
from ._workers import SharedWorker


class Channel:
    """One thread uses it at a time, except for `abandon`.

    A worker keeps a message until something receives it. So a channel that has ended goes on
    receiving, in the background, until the peer's end comes or the link goes.
    """

    def __init__(self, shared: SharedWorker, peer: Peer, tag: int, name: str) -> None:
        """It takes over one use of `shared`."""
        self._shared: SharedWorker | None = shared
        self._background = shared.background
        self._peer = peer
        self._tag = tag
        self._name = name
        self._outbox = Outbox(peer, tag, self._background)
        #: Why it has ended.
        self._reason: str | None = None
        self._is_reading = False
        #: Posted ahead of `receive`, so that an idle channel knows when its peer goes.
        self._next: Operation[Message] | None = peer.receive_async(tag)
        #: The receives of the bodies that `receive` is waiting for.
        self._filling: list[Operation[Status]] = []

    async def request(self, request: bytes) -> None:
        """Opens it from the side that connects."""
        try:
            self._peer.send_async(request, _wire.OPEN, immediate=self._tag)
        except errors.Error as error:
            self.abort(str(error))
        await self._read(_wire.ACCEPT)

    def accept(self, name: str) -> None:
        """Opens it from the side that listens."""
        self._name = name
        self._signal(_wire.ACCEPT)

    def transport(self) -> str | None:
        with contextlib.suppress(errors.Error):
            if self._reason is None and (path := self._peer.path()):
                return path.transport
        return None

    def error(self) -> CommClosedError:
        return CommClosedError(f"the comm with {self._name} is closed: {self._reason}")

    def send(self, frames: Sequence[_wire.Frame]) -> int:
        if self.has_ended():
            raise self.error()
        try:
            return self._outbox.send(frames)
        except errors.Error as error:
            self.abort(str(error))
            raise self.error() from error
        except BaseException:
            self.abort("a write failed")
            raise

    async def receive(self) -> list[memoryview]:
        return await self._read(_wire.HEAD)

    async def _read(self, kind: int) -> list[memoryview]:
        if self._next is None:
            raise self.error()
        if self._is_reading:
            raise RuntimeError(f"the comm with {self._name} is being read; a comm has one reader")
        self._is_reading = True
        try:
            message = await self._next
            self._expect(kind, message.immediate)
            frames, bodies = _wire.unpack(message.data) if kind == _wire.HEAD else ([], [])
            for body in bodies:
                self._filling.append(self._peer.receive_into_async(body, self._tag))
            self._next = self._peer.receive_async(self._tag)
            for body, filling in zip(bodies, self._filling, strict=True):
                status = await filling
                self._expect(_wire.BODY, status.immediate)
                if status.size != len(body):
                    raise _wire.Malformed(f"it claimed {len(body)} bytes, and sent {status.size}")
            return frames
        except CommClosedError:
            raise
        except _wire.Malformed as error:
            self.abort(f"a message from the peer is refused: {error}")
            raise self.error() from None
        except errors.Error as error:
            self.abort(str(error))
            raise self.error() from error
        except BaseException:
            # As on TCP. Dask would otherwise reuse the comm, and take a late reply for another's.
            self.abort("a read was cancelled, or failed")
            raise
        finally:
            self._is_reading = False
            self._filling = []

    def _expect(self, expected: int, kind: int | None) -> None:
        if kind == _wire.END:
            self.abort("the peer closed it")
        if self._reason is not None:
            raise self.error()
        if kind != expected:
            raise _wire.Malformed("it is incomplete, as when its writer aborts")

    def has_ended(self) -> bool:
        """The peer's end counts once everything before it has been read."""
        if self._next is not None and not self._is_reading and self._next.done():
            try:
                if self._next.wait().immediate == _wire.END:
                    self.abort("the peer closed it")
            except errors.Error as error:
                self.abort(str(error))
        return self._reason is not None

    async def close(self) -> None:
        if self._reason is not None:
            return
        self._end("this side closed it")
        try:
            await self._outbox.flush()
        finally:
            self.abort()

    def abort(self, reason: str = "this side aborted it") -> None:
        """Short messages still go. Dask relies on that, as when it replies and then aborts."""
        if self._shared is None:
            return
        self._outbox.withdraw_bodies()
        if self._reason is None:
            self._end(reason)
        self._shared.release()
        self._shared = None
        # Dask keeps closed comms, and these would keep a closed worker's last descriptors.
        del self._peer, self._outbox

    def abandon(self) -> None:
        """Aborts it from a finalizer, which may run on any thread, and inside any call."""

        async def abort() -> None:
            self.abort()

        if self._reason is None:
            self._background.start(abort)

    def _end(self, reason: str) -> None:
        self._reason = reason
        self._signal(_wire.END)
        posted, self._next = [*self._filling, self._next], None
        has_peer_ended = False
        # Newest first, so that no receive takes a message that an older one puts back.
        for receive in reversed(posted):
            if receive is not None:
                receive.cancel()
                with contextlib.suppress(errors.Error):
                    has_peer_ended |= receive.wait().immediate == _wire.END
        if not has_peer_ended:
            self._background.start(partial(_drain, self._peer, self._tag))

    def _signal(self, kind: int) -> None:
        # If the link has gone, the posted receive says so.
        with contextlib.suppress(errors.Error):
            self._peer.send_async(b"", self._tag, immediate=kind)


async def _drain(peer: Peer, tag: int) -> None:
    while True:
        try:
            status = await peer.receive_into_async(bytearray(), tag)
        except (errors.Truncated, errors.Withdrawn):
            continue
        except errors.Error:
            return
        if status.immediate == _wire.END:
            return
