"""The class that PyTorch calls, one for each process group."""

from collections.abc import Sequence
from datetime import timedelta

import torch
from torch import Tensor
from torch._C import _distributed_c10d as c10d

from . import messages, monitor
from .collectives import Collectives
from .group import Group
from .tensors import only
from .work import Work

NAME = "selvedge"


class Backend(Collectives, c10d.Backend):
    def __init__(
        self, store: c10d.Store, rank: int, size: int, options: c10d.Backend.Options
    ) -> None:
        c10d.Backend.__init__(self, rank, size)
        self._options = options
        timeout = options._timeout.total_seconds()
        self._group = Group(store, rank, size, options.global_ranks_in_group, timeout)

    def getBackendName(self) -> str:
        return NAME

    @property
    def options(self) -> c10d.Backend.Options:
        return self._options

    def set_timeout(self, timeout: timedelta) -> None:
        self._options._timeout = timeout
        self._group.timeout = timeout.total_seconds()

    def _get_sequence_number_for_group(self) -> int:
        return self._group.collectives

    def get_error(self) -> c10d.ErrorType:
        is_whole = self._group.team.broken_by is None
        return c10d.ErrorType.SUCCESS if is_whole else c10d.ErrorType.COMM_ERROR

    def send(self, tensors: list[Tensor], rank: int, tag: int) -> Work:
        return messages.send(self._group, only(tensors), rank, tag)

    def recv(self, tensors: list[Tensor], rank: int, tag: int) -> Work:
        return messages.receive(self._group, only(tensors), rank, tag)

    def recv_anysource(self, tensors: list[Tensor], tag: int) -> Work:
        return messages.receive(self._group, only(tensors), None, tag)

    def monitored_barrier(self, opts: c10d.BarrierOptions, wait_all_ranks: bool) -> None:
        timeout = opts.timeout.total_seconds()
        monitor.barrier(
            self._group, self._group.timeout if timeout < 0 else timeout, wait_all_ranks
        )

    @property
    def supports_coalescing(self) -> bool:
        """Calls start one by one, so `batch_isend_irecv` has nothing to gain from a window."""
        return False

    @property
    def supports_splitting(self) -> bool:
        return True

    def split(
        self, store: c10d.Store, ranks: Sequence[int], options: c10d.Backend.Options
    ) -> "Backend | None":
        if self._group.rank not in ranks:
            return None
        options.global_ranks_in_group = [self._group.world_ranks[rank] for rank in ranks]
        return Backend(store, ranks.index(self._group.rank), len(ranks), options)

    def perform_nocolor_split(self, device: torch.device) -> None:
        """PyTorch calls this on the ranks outside a new group, which take no part here."""

    def merge(
        self, store: c10d.Store, options: c10d.Backend.Options, rank: int, size: int
    ) -> "Backend":
        options.global_ranks_in_group = []
        return Backend(store, rank, size, options)

    def shutdown(self) -> None:
        self._group.close()

    def abort(self) -> None:
        self._group.close(linger=0)
