"""Workers that last as long as something uses them."""

from __future__ import annotations

import logging
import os
import threading
from weakref import WeakValueDictionary

from .. import errors
from . import _background
from ._settings import environment, make_worker

logger = logging.getLogger("distributed.comm.selvedge")


class SharedWorker:
    """It starts with one user, and closes in the background when the last has released it."""

    def __init__(self, is_encrypted: bool) -> None:
        self.worker = make_worker(is_encrypted)
        self.background = _background.hold()
        self._lock = threading.Lock()
        self._users = 1

    def acquire(self) -> bool:
        """False if it is too late."""
        with self._lock:
            if self._users > 0:
                self._users += 1
            return self._users > 0

    def release(self) -> None:
        """It takes no lock, so a finalizer may call it."""
        self.background.start(self._drop_user)

    async def _drop_user(self) -> None:
        with self._lock:
            self._users -= 1
            if self._users > 0:
                return
        try:
            await self.worker.close_async()
        except errors.Error as error:
            logger.info("The last messages of an aborted comm may be lost: %s", error)
        finally:
            self.background.release()


_outgoing: WeakValueDictionary[object, SharedWorker] = WeakValueDictionary()


def for_connecting(is_encrypted: bool) -> SharedWorker:
    """The one that a process's outgoing comms share. A changed key or setting gives another."""
    settings = os.getpid(), is_encrypted, environment()
    shared = _outgoing.get(settings)
    if shared is None or not shared.acquire():
        shared = _outgoing[settings] = SharedWorker(is_encrypted)
    return shared
