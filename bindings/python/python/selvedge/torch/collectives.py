"""PyTorch's collectives, as the team's. The names and arguments are those of `c10d::Backend`."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch._C import _distributed_c10d as c10d

from .._native import Team
from . import reductions, sparse
from .call import Call
from .group import Group
from .tensors import check_alike, only, source
from .work import Work


class Collectives:
    _group: Group

    def barrier(self, opts: c10d.BarrierOptions) -> Work | None:
        with Call(self._group, "barrier", (), opts) as call:
            call.run(Team.barrier_async)
            # Earlier collectives have ended by then, but their results may not be in place yet.
            for earlier in self._group.unfinished():
                if earlier.is_collective:
                    call.then(earlier.finish)
        return call.end([])

    def broadcast(self, tensors: list[Tensor], opts: c10d.BroadcastOptions) -> Work | None:
        with Call(self._group, "broadcast", tensors, opts) as call:
            tensor, root = only(tensors), opts.rootRank
            call.run(
                Team.broadcast_async,
                source(tensor) if self._is(root) else call.output(tensor),
                root,
            )
        return call.end(tensors)

    def allreduce(self, tensors: list[Tensor], opts: c10d.AllreduceOptions) -> Work | None:
        with Call(self._group, "all_reduce", tensors, opts) as call:
            tensor = only(tensors)
            op = reductions.name(opts.reduceOp, tensor)
            if tensor.is_sparse:
                sparse.all_reduce(call, tensor, op, self._group.size)
            else:
                call.run(Team.all_reduce_async, call.output(tensor, is_read=True), op=op)
        return call.end(tensors)

    allreduce_sparse = allreduce

    def allreduce_coalesced(
        self, tensors: list[Tensor], opts: c10d.AllreduceCoalescedOptions
    ) -> Work | None:
        with Call(self._group, "all_reduce", tensors, opts) as call:
            by_type: dict[torch.dtype, list[Tensor]] = {}
            for tensor in tensors:
                by_type.setdefault(tensor.dtype, []).append(tensor)
            call.expect(len(by_type))
            for parts in by_type.values():
                op = reductions.name(opts.reduceOp, parts[0])
                call.run(Team.all_reduce_async, call.output(*parts, is_read=True), op=op)
        return call.end(tensors)

    def reduce(self, tensors: list[Tensor], opts: c10d.ReduceOptions) -> Work | None:
        with Call(self._group, "reduce", tensors, opts) as call:
            tensor, root = only(tensors), opts.rootRank
            data = call.output(tensor, is_read=True) if self._is(root) else source(tensor)
            call.run(Team.reduce_async, data, None, root, op=reductions.name(opts.reduceOp, tensor))
        return call.end(tensors)

    def allgather(
        self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: c10d.AllgatherOptions
    ) -> Work | None:
        with Call(self._group, "all_gather", inputs, opts) as call:
            self._gather_to_all(call, only(outputs), only(inputs))
        return call.end(outputs[0])

    def allgather_coalesced(
        self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: c10d.AllgatherOptions
    ) -> Work | None:
        with Call(self._group, "all_gather", inputs, opts) as call:
            call.expect(len(inputs))
            if len(outputs) != self._group.size or any(len(it) != len(inputs) for it in outputs):
                raise ValueError(
                    "selvedge: all_gather_coalesced needs a list of outputs for each rank, "
                    "each as long as the list of inputs"
                )
            for index, tensor in enumerate(inputs):
                self._gather_to_all(call, [of_rank[index] for of_rank in outputs], tensor)
        return call.end([part for of_rank in outputs for part in of_rank])

    def all_gather_single(
        self, output: Tensor, input: Tensor, opts: c10d.AllgatherOptions
    ) -> Work | None:
        return self.all_gather_single_coalesced([output], [input], opts)

    def all_gather_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: c10d.AllgatherOptions
    ) -> Work | None:
        with Call(self._group, "all_gather", inputs, opts) as call:
            call.expect(len(inputs))
            for output, input in zip(outputs, inputs, strict=True):
                check_alike((output, input))
                call.run(Team.all_gather_async, source(input), call.output(output))
        return call.end(outputs)

    def gather(
        self, outputs: list[list[Tensor]], inputs: list[Tensor], opts: c10d.GatherOptions
    ) -> Work | None:
        with Call(self._group, "gather", inputs, opts) as call:
            tensor, root = only(inputs), opts.rootRank
            parts = self._blocks_like(tensor, only(outputs)) if self._is(root) else []
            call.run(
                Team.gather_async, source(tensor), call.output(*parts) if parts else None, root
            )
        return call.end(parts)

    def gather_single(self, output: Tensor, input: Tensor, opts: c10d.GatherOptions) -> Work | None:
        with Call(self._group, "gather", [input], opts) as call:
            root = opts.rootRank
            call.run(
                Team.gather_async,
                source(input),
                call.output(output) if self._is(root) else None,
                root,
            )
        return call.end([output])

    def scatter(
        self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: c10d.ScatterOptions
    ) -> Work | None:
        with Call(self._group, "scatter", inputs[0] if inputs else (), opts) as call:
            tensor, root = only(outputs), opts.rootRank
            parts = self._blocks_like(tensor, only(inputs)) if self._is(root) else []
            call.run(
                Team.scatter_async, source(*parts) if parts else None, call.output(tensor), root
            )
        return call.end(outputs)

    def reduce_scatter(
        self, outputs: list[Tensor], inputs: list[list[Tensor]], opts: c10d.ReduceScatterOptions
    ) -> Work | None:
        with Call(self._group, "reduce_scatter", inputs[0] if inputs else (), opts) as call:
            tensor, parts = only(outputs), only(inputs)
            op = reductions.name(opts.reduceOp, tensor)
            if len(set(self._counts(parts))) == 1:
                call.run(Team.reduce_scatter_async, source(*parts), call.output(tensor), op=op)
            else:
                call.expect(len(parts))
                for root, part in enumerate(parts):
                    out = call.output(tensor) if self._is(root) else None
                    call.run(Team.reduce_async, source(part), out, root, op=op)
        return call.end(outputs)

    def reduce_scatter_single(
        self, output: Tensor, input: Tensor, opts: c10d.ReduceScatterOptions
    ) -> Work | None:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: c10d.ReduceScatterOptions
    ) -> Work | None:
        with Call(self._group, "reduce_scatter", inputs, opts) as call:
            call.expect(len(inputs))
            for output, input in zip(outputs, inputs, strict=True):
                op = reductions.name(opts.reduceOp, input)
                call.run(Team.reduce_scatter_async, source(input), call.output(output), op=op)
        return call.end(outputs)

    def alltoall(
        self, outputs: list[Tensor], inputs: list[Tensor], opts: c10d.AllToAllOptions
    ) -> Work | None:
        with Call(self._group, "all_to_all", inputs, opts) as call:
            counts, out_counts = self._counts(inputs), self._counts(outputs)
            data, out = source(*inputs), call.output(*outputs)
            call.run(Team.all_to_all_async, data, out, counts=counts, out_counts=out_counts)
        return call.end(outputs)

    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_rows: list[int],
        input_rows: list[int],
        opts: c10d.AllToAllOptions,
    ) -> Work | None:
        with Call(self._group, "all_to_all", [input], opts) as call:
            counts, out_counts = self._split(input, input_rows), self._split(output, output_rows)
            data, out = source(input), call.output(output)
            call.run(Team.all_to_all_async, data, out, counts=counts, out_counts=out_counts)
        return call.end([output])

    def _gather_to_all(self, call: Call, parts: list[Tensor], tensor: Tensor) -> None:
        counts = self._counts(parts)
        check_alike((parts[0], tensor))
        uneven = counts if len(set(counts)) > 1 else None
        call.run(Team.all_gather_async, source(tensor), call.output(*parts), counts=uneven)

    def _is(self, rank: int) -> bool:
        return rank == self._group.rank

    def _counts(self, parts: Sequence[Tensor]) -> list[int]:
        if len(parts) != self._group.size:
            raise ValueError(
                f"selvedge: the list has {len(parts)} tensors; "
                f"give one for each of the {self._group.size} ranks"
            )
        return [part.numel() for part in parts]

    def _blocks_like(self, tensor: Tensor, parts: list[Tensor]) -> list[Tensor]:
        if set(self._counts(parts)) != {tensor.numel()}:
            raise ValueError(
                f"selvedge: the list's tensors must each have {tensor.numel()} elements, "
                "as this rank's own has"
            )
        return parts

    def _split(self, tensor: Tensor, rows: list[int]) -> list[int] | None:
        """Each rank's count of elements, or `None` for equal shares."""
        shape, ranks = tensor.shape or torch.Size([1]), self._group.size
        if not rows and shape[0] % ranks == 0:
            return None
        if len(rows) != ranks or sum(rows) != shape[0]:
            raise ValueError(
                f"selvedge: cannot split {shape[0]} rows {rows or 'equally'} among {ranks} ranks; "
                "give a split size for each rank, and make them add up to the rows"
            )
        row = shape[1:].numel()
        return [count * row for count in rows]
