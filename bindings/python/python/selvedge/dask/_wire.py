"""What the two ends of a comm send each other.

A comm is one tag on the link between two workers, chosen by the side that connects. A message's
immediate data is its kind. One of Dask's messages is a head, with every frame's size and the short
frames, and then a body for each long frame. An end is the last thing that each side sends.
"""

from __future__ import annotations

import ipaddress
import struct
from collections.abc import Sequence
from typing import Final, TypeAlias

from distributed.comm.addressing import parse_host_port
from distributed.protocol.utils import host_array
from distributed.system import MEMORY_LIMIT
from distributed.utils import ensure_memoryview

Frame: TypeAlias = bytes | bytearray | memoryview

#: The tag of requests for a comm. Their immediate data is the new comm's tag.
OPEN: Final = 0
#: The kinds of message on a comm's tag. The listener's first is `ACCEPT`, or `END` to refuse.
ACCEPT, HEAD, BODY, END = range(4)
#: From this size a frame is a body, which is not copied on its way into or out of a head.
LONG: Final = 64 << 10

_VERSION: Final = "dask 1"
_COUNT: Final = struct.Struct("<Q")


class Malformed(ValueError):
    """The peer sent something that no comm sends."""


def pack_open(connector: str, listener: str) -> bytes:
    """A request for a comm, with each end's `ip:port` as the connecting side sees it."""
    return f"{_VERSION}\n{connector}\n{listener}".encode()


def unpack_open(request: bytes) -> tuple[str, str]:
    try:
        version, connector, listener = request.decode("ascii").split("\n")
        for location in connector, listener:
            # Dask would look a name up, on its event loop.
            ipaddress.ip_address(parse_host_port(location)[0])
    except ValueError:
        raise Malformed("its request is not that of a Dask comm") from None
    if version != _VERSION:
        raise Malformed(
            f"it speaks {version[:20]!r}, not {_VERSION!r}; use one release of selvedge"
        )
    return connector, listener


def pack(frames: Sequence[Frame]) -> tuple[bytes, list[Frame]]:
    """The head and the bodies of a message."""
    sizes: list[int] = []
    short: list[Frame] = []
    bodies: list[Frame] = []
    for frame in frames:
        if type(frame) is not bytes:
            frame = ensure_memoryview(frame)
        sizes.append(len(frame))
        if len(frame) < LONG:
            short.append(frame)
        else:
            bodies.append(frame)
    table = struct.pack(f"<{len(sizes) + 1}Q", len(sizes), *sizes)
    return b"".join([table, *short]), bodies


def unpack(head: bytes) -> tuple[list[memoryview], list[memoryview]]:
    """A message's frames, and those among them that its bodies have yet to fill.

    Each frame is writable and has memory of its own, so that an array which is built on one keeps
    no other alive.
    """
    count = _COUNT.unpack_from(head)[0] if len(head) >= _COUNT.size else 0
    offset = _COUNT.size * (count + 1)
    if count == 0 or offset > len(head):
        raise Malformed(f"it claimed {count} frames in a head of {len(head)} bytes")
    sizes = struct.unpack_from(f"<{count}Q", head, _COUNT.size)
    if sum(sizes) > MEMORY_LIMIT:
        raise Malformed(
            f"it claimed {sum(sizes)} bytes, and this host has {MEMORY_LIMIT}; use smaller chunks"
        )
    frames, bodies, view = [], [], memoryview(head)
    for size in sizes:
        if size < LONG:
            frames.append(memoryview(bytearray(view[offset : offset + size])))
            offset += size
        else:
            frames.append(host_array(size))
            bodies.append(frames[-1])
    if offset != len(head):
        raise Malformed(f"it claimed {offset} bytes in a head of {len(head)}")
    return frames, bodies
