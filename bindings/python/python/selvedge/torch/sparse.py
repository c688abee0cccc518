"""Sums sparse tensors, by gathering every rank's entries."""

import torch
from torch import Tensor

from .._native import Team
from . import tensors
from .call import Call


def all_reduce(call: Call, tensor: Tensor, reduction: str, ranks: int) -> None:
    if reduction != "sum":
        raise ValueError(
            "selvedge: all_reduce of sparse tensors only works with ReduceOp.SUM; use to_dense()"
        )
    own = tensor.detach().coalesce()
    indices, values = own.indices(), own.values()
    counts = _agree(call, own, len(values), ranks)

    # An entry's indices are a row here, so that each rank's are one block.
    all_indices = indices.new_empty(sum(counts), own.sparse_dim())
    all_values = values.new_empty(sum(counts), *values.shape[1:])
    for data, out in (indices.t(), all_indices), (values, all_values):
        row = out.shape[1:].numel()
        call.run(
            Team.all_gather_async,
            tensors.source(data),
            out,
            counts=[count * row for count in counts],
        )

    def add_up() -> None:
        # The tensor gets new parts, which must be of its own kind for later updates in place.
        with torch.inference_mode(tensor.is_inference()), torch.no_grad():
            # PyTorch trusts indices that it is not asked to check, and these came from other ranks.
            entries = torch.sparse_coo_tensor(
                all_indices.t(), all_values, own.shape, device="cpu", check_invariants=True
            )
            tensor.copy_(entries.coalesce())

    call.then(add_up)


def _agree(call: Call, tensor: Tensor, count: int, ranks: int) -> list[int]:
    """Gives every rank's count of entries. It blocks, since the next collective needs them."""
    shape = [tensor.sparse_dim(), *tensor.shape]
    own = torch.tensor([count, *shape], device="cpu")
    table = own.new_empty(ranks, len(own))
    call.run(Team.all_gather_async, own, table, blocks=True)
    rows = table.tolist()
    if any(row[1:] != shape for row in rows):
        raise ValueError("selvedge: the ranks' sparse tensors differ in shape; give all the same")
    return [row[0] for row in rows]
