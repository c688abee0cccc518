"""Runs a program on MPJ Express's own devices, without its daemons."""

import socket
import struct
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from . import processes

HOME = Path("/usr/share/mpj")
JAR = HOME / "lib" / "mpj.jar"
LOG4J = Path("/usr/share/java/log4j-1.2.jar")
SETTINGS = {"MPJ_HOME": str(HOME)}
RENDEZVOUS_FROM = 128 << 10


def _introduce_ranks(server: socket.socket, ranks: int) -> None:
    """At each `MPI.Init`, each rank sends a text, its two ports and its rank, and gets them all."""
    with suppress(OSError):
        while True:
            with ExitStack() as stack:
                callers = [stack.enter_context(server.accept()[0]) for _ in range(ranks)]
                entries = {}
                for caller in callers:
                    length = int.from_bytes(caller.recv(2, socket.MSG_WAITALL))
                    hello = caller.recv(length + 12, socket.MSG_WAITALL)
                    writes, reads, rank = struct.unpack(">3i", hello[length:])
                    entries[rank] = f";127.0.0.1@{reads}@{writes}@{rank}@0"
                table = "#Peer Information" + "".join(entries[rank] for rank in range(ranks))
                for caller in callers:
                    caller.sendall(len(table).to_bytes(2) + table.encode())


def on_niodev(
    classes: Path, program: Sequence[str], prefixes: Sequence[Sequence[str]], seconds: float
) -> list[str]:
    """Gives each rank's output. There is a rank for each prefix, which goes before its `java`.

    The device listens on every interface, so call it in a namespace.
    """
    ranks = len(prefixes)
    with ExitStack() as stack:
        server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        stack.callback(server.shutdown, socket.SHUT_RDWR)
        threading.Thread(target=_introduce_ranks, args=(server, ranks), daemon=True).start()
        fields = {
            "Number of Processes": ranks,
            "Protocol Switch Limit": RENDEZVOUS_FROM,
            "Server Name": "127.0.0.1",
            "Server Port": server.getsockname()[1],
        }
        configuration = ";".join(f"#{name};{value}" for name, value in fields.items())
        java = ["java", "-cp", f"{classes}:{JAR}:{LOG4J}", program[0]]
        commands = (
            [*prefix, *java, str(rank), configuration, "niodev", *program[1:]]
            for rank, prefix in enumerate(prefixes)
        )
        jobs = [stack.enter_context(processes.start(it, SETTINGS)) for it in commands]
        for job in jobs:
            job.finish(seconds)
        return [job.output() for job in jobs]


def on_smpdev(classes: Path, program: Sequence[str], ranks: int) -> str:
    """The ranks are threads. Each loads mpj.jar for itself, so that is not on the class path."""
    parts = ("loader2", "mpiExp", "mpjbuf", "smpdev", "starter", "xdev")
    path = ":".join(map(str, [*(HOME / "lib" / f"{part}.jar" for part in parts), LOG4J]))
    starter = ["runtime.starter.MulticoreStarter", ".", str(ranks), "smpdev", "useLocalLoader"]
    return processes.run(["java", "-cp", path, *starter, classes, *program], SETTINGS)
