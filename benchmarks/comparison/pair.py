"""Runs a server and its client, which meet at a TCP port."""

import socket
import time
from collections.abc import Mapping
from pathlib import Path

from . import processes
from .processes import Command
from .workload import Cpus

TCP_LISTEN_STATE = "0A"


def run(server: Command, client: Command, environment: Mapping[str, str] | None = None) -> str:
    """Gives the client's output. Both take the port as `-p`, and the client its host last."""
    port = _free_port()
    with processes.start([*server, "-p", str(port)], environment) as job:
        _wait_until_listening(job, port)
        output = processes.run([*client, "-p", str(port), "127.0.0.1"], environment)
        job.finish()
    return output


def pinned(command: Command, cpus: Cpus) -> tuple[Command, Command]:
    """The same command as a server and as a client, each on its own CPU."""
    server, client = (["taskset", "--cpu-list", str(cpu), *command] for cpu in cpus)
    return server, client


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _wait_until_listening(server: processes.Job, port: int) -> None:
    deadline = time.monotonic() + processes.TIMEOUT_SECONDS
    while not _is_listening(port):
        if server.process.poll() is not None or time.monotonic() > deadline:
            raise server.error("never listened")
        time.sleep(0.005)


def _is_listening(port: int) -> bool:
    # Not by connecting, because the server accepts only once.
    sockets = (line.split() for line in Path("/proc/self/net/tcp").read_text().splitlines())
    return any(
        local.endswith(f":{port:04X}") and state == TCP_LISTEN_STATE
        for _, local, _, state, *_ in sockets
    )
