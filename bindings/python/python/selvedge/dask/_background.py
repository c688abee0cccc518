"""An event loop of the backend's own, for work that outlives a call.

Dask aborts comms outside any coroutine, and stops its loops while their peers are still sending,
so none of its loops can be trusted to finish that work.
"""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeAlias

Work: TypeAlias = Callable[[], Coroutine[Any, Any, None]]


class Background:
    """Its thread runs while it is held or has tasks. Its calls take no lock."""

    def __init__(self) -> None:
        self.holds = 0
        self._pid = os.getpid()
        self._loop = asyncio.new_event_loop()
        # A loop refers to its tasks only weakly.
        self._tasks: set[asyncio.Task[None]] = set()
        threading.Thread(target=self._run, name="selvedge-dask", daemon=True).start()

    def start(self, work: Work) -> None:
        """Runs `work()` as a task. The caller has a hold."""
        self._call(self._make_task, work)

    def release(self) -> None:
        self._call(self._drop_hold)

    def _call(self, callback: Callable[..., None], *arguments: object) -> None:
        # A forked child shares the loop's descriptors, and has not got its thread.
        if os.getpid() == self._pid:
            self._loop.call_soon_threadsafe(callback, *arguments)

    def _run(self) -> None:
        self._loop.run_forever()
        self._loop.close()

    def _make_task(self, work: Work) -> None:
        task = self._loop.create_task(work())
        self._tasks.add(task)
        task.add_done_callback(self._forget_task)

    def _forget_task(self, task: asyncio.Task[None]) -> None:
        self._tasks.remove(task)
        self._stop_if_idle()

    def _drop_hold(self) -> None:
        with _lock:
            self.holds -= 1
        self._stop_if_idle()

    def _stop_if_idle(self) -> None:
        global _current
        with _lock:
            if self.holds == 0 and not self._tasks:
                _current = None
                self._loop.stop()


_lock = threading.Lock()
_current: Background | None = None


def hold() -> Background:
    """This process's, which the caller must release once."""
    global _current
    with _lock:
        if _current is None:
            _current = Background()
        _current.holds += 1
        return _current


def _forget_parent() -> None:
    global _lock, _current
    _lock, _current = threading.Lock(), None


os.register_at_fork(after_in_child=_forget_parent)
