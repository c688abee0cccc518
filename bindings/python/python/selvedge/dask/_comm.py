"""Dask's `Comm`: its messages, serialized by Dask, on a channel."""

from __future__ import annotations

import sys
import weakref
from typing import Any, Final

import dask.config
from dask.utils import parse_bytes
from distributed.comm import core
from distributed.comm.utils import from_frames, to_frames

from ._channel import Channel

PREFIX: Final = "selvedge://"


class Comm(core.Comm):
    def __init__(self, channel: Channel, local: str, peer: str, deserialize: bool) -> None:
        super().__init__(deserialize=deserialize)
        self._channel = channel
        # Dask's `connect` reads these two by name.
        self._local_addr = PREFIX + local
        self._peer_addr = PREFIX + peer
        weakref.finalize(self, channel.abandon).atexit = False

    @property
    def local_address(self) -> str:
        return self._local_addr

    @property
    def peer_address(self) -> str:
        return self._peer_addr

    @property
    def extra_info(self) -> dict[str, str]:
        """The transport in use, such as `shm`, while the comm is open."""
        transport = self._channel.transport()
        return {"transport": transport} if transport else {}

    async def read(self, deserializers: Any = None) -> Any:
        frames = await self._channel.receive()
        try:
            return await from_frames(  # type: ignore[no-untyped-call]
                frames,
                deserialize=self.deserialize,
                deserializers=deserializers,
                allow_offload=self.allow_offload,
            )
        except EOFError as error:
            self._channel.abort("a message was cut short")
            raise self._channel.error() from error

    async def write(self, msg: Any, serializers: Any = None, on_error: Any = "message") -> int:
        frames = await to_frames(  # type: ignore[no-untyped-call]
            msg,
            allow_offload=self.allow_offload,
            serializers=serializers,
            on_error=on_error,
            context={
                "sender": self.local_info,
                "recipient": self.remote_info,
                **self.handshake_options,
            },
            frame_split_size=self._shard_size(),
        )
        return self._channel.send(frames)

    def _shard_size(self) -> int:
        # Only compressors need shards, and joining them again costs the reader a copy.
        if self.handshake_options.get("compression"):
            return parse_bytes(dask.config.get("distributed.comm.shard"))
        return sys.maxsize

    async def close(self) -> None:
        await self._channel.close()

    def abort(self) -> None:
        self._channel.abort()

    def closed(self) -> bool:
        return self._channel.has_ended()
