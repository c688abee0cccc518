"""Dask's comms over Selvedge. Dask finds this by its entry point, for `selvedge://` addresses."""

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
