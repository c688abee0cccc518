"""Resumes the `asyncio` tasks whose operations have ended."""

import asyncio
import weakref
from typing import Any

from ._native import _Bell


class Reactor:
    """One for each event loop, which owns it through its reader."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.bell = _Bell()
        self._loop = loop
        self._asleep: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self.bell.fileno(), self._answer)

    def suspend(self, ticket: int, longest: float | None) -> Any:
        """Gives what a task yields to sleep until its ticket rings, or for `longest` seconds."""
        if (other := self._asleep.get(ticket)) is not None and not other.done():
            raise RuntimeError("another task awaits this operation; make a task of it to share it")
        future = self._asleep[ticket] = self._loop.create_future()
        if longest is not None:
            timer = self._loop.call_later(longest, self._resume, ticket)
            future.add_done_callback(lambda _: timer.cancel())
        return next(future.__await__())

    def _answer(self) -> None:
        for ticket in self.bell.take():
            self._resume(ticket)

    def _resume(self, ticket: int) -> None:
        if (future := self._asleep.pop(ticket, None)) is not None and not future.done():
            future.set_result(None)


_REACTORS: weakref.WeakValueDictionary[int, Reactor] = weakref.WeakValueDictionary()


def current() -> Reactor:
    """The running loop's. A reactor keeps its loop alive, so no other loop can have that id."""
    loop = asyncio.get_running_loop()
    reactor = _REACTORS.get(id(loop))
    if reactor is None:
        reactor = _REACTORS[id(loop)] = Reactor(loop)
    return reactor
