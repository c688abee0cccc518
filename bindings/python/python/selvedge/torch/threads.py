"""Threads that complete futures. They start on demand, and end once they have been idle."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from queue import Empty, SimpleQueue

IDLE_SECONDS = 10.0
JOIN_SECONDS = 5.0

Task = Callable[[], object]


class _Pool:
    """A task never waits for a thread, since it may be what the running ones are waiting for."""

    def __init__(self) -> None:
        self._tasks: SimpleQueue[Task | None] = SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._threads: set[threading.Thread] = set()

    def run(self, task: Task) -> None:
        self._tasks.put(task)
        if not self._idle.acquire(blocking=False):
            thread = threading.Thread(target=self._serve, name="selvedge-futures", daemon=True)
            self._threads.add(thread)
            thread.start()

    def join(self) -> None:
        deadline = time.monotonic() + JOIN_SECONDS
        threads = self._threads.copy()
        for _ in threads:
            self._tasks.put(None)
        for thread in threads:
            thread.join(max(deadline - time.monotonic(), 0))

    def _serve(self) -> None:
        while True:
            try:
                task = self._tasks.get(timeout=IDLE_SECONDS)
            except Empty:
                if self._idle.acquire(blocking=False):
                    self._threads.remove(threading.current_thread())
                    return
                continue
            if task is None:
                return
            task()
            # It holds tensors.
            del task
            self._idle.release()


class Lane:
    """Waits for things that end in order, such as a team's collectives, on one thread at a time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._queue: deque[tuple[Task, Task]] = deque()

    def add(self, wait: Task, then: Task) -> None:
        with self._lock:
            self._queue.append((wait, then))
            if len(self._queue) == 1:
                _pool.run(self._advance)

    def _advance(self) -> None:
        wait, then = self._queue[0]
        wait()
        # `then` runs the program's callbacks, which may wait for a later entry, as PowerSGD's
        # do. So the rest of the queue goes to another thread first.
        with self._lock:
            self._queue.popleft()
            if self._queue:
                _pool.run(self._advance)
        then()


_pool = _Pool()


def join() -> None:
    _pool.join()


def _forget_in_child() -> None:
    global _pool
    _pool = _Pool()


os.register_at_fork(after_in_child=_forget_in_child)
