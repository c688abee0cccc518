"""Every collective, on every kind of tensor, blocking and not."""

import itertools

import pytest

from .ranks import dist, meet, on_ranks, same, torch

Op = dist.ReduceOp
SIZE = 3
RANKS = range(SIZE)


def values(rank, shape, dtype):
    """Small whole numbers, so that every type adds them exactly."""
    seeded = torch.Generator().manual_seed(rank)
    numbers = torch.randint(0, 4, (2, *shape), generator=seeded)
    return (numbers[0] + 1j * numbers[1] if dtype.is_complex else numbers[0]).to(dtype)


def strided(tensor):
    return torch.stack([tensor, tensor], dim=-1)[..., 1]


def in_inference_mode(tensor):
    with torch.inference_mode():
        return strided(tensor)


KINDS = [
    ((6, 5), torch.float32, torch.clone),
    ((6, 5), torch.float32, strided),
    ((6, 5), torch.float32, lambda it: it.mT.contiguous().mT),
    ((6, 5), torch.float32, lambda it: it.clone().requires_grad_()),
    ((6, 5), torch.float32, lambda it: strided(it).detach().requires_grad_()),
    ((6, 5), torch.float32, in_inference_mode),
    ((), torch.float64, torch.clone),
    ((0, 3), torch.int64, torch.clone),
    ((300_001,), torch.int32, torch.clone),
    *(((7,), dtype, torch.clone) for dtype in (torch.bool, torch.uint8, torch.int16)),
    *(((7,), dtype, strided) for dtype in (torch.bfloat16, torch.float16, torch.complex64)),
]


def for_every_kind(check):
    """`check` gets a rank's tensor, the same laid out as this kind, and a way to call."""
    for (shape, dtype, lay_out), async_op in itertools.product(KINDS, (False, True)):

        def call(collective, *arguments, async_op=async_op, **keywords):
            work = collective(*arguments, async_op=async_op, **keywords)
            assert work.wait() if async_op else work is None

        check(lambda rank, shape=shape, dtype=dtype: values(rank, shape, dtype), lay_out, call)


def total(tensors):
    return sum(tensors[1:], tensors[0])


@on_ranks(SIZE)
def test_reductions_take_every_kind_of_tensor(rank):
    def check(of, lay_out, call):
        expected = total([of(it) for it in RANKS])
        call(dist.all_reduce, tensor := lay_out(of(rank)))
        same(tensor, expected)
        call(dist.reduce, tensor := lay_out(of(rank)), 1)
        same(tensor, expected if rank == 1 else of(rank))

        blocks = [of(rank + 10 * it) for it in RANKS]
        expected = total([of(it + 10 * rank) for it in RANKS])
        call(dist.reduce_scatter, tensor := lay_out(of(9)), [lay_out(it) for it in blocks])
        same(tensor, expected)
        call(dist.reduce_scatter_single, tensor := lay_out(of(9)), lay_out(torch.stack(blocks)))
        same(tensor, expected)

    for_every_kind(check)


@on_ranks(SIZE)
def test_copies_take_every_kind_of_tensor(rank):
    def check(of, lay_out, call):
        everyones = [of(it) for it in RANKS]
        own = lay_out(of(rank))

        def blanks():
            return [lay_out(of(9)) for _ in RANKS]

        call(dist.broadcast, tensor := lay_out(of(rank)), 2)
        same(tensor, of(2))
        call(dist.all_gather, out := blanks(), own)
        same(out, everyones)
        call(dist.all_gather_single, out := lay_out(torch.stack(blanks()).detach()), own)
        same(out, torch.stack(everyones))
        call(dist.gather, own, out := blanks() if rank == 1 else None, 1)
        same(out, everyones if rank == 1 else None)
        parts = [lay_out(it) for it in everyones] if rank == 1 else None
        call(dist.scatter, tensor := lay_out(of(9)), parts, 1)
        same(tensor, of(rank))

        blocks = [of(rank + 10 * it) for it in RANKS]
        expected = [of(it + 10 * rank) for it in RANKS]
        call(dist.all_to_all, out := blanks(), [lay_out(it) for it in blocks])
        same(out, expected)
        out = lay_out(torch.stack(blanks()).detach())
        call(dist.all_to_all_single, out, lay_out(torch.stack(blocks)))
        same(out, torch.stack(expected))

    for_every_kind(check)


@on_ranks(SIZE)
def test_every_reduction_gives_what_gloo_gives(rank):
    gloo = dist.new_group(backend="gloo")
    ordered = [Op.SUM, Op.PRODUCT, Op.MIN, Op.MAX]
    bitwise = [*ordered, Op.BAND, Op.BOR, Op.BXOR]
    cases = {torch.float64: [*ordered, Op.AVG], torch.int32: bitwise, torch.bool: bitwise}
    for dtype, ops in cases.items():
        for op in ops:
            ours, theirs = values(rank, (50,), dtype), values(rank, (50,), dtype)
            dist.all_reduce(ours, op)
            dist.all_reduce(theirs, op, gloo)
            torch.testing.assert_close(ours, theirs)


@on_ranks(SIZE)
def test_blocks_may_be_uneven(rank):
    def block(sender, receiver):
        return torch.full((sender * receiver, 2), 10.0 * sender + receiver)

    sent, expected = [block(rank, it) for it in RANKS], [block(it, rank) for it in RANKS]
    dist.all_to_all(out := [torch.empty_like(it) for it in expected], sent)
    same(out, expected)
    out = torch.empty_like(torch.cat(expected))
    dist.all_to_all_single(out, torch.cat(sent), [*map(len, expected)], [*map(len, sent)])
    same(out, torch.cat(expected))

    parts = [block(1, it) for it in RANKS]
    dist.all_gather(out := [torch.empty_like(it) for it in parts], parts[rank])
    same(out, parts)
    dist.reduce_scatter(out := torch.empty_like(parts[rank]), parts)
    same(out, SIZE * parts[rank])


@on_ranks(SIZE)
def test_an_input_may_be_part_of_the_output(rank):
    whole = torch.full((SIZE, 4), float(rank))
    dist.all_gather_single(whole, whole[rank])
    same(whole, torch.arange(3.0)[:, None].expand(SIZE, 4))
    dist.reduce_scatter_single(whole[rank], whole)
    same(whole[rank], torch.full((4,), 3.0 * rank))
    dist.gather_single(whole[rank], whole if rank == 0 else None, 0)
    if rank == 0:
        same(whole[:, 0], torch.tensor([0.0, 3, 6]))


@on_ranks(2)
def test_types_with_no_arithmetic_can_be_copied(rank):
    out = torch.zeros(2).to(torch.float8_e4m3fn)
    dist.all_gather_single(out, torch.tensor([rank + 1.0]).to(out.dtype))
    same(out.float(), torch.tensor([1.0, 2]))


@on_ranks(SIZE)
def test_collectives_coalesce(rank):
    def of(rank):
        return [values(rank, (3, 2), torch.float32), strided(values(rank, (9,), torch.int64))]

    sums = [total(parts) for parts in zip(*map(of, RANKS), strict=True)]
    tensors = [*of(rank), *of(rank)]
    with dist._coalescing_manager():
        for tensor in tensors:
            dist.all_reduce(tensor)
    same(tensors, sums * 2)

    gathered = [it.new_empty(SIZE, *it.shape) for it in of(rank)]
    with dist._coalescing_manager(async_ops=True) as manager:
        for out, tensor in zip(gathered, of(rank), strict=True):
            dist.all_gather_single(out, tensor)
    manager.wait()
    same(gathered, [torch.stack(parts) for parts in zip(*map(of, RANKS), strict=True)])

    with dist._coalescing_manager():
        for out, tensor in zip(scattered := of(9), gathered, strict=True):
            dist.reduce_scatter_single(out, tensor)
    same(scattered, [SIZE * it for it in of(rank)])

    dist.group.WORLD.allgather_coalesced(out := [of(9) for _ in RANKS], of(rank)).wait()
    same(out, [of(it) for it in RANKS])


@on_ranks(SIZE)
def test_sparse_tensors_add_up(rank):
    def of(rank):
        return values(rank, (8, 3), torch.float32) * (torch.arange(8) < 3 * rank)[:, None]

    for sparse_dim, async_op in itertools.product((1, 2), (False, True)):
        tensor = of(rank).to_sparse(sparse_dim)
        if work := dist.all_reduce(tensor, async_op=async_op):
            assert work.get_future().wait()[0] is tensor
        tensor.values().mul_(2)
        same(tensor.to_dense(), 2 * total([of(it) for it in RANKS]))
    with pytest.raises(ValueError, match="differ in shape"):
        dist.all_reduce(torch.ones(rank + 1).to_sparse())


@on_ranks(SIZE)
def test_objects_travel(rank):
    dist.all_gather_object(out := [None] * SIZE, {"rank": "x" * rank})
    assert out == [{"rank": "x" * it} for it in RANKS]
    dist.broadcast_object_list(out := [rank, str(rank)], 2)
    assert out == [2, "2"]
    dist.scatter_object_list(out := [None], ["a", "bb", "ccc"], 0)
    assert out == [["a", "bb", "ccc"][rank]]


@on_ranks(2)
def test_a_bad_argument_is_explained_and_the_group_goes_on(rank):
    ones = torch.ones(3)
    backend = dist.get_backend_impl()
    mistakes = {
        "PREMUL_SUM": lambda: dist.all_reduce(ones, dist._make_nccl_premul_sum(2.0)),
        "to_dense": lambda: backend.allreduce(
            [ones[None].to_sparse_csr()], dist.AllreduceOptions()
        ),
        "only works with ReduceOp.SUM": lambda: dist.all_reduce(ones.to_sparse(), Op.MAX),
        "one for each of the 2 ranks": lambda: dist.all_gather([ones], ones),
        "cannot split 3 rows": lambda: dist.all_to_all_single(ones.clone(), ones),
        "one type": lambda: dist.all_gather_single(torch.ones(6).int(), ones),
        "on meta": lambda: backend.allreduce([ones.to("meta")], dist.AllreduceOptions()),
        "all_reduce failed.*rank": lambda: dist.all_reduce(torch.ones(rank + 1)),
        "all_reduce failed": lambda: dist.all_reduce(ones.int(), Op.AVG),
        "broadcast failed": lambda: dist.broadcast(ones, group_src=5),
        "no rank 5": lambda: dist.send(ones, group_dst=5),
    }
    for text, mistake in mistakes.items():
        with pytest.raises((ValueError, dist.DistBackendError), match=text):
            mistake()
    dist.all_reduce(ones)
    same(ones, torch.full((3,), 2.0))


@on_ranks(2)
def test_one_ranks_bad_argument_fails_the_others_call(rank):
    def ones(good=2, bad=2):
        return torch.ones(bad if rank == 1 else good)

    def gather_two(async_op):
        outputs = [ones(4, 4).to(torch.int32 if rank == 1 else torch.float32), ones(4, 4)]
        opts = torch._C._distributed_c10d.AllgatherOptions()
        opts.asyncOp = async_op
        return dist.get_backend_impl().all_gather_single_coalesced(outputs, [ones(), ones()], opts)

    op = dist._make_nccl_premul_sum(2.0) if rank == 1 else Op.SUM
    mistakes = {
        "PREMUL_SUM": lambda **how: dist.all_reduce(ones(), op, **how),
        "one for each": lambda **how: dist.all_gather([ones()] * (2 - rank), ones(), **how),
        "cannot split": lambda **how: dist.all_to_all_single(ones(), ones(bad=3), **how),
        "one type": gather_two,
    }
    for text, mistake in mistakes.items():
        for async_op in False, True:
            kind, cause = (ValueError, text) if rank else (dist.DistBackendError, "rank 1 gave")
            with pytest.raises(kind, match=cause):
                mistake(async_op=async_op).wait()
            dist.all_reduce(total := ones())
            same(total, 2 * ones())


@on_ranks(2)
def test_a_roots_bad_list_fails_the_other_rank(rank):
    kind, cause = (dist.DistBackendError, "rank 0 gave") if rank else (ValueError, "must each have")
    with pytest.raises(kind, match=cause):
        dist.scatter(torch.ones(2), None if rank else [torch.ones(3)] * 2, 0)
    meet("failed", rank, (0, 1))
