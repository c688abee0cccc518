"""Moves tensors into and out of the contiguous memory that the worker needs."""

from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import Tensor
from torch._C import _to_dlpack

_T = TypeVar("_T")


class Memory:
    """Lends a contiguous tensor. Its own `__dlpack__` takes longer than a short all-reduce."""

    __slots__ = ("_tensor",)

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor

    def __dlpack__(self, max_version: object = None) -> object:
        return _to_dlpack(self._tensor)

    def untyped_storage(self) -> torch.UntypedStorage:
        """The operation holds this. The capsule holds only the tensor, whose `data` can change."""
        return self._tensor.untyped_storage()

    def is_neg(self) -> bool:
        return self._tensor.is_neg()


def is_plain(tensor: Tensor) -> bool:
    """Whether its memory holds exactly its values, in order."""
    if not tensor.is_cpu or tensor.layout is not torch.strided:
        raise _unusable(tensor)
    return tensor.is_contiguous()


def packed(tensor: Tensor) -> Tensor:
    return tensor if is_plain(tensor) else tensor.detach().contiguous()


def joined(parts: Sequence[Tensor]) -> Tensor:
    if len(parts) == 1:
        return packed(parts[0])
    check_alike(parts)
    return torch.cat([part.detach().reshape(-1) for part in parts])


def source(*parts: Tensor) -> Memory:
    """Their values end to end, for the worker to read. One plain tensor is not copied."""
    return Memory(joined(parts))


def room_for(parts: Sequence[Tensor]) -> Tensor:
    check_alike(parts)
    return torch.empty(sum(part.numel() for part in parts), dtype=parts[0].dtype, device="cpu")


def unpack(buffer: Tensor, parts: Sequence[Tensor]) -> None:
    pieces = buffer.view(-1).split_with_sizes([part.numel() for part in parts])
    for part, piece in zip(parts, pieces, strict=True):
        # Through `data` the version stays the same, as when the worker writes in place.
        part.data.copy_(piece.view(part.shape))


def check_alike(parts: Sequence[Tensor]) -> None:
    for part in parts:
        is_plain(part)
        if part.dtype != parts[0].dtype:
            raise ValueError(
                f"selvedge: the tensors are of {parts[0].dtype} and {part.dtype}; give all one type"
            )


def only(items: list[_T]) -> _T:
    if len(items) != 1:
        raise ValueError(
            f"selvedge: the call has {len(items)} tensors for one rank; give one, "
            "or use a coalesced collective"
        )
    return items[0]


def _unusable(tensor: Tensor) -> ValueError:
    if not tensor.is_cpu:
        return ValueError(
            f"selvedge: the tensor is on {tensor.device}; move it to the CPU, or give that device "
            'a backend of its own, as in "cpu:selvedge,cuda:nccl"'
        )
    return ValueError(
        f"selvedge: the tensor's layout is {tensor.layout}; use to_dense(), since only all_reduce "
        "takes sparse tensors, and only in COO form"
    )
