"""Two hosts that are network namespaces on a bridge, and the launchers' ways onto them."""

from pathlib import Path

from . import processes

SUBNET = "10.1.0.0/24"
ADDRESSES = ("10.1.0.1", "10.1.0.2")

# It stands in for ssh, so that Open MPI has a daemon on each host, and knows that they are two.
_AGENT = """#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift; done
host=$1; shift
exec ip netns exec "$host" unshare --uts sh -c "hostname host${host##*.}; $*"
"""


def lay_out(directory: Path) -> Path:
    """Call it in network and mount namespaces of our own. It gives the stand-in for ssh."""
    commands = [
        "mount -t tmpfs tmpfs /run",
        "ip link add bridge0 type bridge",
        "ip address add 10.1.0.254/24 dev bridge0",
        "ip link set bridge0 up",
    ]
    for number, host in enumerate(ADDRESSES):
        commands += [
            f"ip netns add {host}",
            f"ip link add port{number} type veth peer name eth0 netns {host}",
            f"ip link set port{number} master bridge0 up",
            f"ip -n {host} address add {host}/24 dev eth0",
            f"ip -n {host} link set eth0 up",
            f"ip -n {host} link set lo up",
        ]
    for command in commands:
        processes.run(command.split())
    agent = directory / "agent"
    agent.write_text(_AGENT)
    agent.chmod(0o755)
    return agent


def entering(ranks_each: int) -> list[str]:
    """The words that take a rank of `selvedge run` to its host."""
    return ["sh", "-c", f'exec ip netns exec 10.1.0.$((PMI_RANK / {ranks_each} + 1)) "$@"', "sh"]
