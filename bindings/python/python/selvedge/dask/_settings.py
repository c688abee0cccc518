"""Workers that are set up for Dask, and keep the promises of its security settings."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, Final

import dask.config
from dask.utils import parse_timedelta

from .._native import Worker

#: The seconds that `SELVEDGE_PEER_TIMEOUT` can be.
_SHORTEST: Final = 2
_LONGEST: Final = 24 * 3600


def needs_encryption(address: str, connection_args: Mapping[str, Any]) -> bool:
    """Whether Dask requires it. Raises if Dask asks for more than can be given."""
    if connection_args.get("ssl_context") is not None:
        raise RuntimeError(
            f"refusing communication from/to {address!r}: Dask is configured with TLS "
            "certificates, which selvedge:// cannot check; use tls://, or replace them with "
            "SELVEDGE_KEY and distributed.comm.require-encryption"
        )
    is_required = bool(connection_args.get("require_encryption"))
    if is_required and not has_key():
        raise RuntimeError(
            f"encryption required by Dask configuration, refusing communication from/to "
            f"{address!r}: without a key, nothing shows who the peer is; set SELVEDGE_KEY or "
            "SELVEDGE_KEY_FILE"
        )
    return is_required


def make_worker(is_encrypted: bool) -> Worker:
    # Whoever can reach a Dask listener can run code in its process.
    settings = {"allow_keyless": "off"}
    if is_encrypted:
        settings["encryption"] = "required"
    if not has_key():
        # No other host could get in, so the worker's own port need not face the network.
        settings["devices"] = "lo"
    if not os.environ.get("SELVEDGE_PEER_TIMEOUT"):
        seconds = parse_timedelta(dask.config.get("distributed.comm.timeouts.tcp"))
        settings["peer_timeout"] = str(min(max(int(seconds), _SHORTEST), _LONGEST))
    return Worker(**settings)


def environment() -> frozenset[tuple[str, str]]:
    """What a new worker would read its settings from."""
    return frozenset(item for item in os.environ.items() if item[0].startswith("SELVEDGE_"))


def has_key() -> bool:
    return any(os.environ.get(name, "").strip() for name in ("SELVEDGE_KEY", "SELVEDGE_KEY_FILE"))
