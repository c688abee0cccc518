"""The side of a comm that connects."""

from __future__ import annotations

import itertools
import os
from typing import Any, Final

from distributed.comm import core
from distributed.comm.addressing import parse_host_port, unparse_host_port
from distributed.utils import ensure_ip, get_ip

from .. import errors
from .._native import Worker
from . import _wire
from ._channel import Channel
from ._comm import PREFIX, Comm
from ._settings import environment, make_worker, needs_encryption

#: A remedy that the library offers, and that Dask's listeners do not take.
_KEYLESS: Final = ", or SELVEDGE_ALLOW_KEYLESS=on on the listener"

_tags = itertools.count(_wire.OPEN + 1)
_workers: dict[object, Worker] = {}


def _shared_worker(is_encrypted: bool) -> Worker:
    """The one for a process's outgoing comms. A key that is set after a refusal gives a new one."""
    settings = os.getpid(), is_encrypted, environment()
    return _workers.get(settings) or _workers.setdefault(settings, make_worker(is_encrypted))


class Connector(core.Connector):
    async def connect(self, address: str, deserialize: bool = True, **connection_args: Any) -> Comm:
        host, port = parse_host_port(address)
        worker = _shared_worker(needs_encryption(PREFIX + address, connection_args))
        try:
            # A link that exists is reused. The dial shows that this port still leads to it.
            peer = await worker.dial_async(unparse_host_port(host or "localhost", port))
        except errors.Refused as error:
            # Dask would try again until its timeout, and then report only that.
            raise core.FatalCommClosedError(str(error).replace(_KEYLESS, "")) from None
        except ConnectionError as error:
            raise core.CommClosedError(str(error)) from error

        # A comm has no port of its own.
        ip = ensure_ip(host)
        local = unparse_host_port(get_ip(ip), 0)  # type: ignore[no-untyped-call]
        channel = Channel(peer, next(_tags), PREFIX + address)
        await channel.request(_wire.pack_open(local, unparse_host_port(ip, port)))
        return Comm(channel, local, address, deserialize)
