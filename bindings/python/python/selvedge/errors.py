"""One exception for each kind of failure. Each is also the built-in one that it resembles."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from ._native import Peer


class Error(Exception):
    """The base of them all. Its text names the cause and the remedy."""

    #: The peer that it is about, if any.
    peer: Peer | None = None
    #: How much of the operation took effect.
    outcome: Literal["done", "not done", "unknown"] = "not done"

    def __reduce__(self) -> tuple[Any, ...]:
        # A pool sends exceptions to its parent, where the peer would mean nothing.
        return type(self), self.args, {**vars(self), "peer": None}


class Truncated(Error):
    """The message was longer than the buffer, and is used up."""

    #: The message's true length.
    size: int = 0


class Cancelled(Error):
    """`Operation.cancel` ended the operation."""


class TimedOut(Error, TimeoutError):
    """The timeout passed."""


class Withdrawn(Error):
    """The sender cancelled a message that had been matched, or a rank its collective."""


class Declined(Error):
    """Nothing serves that call, or its server did not reply."""


class Denied(Error, PermissionError):
    """A one-sided operation has a wrong key, range or alignment, or lacks the right."""


class Closed(Error, ConnectionError):
    """This side has closed the link, stream, listener, service or worker."""


class PeerClosed(Error, ConnectionError):
    """The peer closed the link or the stream in good order."""


class PeerFailed(Error, ConnectionError):
    """The peer died, or can no longer be reached."""


class Unreachable(Error, ConnectionError):
    """No link to the peer could be made, or nothing there listens for the stream."""


class Refused(Error, ConnectionRefusedError):
    """The peer answered, but turned this side away."""


class Reset(Error, ConnectionResetError):
    """The stream was cut short."""


class InvalidInput(Error, ValueError):
    """An argument cannot be used, or ranks disagree about a collective."""


class InvalidSetting(Error, ValueError):
    """A setting has a value that cannot be used."""


class OutOfMemory(Error, MemoryError):
    """Memory could not be allocated."""


class System(Error, OSError):
    """The operating system refused something else that was needed. `errno` is set if known."""

    def __reduce__(self) -> tuple[Any, ...]:
        # `errno` is not among the instance's `vars`.
        kind, arguments, state = super().__reduce__()
        return kind, arguments, {**state, "errno": self.errno}
