"""The side of a comm that connects."""

from __future__ import annotations

import itertools
from typing import Any, Final

from distributed.comm import core
from distributed.comm.addressing import parse_host_port, unparse_host_port
from distributed.utils import ensure_ip, get_ip

from .. import errors
from .._native import Peer, Worker
from . import _wire
from ._channel import Channel
from ._comm import PREFIX, Comm
from ._settings import needs_encryption
from ._workers import for_connecting

#: A remedy that the library offers, and that Dask's listeners do not take.
_KEYLESS: Final = ", or SELVEDGE_ALLOW_KEYLESS=on on the listener"

_tags = itertools.count(_wire.OPEN + 1)


class Connector(core.Connector):
    async def connect(self, address: str, deserialize: bool = True, **connection_args: Any) -> Comm:
        host, port = parse_host_port(address)
        shared = for_connecting(needs_encryption(PREFIX + address, connection_args))
        try:
            peer = await _dial(shared.worker, unparse_host_port(host or "localhost", port))
            ip = ensure_ip(host)
            # A comm has no port of its own.
            local = unparse_host_port(get_ip(ip), 0)  # type: ignore[no-untyped-call]
        except BaseException:
            shared.release()
            raise
        channel = Channel(shared, peer, next(_tags), PREFIX + address)
        await channel.request(_wire.pack_open(local, unparse_host_port(ip, port)))
        return Comm(channel, local, address, deserialize)


async def _dial(worker: Worker, location: str) -> Peer:
    """A link that exists is reused, once the dial has shown that this port still leads to it."""
    try:
        return await worker.dial_async(location)
    except errors.Refused as error:
        # Dask would try again until its timeout, and then report only that.
        raise core.FatalCommClosedError(str(error).replace(_KEYLESS, "")) from None
    except ConnectionError as error:
        raise core.CommClosedError(str(error)) from error
