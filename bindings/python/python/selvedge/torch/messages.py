"""Sends and receives between two ranks."""

import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import Tensor

from .. import errors
from .._native import Operation, Status
from . import profiling, tensors
from .group import Group
from .threads import Lane
from .work import Step, Work

# How often a receive from any rank looks for one that has died.
WATCH_SECONDS = 0.1


class Transfer(Work):
    """As on Gloo, its timeout counts from `wait`, so a receive can be posted long before."""

    is_collective = False

    def __init__(
        self,
        group: Group,
        name: str,
        other: int | None,
        operation: Operation[Any],
        steps: Sequence[Step],
        tensor: Tensor,
    ) -> None:
        self.other = other
        self.lingers = name == "send"
        super().__init__(group, name, [operation], steps, [tensor])

    def source_rank(self) -> int:
        if self._name == "send" or not self.settle(0):
            raise RuntimeError("selvedge: only a receive that has ended has a source rank")
        self.wait()
        status: Status = self._operations[0].wait()
        rank = self._group.rank_of(status.peer)
        assert rank is not None, "only members send with the group's tags"
        return rank

    def _block(self, timeout: float | None) -> None:
        timeout = self._group.timeout if timeout is None else timeout
        deadline = time.monotonic() + timeout
        most = timeout if self.other is not None else WATCH_SECONDS
        while not self.settle(max(min(deadline - time.monotonic(), most), 0)):
            if not self._give_up_if_lost() and time.monotonic() >= deadline:
                self._give_up(errors.TimedOut(f"{timeout:g} s"), self.other)

    def _await_end(self) -> None:
        while not self.settle(None if self.other is not None else WATCH_SECONDS):
            self._give_up_if_lost()

    def _give_up_if_lost(self) -> bool:
        """A receive from any rank does not fail by itself when one dies."""
        loss = self._group.find_loss() if self.other is None else None
        if loss is not None:
            self._give_up(*loss)
        return loss is not None

    def _give_up(self, error: errors.Error, rank: int | None) -> None:
        self._cancelled_for = self._group.failure(self._name, error, rank)
        self.cancel()

    def _lane(self) -> Lane:
        return Lane()


def send(group: Group, tensor: Tensor, rank: int, tag: int) -> Work:
    peer = group.peer(rank)
    span = profiling.begin("send", [tensor])
    operation = peer.send_async(tensors.source(tensor), group.tag(rank, tag))
    return profiling.end_with(span, Transfer(group, "send", rank, operation, (), tensor))


def receive(group: Group, tensor: Tensor, rank: int | None, tag: int) -> Work:
    group.check_open()
    source = group.worker if rank is None else group.peer(rank)
    if rank is None:
        group.watch_ranks()
    name = "recvAnySource" if rank is None else "recv"
    span = profiling.begin(name, [tensor])
    # A message may be shorter than the tensor, so even a copy starts with the tensor's values.
    buffer = tensors.packed(tensor)
    steps = [] if tensors.is_plain(tensor) else [partial(tensors.unpack, buffer, [tensor])]
    operation = source.receive_into_async(tensors.Memory(buffer), group.tag(group.rank, tag))
    return profiling.end_with(span, Transfer(group, name, rank, operation, steps, tensor))
