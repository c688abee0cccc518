"""Hosts made of namespaces, so that no MPI library can go around the provider."""

import shlex
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from comparison import links, processes
from comparison.errors import BenchmarkError

COUNT = 4
NETWORK = "10.78.0"
BRIDGE = "bridge0"
LAB_ADDRESS = "10.77.0.1"


@dataclass(frozen=True)
class Hosts:
    medium: str
    # For each host, the words that run a command on it.
    entrances: list[list[str]]
    # Stands in for ssh.
    agent: Path

    @property
    def launcher_address(self) -> str:
        return LAB_ADDRESS if self.medium == "verbs" else f"{NETWORK}.254"

    @property
    def first_address(self) -> str:
        return f"{NETWORK}.1" if self.medium == "tcp" else self.launcher_address

    @property
    def names(self) -> list[str]:
        return [f"host{index}" for index in range(COUNT)]

    @property
    def settings(self) -> dict[str, str]:
        """Elsewhere the provider has to find its path by itself."""
        return {"SELVEDGE_TRANSPORTS": "verbs"} if self.medium == "verbs" else {}

    def check_links(self, log: str) -> None:
        """Shows that a run used the provider, from what Selvedge logged."""
        links.check(log, self.medium)


def _ip(*commands: str, inside: tuple[str, ...] = ()) -> None:
    for command in commands:
        processes.run([*inside, "ip", *command.split()])


def make_network() -> None:
    """In the namespace that this process has to itself."""
    _ip("link set lo up", f"link add {BRIDGE} type bridge")
    _ip(f"address add {NETWORK}.254/24 dev {BRIDGE}", f"link set {BRIDGE} up")
    # A bridge with no port is down.
    _ip("link add spare0 type veth peer spare1", f"link set spare0 master {BRIDGE} up")
    _ip("link set spare1 up")


def _hold_namespaces(stack: ExitStack, kinds: list[str]) -> int:
    holder = stack.enter_context(processes.start(["unshare", *kinds, "sleep", "infinity"])).process
    while Path(f"/proc/{holder.pid}/comm").read_text() != "sleep\n":
        if holder.poll() is not None:
            raise BenchmarkError("unshare could not make a host's namespaces")
        time.sleep(0.01)
    return holder.pid


@contextmanager
def make(medium: str, folder: Path) -> Iterator[Hosts]:
    """Each has a name of its own. For TCP, each also has a network of its own."""
    kinds = ["--uts", "--net"] if medium == "tcp" else ["--uts"]
    entrances, script = (
        [],
        ["#!/bin/sh", 'while [ "${1#-}" != "$1" ]; do shift; done', "case $1 in"],
    )
    with ExitStack() as stack:
        for index in range(COUNT):
            pid = _hold_namespaces(stack, kinds)
            enter = ("nsenter", f"--target={pid}", *kinds)
            processes.run([*enter, "hostname", f"host{index}"])
            if medium == "tcp":
                _ip(f"link add port{pid} type veth peer eth0 netns {pid}")
                _ip(f"link set port{pid} master {BRIDGE} up")
                address = f"address add {NETWORK}.{index + 1}/24 dev eth0"
                _ip("link set lo up", address, "link set eth0 up", inside=enter)
            entrances.append(list(enter))
            script.append(f'host{index}) shift; exec {shlex.join(enter)} sh -c "$*" ;;')
        agent = folder / f"enter-{medium}"
        agent.write_text("\n".join([*script, "esac", "exit 1", ""]))
        agent.chmod(0o755)
        yield Hosts(medium, entrances, agent)
