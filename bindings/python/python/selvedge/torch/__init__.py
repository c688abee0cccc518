"""A `torch.distributed` backend for CPU tensors: `init_process_group("selvedge")`."""

__all__ = ["register"]


def register() -> None:
    """Makes the backend known. PyTorch calls this itself, through the package's entry point."""
    import torch.distributed

    from .backend import NAME
    from .creation import create

    torch.distributed.Backend.register_backend(NAME, create, extended_api=True, devices=["cpu"])
