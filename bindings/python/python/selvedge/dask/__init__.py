"""Dask's comms over Selvedge. Dask finds this by its entry point, for `selvedge://` addresses.

Comms:

- `extra_info["transport"]` names a comm's transport.
- A frame of 64 KiB or more is sent from its own memory when the peer reads it, which can be after
  `write` has returned. `close` waits for such frames, and `abort` withdraws them.
- A cancelled `read` closes its comm, as on TCP. So does a message that claims to be larger than the
  host's memory.
- The connecting end of a comm has no port, so logs show port 0.

Listeners:

- Without a key, a listener on all interfaces gives `127.0.0.1` as its address, and a listener on a
  named interface does not start.
- Dask looks up the route to the scheduler only for `tcp://` and `tls://`. That is why a worker with
  `--no-nanny` may need `--host` or `--interface`.

Each listener takes a progress thread and about 10 descriptors, and a process's outgoing comms share
one more such set. One Python thread serves them all. These end with the last listener and comm. A
comm takes no thread or descriptor of its own.
"""

from __future__ import annotations

from typing import Any

from distributed.comm import registry
from distributed.comm.addressing import parse_host_port, unparse_host_port
from distributed.utils import ensure_ip, get_ip

from ._connector import Connector
from ._listener import Handler, Listener

__all__ = ["Backend"]


class Backend(registry.Backend):
    """Its addresses are `host:port`, as TCP's are, and hold no secret."""

    def get_connector(self) -> Connector:
        return Connector()

    def get_listener(
        self, loc: str, handle_comm: Handler, deserialize: bool, **connection_args: Any
    ) -> Listener:
        return Listener(loc, handle_comm, deserialize, **connection_args)

    def get_address_host(self, loc: str) -> str:
        return parse_host_port(loc)[0]

    def get_address_host_port(self, loc: str) -> tuple[str, int]:
        return parse_host_port(loc)

    def resolve_address(self, loc: str) -> str:
        host, port = parse_host_port(loc)
        return unparse_host_port(ensure_ip(host), port)

    def get_local_address_for(self, loc: str) -> str:
        ip = ensure_ip(self.get_address_host(loc))
        return unparse_host_port(get_ip(ip))  # type: ignore[no-untyped-call]
