"""The one worker that all of a process's groups share. It lasts while any of them does."""

import atexit
import ctypes
import itertools
import multiprocessing
import os
import threading
from contextlib import ExitStack
from typing import Protocol

from .._native import Worker
from . import threads

PR_SET_PTRACER = 0x59616D61
LAUNCHER_VARIABLES = ("RANK", "WORLD_SIZE", "MASTER_PORT")


class User(Protocol):
    def close(self) -> None: ...


_lock = threading.Lock()
_worker: Worker | None = None
_users: list[User] = []
_serials = itertools.count()


def acquire(user: User) -> tuple[Worker, int]:
    """Gives the worker, and a number that no other group of this process has had."""
    global _worker
    with _lock:
        if _worker is None:
            _worker = Worker()
            _let_siblings_copy(_worker)
        _users.append(user)
        return _worker, next(_serials)


def release(user: User) -> None:
    global _worker
    with _lock:
        if user not in _users:
            return
        _users.remove(user)
        if _worker is not None and not _users:
            worker, _worker = _worker, None
            worker.close()


def _let_siblings_copy(worker: Worker) -> None:
    """Names the parent as Yama's tracer under `mp.spawn`, as the library does for a launcher."""
    parent = multiprocessing.parent_process()
    if parent is None or parent.pid is None or all(map(os.environ.get, LAUNCHER_VARIABLES)):
        return
    if worker.settings["SELVEDGE_KERNEL_COPY"].lower() in ("on", "true", "yes", "y", "1"):
        # This fails without Yama. Each link probes what is allowed anyway.
        ctypes.CDLL(None).prctl(PR_SET_PTRACER, *map(ctypes.c_ulong, (parent.pid, 0, 0, 0)))


@atexit.register
def _close_groups() -> None:
    # The stack runs these in reverse, and each even if one before it has raised.
    with ExitStack() as stack:
        # A thread that is still inside PyTorch when the interpreter ends would abort the process.
        stack.callback(threads.join)
        for user in _users:
            stack.callback(user.close)


def _forget_in_child() -> None:
    global _lock, _worker, _users
    _lock, _worker, _users = threading.Lock(), None, []


os.register_at_fork(after_in_child=_forget_in_child)
