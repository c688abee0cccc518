"""Closes the workers of a child that `multiprocessing` has forked, which ends by `os._exit`.

Its peers would otherwise see a failure, and could lose what it had sent.
"""

import os
import sys
import threading

from ._native import _close_workers

_arranged_in: int | None = None


def close_workers_when_child_ends() -> None:
    global _arranged_in
    multiprocessing = sys.modules.get("multiprocessing")
    if _arranged_in == os.getpid() or not multiprocessing or not multiprocessing.parent_process():
        return
    _arranged_in = os.getpid()
    if multiprocessing.get_start_method() == "spawn":
        return
    # The child waits for every thread that is no daemon, and so for this one.
    threading.Thread(target=_close_last, name="selvedge-exit", daemon=False).start()


def _close_last() -> None:
    own = threading.current_thread()
    while others := [
        it for it in threading.enumerate() if it is not own and not it.daemon and it.is_alive()
    ]:
        others[0].join()
    _close_workers()
