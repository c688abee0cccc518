"""A process group's team, its unfinished work, and the wording of its failures."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from torch._C._distributed_c10d import Store
from torch.distributed import DistBackendError

from .. import errors
from .._native import Job, Message, Operation, Peer
from . import process, rendezvous
from .threads import Lane

if TYPE_CHECKING:
    from .work import Work

_T = TypeVar("_T")

# How long closing waits for collectives and sends that the program has not waited for.
LINGER_SECONDS = 5.0

# The program's own messages are on channel 0.
MONITOR_CHANNEL = 1
SILENT_CHANNEL = 2


class Group:
    def __init__(
        self, store: Store, rank: int, size: int, world_ranks: Sequence[int], timeout: float
    ) -> None:
        self.rank = rank
        self.size = size
        self.world_ranks = list(world_ranks or range(size))
        self.timeout = timeout
        self.collectives = 0
        self.monitored_barriers = 0
        self.lane = Lane()
        self.closed = False
        self._pid = os.getpid()
        self._unfinished: dict[Work, None] = {}
        #: The operations that blocking calls are waiting for.
        self._awaited: set[Operation[Any]] = set()
        self._sweep_at = 0
        self._watches: dict[int, Operation[Message]] = {}
        self.worker, serial = process.acquire(self)
        try:
            self._connect(store, serial)
        except BaseException:
            process.release(self)
            raise

    def _connect(self, store: Store, serial: int) -> None:
        entry = f"{serial} {self.worker.address}"
        table = rendezvous.exchange(store, self.rank, self.size, entry, self.timeout)
        serials, addresses = zip(*(line.split(" ", 1) for line in table), strict=True)
        self._serials = [int(it) for it in serials]
        self.team = Job(self.worker, self.rank, addresses).team()
        # This makes no link. Once a rank has gone, only its old `Peer` finds the messages it left.
        self._peers = [self.team.peer(rank) for rank in range(self.size)]
        self._ranks = {peer: rank for rank, peer in enumerate(self._peers)}
        try:
            # Finds a rank that cannot be reached, and keeps the store's host until all have read.
            self.team.barrier(timeout=self.timeout)
        except errors.Error as error:
            raise self.failure("forming the group", error) from error

    def tag(self, receiver: int, tag: int) -> int:
        """Groups share a worker, so a tag's upper half is the receiver's number for this one."""
        return self._serials[receiver] << 32 | tag & 0xFFFF_FFFF

    def peer(self, rank: int) -> Peer:
        self.check_open()
        if not 0 <= rank < self.size:
            raise ValueError(f"selvedge: the group has no rank {rank}; use 0 to {self.size - 1}")
        return self._peers[rank]

    def rank_of(self, peer: Peer) -> int | None:
        return self._ranks.get(peer)

    def watch_ranks(self) -> None:
        """Posts receives that nothing matches, so each ends only when its rank goes."""
        if not self._watches:
            self._watches = {
                rank: peer.receive_async(channel=SILENT_CHANNEL)
                for rank, peer in enumerate(self._peers)
                if rank != self.rank
            }

    def find_loss(self) -> tuple[errors.Error, int] | None:
        """A watched rank that has died, or the last to leave if all have, and the error for it."""
        left = []
        for rank, watch in self._watches.items():
            try:
                watch.wait(0)
            except errors.TimedOut:
                continue
            # One that went before it had a link may have ended well.
            except (errors.PeerClosed, errors.Unreachable) as error:
                left.append((error, rank))
            except errors.Error as error:
                return error, rank
        return left[-1] if left and len(left) == len(self._watches) else None

    def name(self, rank: int) -> str:
        world_rank = self.world_ranks[rank]
        return f"rank {rank}" if world_rank == rank else f"rank {world_rank} ({rank} in its group)"

    def failure(self, what: str, error: errors.Error, rank: int | None = None) -> DistBackendError:
        """The exception for the program. `rank` is the other end, unless it is a collective."""
        if self.closed:
            text = "was cut short, because its group was destroyed or aborted"
        elif isinstance(error, errors.TimedOut):
            other = "every rank" if rank is None else self.name(rank)
            text = f"reached its timeout ({error}); check that {other} makes the matching call"
        elif isinstance(error, ConnectionError | errors.Withdrawn):
            if rank is None and error.peer is not None:
                rank = self.rank_of(error.peer)
            if rank is None:
                rank = self.team.broken_by
            who = "a rank" if rank is None else self.name(rank)
            text = f"lost {who}, so form a new group without it. The cause: {error}"
        else:
            text = f"failed: {error}"
        failure = DistBackendError(f"selvedge: {what} {text}")
        failure.__cause__ = error
        return failure

    def check_open(self) -> None:
        if self.closed:
            raise DistBackendError("selvedge: this group was destroyed or aborted; form a new one")

    def wait_for(self, operation: Operation[_T]) -> _T:
        """Blocks until it ends. Closing the group cancels it, and so does Ctrl-C."""
        try:
            self._awaited.add(operation)
            if self.closed:
                operation.cancel()
            return operation.wait()
        except BaseException:
            operation.cancel()
            raise
        finally:
            self._awaited.discard(operation)

    def track(self, work: Work) -> None:
        # Work that nobody waits for is found here, at a constant cost for each on average.
        if len(self._unfinished) > self._sweep_at:
            for earlier in self.unfinished():
                earlier.is_completed()
            self._sweep_at = 2 * len(self._unfinished) + 2
        self._unfinished[work] = None

    def forget(self, work: Work) -> None:
        self._unfinished.pop(work, None)

    def unfinished(self) -> list[Work]:
        return list(self._unfinished)

    def close(self, linger: float = LINGER_SECONDS) -> None:
        if self.closed or self._pid != os.getpid():
            return
        deadline = time.monotonic() + linger
        try:
            for work in self.unfinished():
                if work.lingers:
                    work.settle(max(deadline - time.monotonic(), 0))
        finally:
            self.closed = True
            for operation in self._awaited.copy():
                operation.cancel()
            for work in self.unfinished():
                work.cancel()
            self._watches = {}
            process.release(self)
