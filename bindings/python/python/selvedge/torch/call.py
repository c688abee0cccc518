"""One collective call: hands tensors to the team, and puts the results where they belong."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any, Protocol, Self

from torch import Tensor

from .. import errors
from .._native import Operation
from . import profiling, tensors
from .group import Group
from .tensors import Memory
from .work import Step, Work, run_steps

NO_TIME = timedelta()

Start = Callable[..., Operation[None]]


class Options(Protocol):
    asyncOp: bool
    timeout: timedelta


class Call:
    """Check its arguments and run it inside its `with`, which tells the other ranks of an error."""

    __slots__ = (
        "_blocks",
        "_group",
        "_name",
        "_operations",
        "_span",
        "_steps",
        "_timeout",
        "_unstarted",
    )

    def __init__(self, group: Group, name: str, inputs: Sequence[Tensor], opts: Options) -> None:
        group.check_open()
        group.collectives += 1
        timeout = opts.timeout
        self._group = group
        self._name = name
        self._timeout = timeout.total_seconds() if timeout > NO_TIME else group.timeout
        self._span = profiling.begin(name, inputs)
        self._blocks = not opts.asyncOp and self._span is None
        self._operations: list[Operation[None]] = []
        self._steps: list[Step] = []
        self._unstarted = 1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if kind is not None:
            # Other ranks that block stop at their first failure. Otherwise they start every part.
            for _ in range(min(self._unstarted, 1) if self._blocks else self._unstarted):
                self._group.team.refuse_collective()

    def expect(self, parts: int) -> None:
        """Says that it is made of this many of the team's collectives, and not of one."""
        self._unstarted = parts

    def output(self, *parts: Tensor, is_read: bool = False) -> Memory:
        """Their memory end to end, for the team to write. One plain tensor is written in place."""
        if len(parts) == 1 and tensors.is_plain(parts[0]):
            return Memory(parts[0])
        buffer = tensors.joined(parts) if is_read else tensors.room_for(parts)
        self.then(partial(tensors.unpack, buffer, parts))
        return Memory(buffer)

    def then(self, step: Step) -> None:
        self._steps.append(step)

    def run(self, start: Start, *arguments: Any, blocks: bool = False, **keywords: Any) -> None:
        """Calls an `_async` method of `Team`. It waits if the call or this part `blocks`."""
        group, later = self._group, self._unstarted - 1
        blocks |= self._blocks
        # The team's method refuses this part itself if it raises. If it blocks and fails, no rank
        # starts another.
        self._unstarted = 0 if blocks else later
        try:
            operation = start(group.team, *arguments, timeout=self._timeout, **keywords)
            if blocks:
                group.wait_for(operation)
            else:
                self._operations.append(operation)
        except errors.Error as error:
            raise group.failure(self._name, error) from error
        self._unstarted = later

    def end(self, results: list[Tensor]) -> Work | None:
        """Gives `None` for a call that has blocked, which PyTorch takes as done."""
        if self._blocks:
            if self._steps:
                run_steps(self._steps)
            return None
        work = Work(self._group, self._name, self._operations, self._steps, results)
        return profiling.end_with(self._span, work)
