"""Whatever a peer sends, it is read as it was packed or refused as malformed."""

# ruff: noqa: E402

import struct

from dask_support import need

need("distributed")

from hypothesis import given, settings
from hypothesis import strategies as st
from selvedge.dask import _wire

quick = settings(derandomize=True, database=None, deadline=None, max_examples=300)
sizes = st.one_of(st.integers(0, 40), st.sampled_from([_wire.LONG - 1, _wire.LONG]))
words = st.one_of(sizes, st.integers(0, 4), st.sampled_from([2**61, 2**63, 2**64 - 1]))
locations = st.one_of(
    st.text("0123456789abf:.[]%- ", max_size=12),
    st.sampled_from(["127.0.0.1:80", "[::1]:80", "[::1]", "::1", "127.0.0.1:", "[::1]x:1", ""]),
)


@quick
@given(st.lists(sizes, min_size=1, max_size=5))
def test_frames_read_back(lengths):
    frames = [bytes([number]) * length for number, length in enumerate(lengths)]
    head, bodies = _wire.pack(frames)
    read, to_fill = _wire.unpack(head)
    for room, body in zip(to_fill, bodies, strict=True):
        room[:] = body
    assert [bytes(frame) for frame in read] == frames


@quick
@given(st.lists(words, max_size=5), st.binary(max_size=50))
def test_a_head_is_refused_unless_it_is_what_its_frames_pack_to(table, rest):
    head = struct.pack(f"<{len(table)}Q", *table) + rest
    try:
        frames, _ = _wire.unpack(head)
    except _wire.Malformed:
        return
    assert _wire.pack(frames)[0] == head


@quick
@given(st.one_of(st.binary(max_size=40), st.builds(_wire.pack_open, locations, locations)))
def test_a_request_is_refused_unless_it_is_what_its_locations_pack_to(request_bytes):
    try:
        ends = _wire.unpack_open(request_bytes)
    except _wire.Malformed:
        return
    assert _wire.pack_open(*ends) == request_bytes
