"""A network namespace with only loopback, since the peers listen on every interface."""

import fcntl
import os
import socket
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from . import processes
from .errors import BenchmarkError

# Holds the identity of the namespace that we left.
OUTER_NAMESPACE_VARIABLE = "COMPARE_OUTER_NAMESPACE"

SIOCSIFFLAGS = 0x8914
IFF_UP = 0x1
IFREQ_WITH_FLAGS = "16sH22x"


def is_entered() -> bool:
    current = _current_namespace()
    return os.environ.get(OUTER_NAMESPACE_VARIABLE, current) != current


def unshare_command() -> list[str]:
    """The words that run a command in a new namespace."""
    unshare = ["unshare", "--net"]
    if os.geteuid() != 0:
        unshare += ["--user", "--map-root-user"]
    try:
        processes.run([*unshare, "true"])
    except BenchmarkError as error:
        raise BenchmarkError(
            "cannot make a network namespace, which takes util-linux's unshare and either "
            f"CAP_SYS_ADMIN or unprivileged user namespaces: {error}"
        ) from None
    return unshare


def exec_inside(command: Sequence[str]) -> NoReturn:
    """Replaces this process with `command`, in a new namespace."""
    unshare = unshare_command()
    os.environ[OUTER_NAMESPACE_VARIABLE] = _current_namespace()
    os.execvp(unshare[0], [*unshare, *command])


def bring_loopback_up() -> None:
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack(IFREQ_WITH_FLAGS, b"lo", IFF_UP))


def choose_congestion_control(name: str) -> None:
    """For this namespace alone. It would otherwise have the host's."""
    try:
        Path("/proc/sys/net/ipv4/tcp_congestion_control").write_text(name)
    except OSError as error:
        raise BenchmarkError(
            f"cannot use the congestion control {name!r} ({error.strerror}); "
            "`sysctl net.ipv4.tcp_allowed_congestion_control` lists those that a namespace may have"
        ) from None


def _current_namespace() -> str:
    return str(Path("/proc/self/ns/net").readlink())
