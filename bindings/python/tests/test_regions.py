import gc
import weakref

import numpy as np
import pytest
import selvedge


def test_an_array_on_a_region_sees_a_signalled_put(pair):
    with pair.b.allocate_region(4096) as region:
        words, remote = np.frombuffer(region, np.uint64), pair.to_b.region(region.key)
        remote.put(np.array([5, 6], np.uint64), 8, signal=0)
        region.watch(0, 1, timeout=30)
        assert list(words[:3]) == [1, 5, 6]
        assert remote.get(8, 16) == words[2].tobytes()
    with pytest.raises(selvedge.Denied):
        remote.get(8)
    del region
    assert words[1] == 5


@pytest.mark.parametrize("kind", [np.int64, np.uint32, list])
def test_lists_take_arrays_of_offsets(pair, kind):
    pool = np.arange(40_000.0).reshape(-1, 4)
    rows = np.random.default_rng(1).permutation(len(pool))[:3000]
    offsets = (rows * 32).tolist() if kind is list else np.repeat(rows * 32, 2).astype(kind)[::2]
    with pair.b.register_region(pool) as region:
        remote, got = pair.to_b.region(region.key), np.empty((len(rows), 4))
        remote.get_list(got, offsets, np.int64(32))
        assert (got == pool[rows]).all()
        backwards = range(32 * (len(rows) - 1), -1, -32)
        remote.put_list(got, offsets, np.full(len(rows), 32), local_offsets=backwards)
        remote.flush_memory()
        assert (pool[rows] == got[::-1]).all()


@pytest.mark.parametrize(
    ("offsets", "sizes", "cause"),
    [
        (np.array([0, -8]), 8, "negative"),
        (np.array([0.0]), 8, "integers"),
        ([0, 8], [8], "give 2"),
        (range(1 << 40), 1, "at most"),
        ([0, 8, 16], 8, "buffer"),
        ([0, 8], 1 << 63, "buffer|region"),
    ],
)
def test_a_bad_list_is_refused(pair, offsets, sizes, cause):
    with pair.b.allocate_region(64) as region, pytest.raises(selvedge.Error, match=cause):
        pair.to_b.region(region.key).get_list(bytearray(16), offsets, sizes)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_atomics_give_signed_old_values(pair, dtype):
    with pair.b.allocate_region(8) as region:
        remote = pair.to_b.region(region.key)
        assert remote.fetch("add", 0, -5, dtype=dtype) == 0
        assert remote.fetch("max", 0, -2, dtype=dtype) == -5
        assert remote.compare_swap(0, -2, 9, dtype=dtype) == -2
        assert remote.fetch("swap", 0, 0, dtype="u" + dtype) == 9
        with pytest.raises(selvedge.InvalidInput, match="dtype"):
            remote.fetch("add", 0, -1)


def test_rights_hold_and_a_region_is_never_a_copy(pair):
    with pair.b.register_region(b"constant", "r") as region:
        remote, got = pair.to_b.region(region.key), bytearray(5)
        remote.get_into(got, 3)
        assert got == b"stant" and memoryview(region).readonly
        with pytest.raises(PermissionError):
            remote.put(b"x")
    for buffer, rights in (b"constant", "rw"), (np.zeros(8)[::2], "r"), (bytearray(1), "x"):
        with pytest.raises(selvedge.InvalidInput):
            pair.b.register_region(buffer, rights)


@pytest.mark.parametrize("closes_first", [False, True])
def test_a_dropped_region_is_revoked_before_its_buffer_goes(pair, closes_first):
    values = np.zeros(1000)
    alive, region = weakref.ref(values), pair.b.register_region(values)
    del values
    gc.collect()
    remote = pair.to_b.region(region.key)
    remote.put(np.ones(1))
    remote.flush_memory()
    assert alive()[0] == 1
    if closes_first:
        pair.b.close()
    del region
    assert alive() is None
    with pytest.raises(selvedge.Error):
        remote.get(8)


def test_revoking_one_peer_leaves_the_others(pair):
    with pair.b.allocate_region(8) as region:
        pair.to_b.region(region.key).get(8)
        region.revoke(pair.to_a)
        with pytest.raises(selvedge.Denied):
            pair.to_b.region(region.key).get(8)
        assert pair.b.peer(pair.b.address).region(region.key).get(8) == bytes(8)
