"""A channel's sends that are under way. As on TCP, a write does not wait for its reader."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial

from .. import errors
from .._native import Operation, Peer
from . import _wire
from ._background import Background


class Outbox:
    def __init__(self, peer: Peer, tag: int, background: Background) -> None:
        self._peer = peer
        self._tag = tag
        self._background = background
        #: Short messages. The next `send` collects those that have gone.
        self._short: deque[Operation[None]] = deque()
        #: What the background is collecting, each with the sends that an abort withdraws. A long
        #: message goes there at once, so that an idle comm keeps no array alive.
        self._collecting: dict[Future[None], list[Operation[None]]] = {}
        self._failure: errors.Error | None = None

    def send(self, frames: Sequence[_wire.Frame]) -> int:
        """Gives the message's size, or raises the error of an earlier one."""
        while self._short and self._short[0].done():
            self._short.popleft().wait()
        if self._failure is not None:
            raise self._failure
        head, bodies = _wire.pack(frames)
        first = self._peer.send_async(head, self._tag, immediate=_wire.HEAD)
        if not bodies and len(head) < _wire.LONG:
            self._short.append(first)
            return len(head)
        sends = [first]
        sends += (self._peer.send_async(body, self._tag, immediate=_wire.BODY) for body in bodies)
        self._hand_over(sends, withdrawable=sends[1:])
        return len(head) + sum(map(len, bodies))

    def _hand_over(self, sends: list[Operation[None]], withdrawable: list[Operation[None]]) -> None:
        gone: Future[None] = Future()
        gone.set_running_or_notify_cancel()
        self._collecting[gone] = withdrawable
        self._background.start(partial(self._collect, sends, gone))

    async def _collect(self, sends: list[Operation[None]], gone: Future[None]) -> None:
        try:
            for send in sends:
                try:
                    await send
                except errors.Error as error:
                    self._failure = error.with_traceback(None)
        finally:
            del self._collecting[gone]
            gone.set_result(None)

    async def flush(self) -> None:
        """Waits until every message has gone, or never will. Cancelling it cancels no send."""
        # A task that is cancelled cancels the operation that it awaits, so this awaits none.
        if short := [send for send in self._short if not send.done()]:
            self._hand_over(short, withdrawable=[])
        self._short.clear()
        for gone in list(self._collecting):
            await asyncio.wrap_future(gone)

    def withdraw_bodies(self) -> None:
        """Heads still go, so the reader finds a head or the end where a body is missing."""
        for bodies in list(self._collecting.values()):
            for body in bodies:
                body.cancel()
