"""A `torch.distributed` backend for CPU tensors: `init_process_group("selvedge")`.

A process has one worker, with one progress thread, however many groups it belongs to. Futures are
completed by threads that start on demand, about one for each group that has unfinished futures.

Under `torchrun` and `mp.spawn`, a rank names its launcher as its Yama tracer, so that large tensors
can be copied directly between ranks. `SELVEDGE_KERNEL_COPY=off` prevents that.

Destroying a group, or exiting, waits up to 5 s for the group's unfinished collectives and sends,
and cancels its receives. Keys that an earlier group left in the store do no harm.
"""

__all__ = ["register"]


def register() -> None:
    """Makes the backend known. PyTorch calls this itself, through the package's entry point."""
    import torch.distributed

    from .backend import NAME
    from .creation import create

    torch.distributed.Backend.register_backend(NAME, create, extended_api=True, devices=["cpu"])
