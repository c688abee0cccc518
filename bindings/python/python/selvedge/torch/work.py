"""What `async_op=True` gives: operations under way, and the copies that follow them."""

import threading
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from operator import methodcaller
from typing import Any

import torch
from torch import Tensor
from torch._C import _distributed_c10d as c10d
from torch.distributed import DistBackendError
from torch.futures import Future

from .. import errors
from .._native import Operation
from .group import Group
from .threads import Lane

Step = Callable[[], object]


def run_steps(steps: Sequence[Step]) -> None:
    # Only this mode may write to inference tensors, and another thread does not inherit it.
    with torch.inference_mode():
        for step in steps:
            step()


class Work(c10d.Work):
    """A collective. The worker runs it, and whoever first sees it end runs its last `steps`."""

    is_collective = True
    #: Whether closing the group waits for it.
    lingers = True
    #: The rank at the other end, unless it is a collective.
    other: int | None = None

    def __init__(
        self,
        group: Group,
        name: str,
        operations: Sequence[Operation[Any]],
        steps: Sequence[Step],
        results: list[Tensor],
    ) -> None:
        super().__init__()
        self._group = group
        self._name = name
        self._operations = operations
        self._steps = steps
        self._results = results
        self._settling = threading.Lock()
        self._is_settled = False
        self._error: Exception | None = None
        self._cancelled_for: Exception | None = None
        self._future: Future[list[Tensor]] | None = None
        group.track(self)

    def wait(self, timeout: timedelta = timedelta()) -> bool:
        self._block(timeout.total_seconds() if timeout > timedelta() else None)
        if self._error is not None:
            raise self._error
        if self._future is not None:
            self._future.wait()
        return True

    def is_completed(self) -> bool:
        return self.settle(0) and (self._future is None or self._future.done())

    def result(self) -> list[Tensor]:
        if not self.settle(0):
            raise RuntimeError(f"selvedge: {self._name} has not ended; call wait() first")
        self.wait()
        return self._results

    def get_future(self) -> Future[list[Tensor]]:
        return self._future or self.follow(Future())

    def follow(self, outcome: Future[list[Tensor]]) -> Future[list[Tensor]]:
        """Has a thread complete `outcome`, and makes this work's future, which follows that."""
        # To C++, `set_exception` sets a value, which DistributedDataParallel would take for
        # gradients. Only a callback that raises gives a future a true error.
        future = self._future = outcome.then(methodcaller("value"))

        def publish() -> None:
            if self._error is None:
                outcome.set_result(self._results)
            else:
                outcome.set_exception(self._error)  # type: ignore[arg-type]

        if self._is_settled:
            publish()
        else:
            self._lane().add(self._await_end, publish)
        return future

    def settle(self, timeout: float | None) -> bool:
        """Waits for the end, and says whether it came. A failure is kept for `wait`."""
        if self._is_settled:
            return True
        deadline = None if timeout is None else time.monotonic() + timeout
        if not self._settling.acquire(timeout=-1 if timeout is None else timeout):
            return False
        try:
            if not self._is_settled and all(self._ends(it, deadline) for it in self._operations):
                self._conclude()
        finally:
            self._settling.release()
        return self._is_settled

    def finish(self) -> None:
        self.settle(None)

    def cancel(self) -> None:
        for operation in self._operations:
            operation.cancel()
        self.finish()

    def _block(self, timeout: float | None) -> None:
        if not self.settle(timeout):
            raise DistBackendError(
                f"selvedge: the wait for {self._name} reached its timeout of {timeout:g} s; "
                "it goes on, and can be waited for again"
            )

    def _await_end(self) -> None:
        """Waits on the future's behalf, and sets no timeout of its own."""
        self.finish()

    def _lane(self) -> Lane:
        return self._group.lane

    @staticmethod
    def _ends(operation: Operation[Any], deadline: float | None) -> bool:
        try:
            operation.wait(None if deadline is None else deadline - time.monotonic())
        except errors.TimedOut:
            # The timeout may be the operation's own, or only this wait's.
            return deadline is None or operation.done()
        except errors.Error:
            pass
        return True

    def _conclude(self) -> None:
        try:
            for operation in self._operations:
                operation.wait()
            if self._steps:
                run_steps(self._steps)
        except errors.Error as error:
            self._error = self._cancelled_for or self._group.failure(self._name, error, self.other)
        except Exception as error:
            self._error = error
        self._steps = ()
        self._is_settled = True
        self._group.forget(self)
