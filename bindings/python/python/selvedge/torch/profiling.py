"""Spans such as `selvedge:all_reduce` in PyTorch's profiler, each from a call to its end."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch._C._autograd import _profiler_enabled, _record_function_with_args_enter
from torch.futures import Future

from .work import Work


def begin(name: str, inputs: Sequence[Tensor]) -> object | None:
    if not _profiler_enabled():
        return None
    return _record_function_with_args_enter(f"selvedge:{name}", *inputs)


def end_with(span: object | None, work: Work) -> Work:
    if span is not None:
        outcome: Future[list[Tensor]] = Future()
        torch.ops.profiler._call_end_callbacks_on_jit_fut(span, outcome)
        work.follow(outcome)
    return work
