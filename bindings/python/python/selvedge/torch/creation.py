"""Makes a group's backend when PyTorch asks for one."""

import sys

import torch
from torch._C import _distributed_c10d as c10d

from .backend import NAME, Backend


class ProcessGroup(c10d.ProcessGroup):
    """PyTorch's own, but for its name, which would be "custom" in `name()` and in DDP's logs."""

    def __init__(self, plain: c10d.ProcessGroup, backend: Backend) -> None:
        super().__init__(plain.get_group_store(), backend.rank(), backend.size())
        self.bound_device_id = plain.bound_device_id
        self._set_default_backend(self.BackendType.CUSTOM)
        self._register_backend(torch.device("cpu"), self.BackendType.CUSTOM, backend)

    def getBackendName(self) -> str:
        return NAME


def create(request: c10d._DistributedBackendOptions, _options: object) -> Backend | ProcessGroup:
    options = c10d.Backend.Options(NAME, request.timeout)
    options.global_ranks_in_group = request.global_ranks_in_group
    options.group_name = request.group_id
    backend = Backend(request.store, request.group_rank, request.group_size, options)

    # Given a whole group, PyTorch adds neither another device's backend nor its debugging wrapper.
    # Only the caller's variables tell "selvedge" from "cpu:selvedge,cuda:nccl".
    is_alone = sys._getframe(1).f_locals.get("backend") == NAME
    is_debugged = c10d.get_debug_level() == c10d.DebugLevel.DETAIL
    if is_alone and not is_debugged and request.process_group is not None:
        return ProcessGroup(request.process_group, backend)
    return backend
