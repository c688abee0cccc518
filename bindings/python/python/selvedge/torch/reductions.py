"""PyTorch's reductions, by the team's names for them."""

import torch
from torch import Tensor
from torch.distributed import ReduceOp

_NAMES: dict[object, str] = {
    ReduceOp.SUM: "sum",
    ReduceOp.AVG: "average",
    ReduceOp.PRODUCT: "product",
    ReduceOp.MIN: "min",
    ReduceOp.MAX: "max",
    ReduceOp.BAND: "and",
    ReduceOp.BOR: "or",
    ReduceOp.BXOR: "xor",
}
_FOR_BOOL = {"sum": "or", "product": "and"}


def name(reduction: ReduceOp | ReduceOp.RedOpType, tensor: Tensor) -> str:
    found = _NAMES.get(getattr(reduction, "op", None))
    if found is None:
        raise ValueError("selvedge: there is no PREMUL_SUM; multiply first, and use ReduceOp.SUM")
    return _FOR_BOOL.get(found, found) if tensor.dtype is torch.bool else found
