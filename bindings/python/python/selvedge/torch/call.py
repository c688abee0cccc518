"""One collective call: hands tensors to the team, and puts the results where they belong."""

from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from typing import Any, Protocol

from torch import Tensor

from .. import errors
from .._native import Operation
from . import profiling, tensors
from .group import Group
from .tensors import Memory
from .work import Step, Work, run_steps

NO_TIME = timedelta()


class Options(Protocol):
    asyncOp: bool
    timeout: timedelta


class Call:
    __slots__ = ("_blocks", "_group", "_name", "_operations", "_span", "_steps", "_timeout")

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

    def output(self, *parts: Tensor, is_read: bool = False) -> Memory:
        """Their memory end to end, for the team to write. One plain tensor is written in place."""
        if len(parts) == 1 and tensors.is_plain(parts[0]):
            return Memory(parts[0])
        buffer = tensors.joined(parts) if is_read else tensors.room_for(parts)
        self.then(partial(tensors.unpack, buffer, parts))
        return Memory(buffer)

    def then(self, step: Step) -> None:
        self._steps.append(step)

    def run(self, collective: str, *arguments: Any, **keywords: Any) -> None:
        """Calls that method of the team, or its twin that does not block."""
        if self._blocks:
            self.run_now(collective, *arguments, **keywords)
            return
        start = getattr(self._group.team, f"{collective}_async")
        try:
            self._operations.append(start(*arguments, timeout=self._timeout, **keywords))
        except errors.Error as error:
            raise self._group.failure(self._name, error) from error

    def run_now(self, collective: str, *arguments: Any, **keywords: Any) -> None:
        try:
            getattr(self._group.team, collective)(*arguments, timeout=self._timeout, **keywords)
        except errors.Error as error:
            raise self._group.failure(self._name, error) from error

    def end(self, results: list[Tensor]) -> Work | None:
        """Gives `None` for a call that has blocked, which PyTorch takes as done."""
        if self._blocks:
            if self._steps:
                run_steps(self._steps)
            return None
        work = Work(self._group, self._name, self._operations, self._steps, results)
        return profiling.end_with(self._span, work)
