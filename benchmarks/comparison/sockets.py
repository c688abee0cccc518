"""Builds and runs cli/examples/socket.rs, which shows what a plain `TcpStream` can do."""

from pathlib import Path

from . import building, pair, processes
from .contender import Contender
from .pace import paced
from .workload import Cpus, Workload, parse_message_rate

SOURCE = building.CHECKOUT / "cli" / "examples" / "socket.rs"


class Socket:
    def __init__(self, waiting: str, directory: Path) -> None:
        """`waiting` is `blocking` or `polling`."""
        self._waiting = waiting
        self._program = directory / "socket"
        if not self._program.exists():
            rustc = building.find_rust_tool("rustc")
            processes.run([rustc, "--edition=2024", "-Copt-level=3", SOURCE, "-o", self._program])

    def contenders(self, workload: Workload, cpus: Cpus) -> list[Contender]:
        pattern = "ping-pong" if workload.test.is_latency else "flood"

        def run(iterations: int) -> float:
            words = map(str, (self._program, pattern, self._waiting, workload.size, iterations))
            return parse_message_rate(pair.run(*pair.pinned(list(words), cpus)))

        return [paced(f"{self._waiting}-socket", workload, run)]
