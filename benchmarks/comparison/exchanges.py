"""Builds native/exchanges.c on a library, and keeps its jobs between the orders that they get."""

import os
import select
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from . import processes
from .building import COMPILER, SOURCES
from .contender import Contender
from .processes import Command
from .workload import Cpus, Workload, parse_message_rate


class Server:
    """One job, which sleeps while it has no order."""

    def __init__(self, command: Command, settings: Mapping[str, str], ranks: int, cpus: Cpus):
        self.is_in_use = True
        with ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="selvedge-orders-"))
            pipes = []
            for name in ("results", *(f"orders-{rank}" for rank in range(ranks))):
                os.mkfifo(Path(folder, name))
                pipes.append(stack.enter_context(Path(folder, name).open("r+b", buffering=0)))
            self._results, *self._orders = pipes
            words = [*command, *map(str, cpus), folder]
            self._job = stack.enter_context(processes.start(words, settings))
            self._exit = os.pidfd_open(self._job.process.pid)
            stack.callback(os.close, self._exit)
            self.close = stack.pop_all().close

    def ask(self, order: str) -> str:
        self.is_in_use = True
        for pipe in self._orders:
            pipe.write(f"{order}\n".encode())
        awaited = [self._results.fileno(), self._exit]
        ready = select.select(awaited, [], [], processes.TIMEOUT_SECONDS)[0]
        if awaited[0] not in ready:
            raise self._job.error(f"{'ended' if ready else 'hung'} on the order {order!r}")
        return os.read(awaited[0], 4096).decode()


_servers: dict[str, Server] = {}


def end_unused() -> None:
    """Ends the jobs that have had no order since the last call."""
    for key, server in list(_servers.items()):
        if not server.is_in_use:
            _servers.pop(key).close()
        server.is_in_use = False


@contextmanager
def serving() -> Iterator[None]:
    try:
        yield
    finally:
        while _servers:
            _servers.popitem()[1].close()


def search_paths(include: Path, lib: Path) -> list[str]:
    return [f"-isystem{include}", f"-L{lib}", f"-Wl,-rpath,{lib}"]


def build(header: str, program: Path, include: Path, lib: Path, *libraries: str) -> Path:
    paths = search_paths(include, lib)
    source: Command = [f'-DON="{header}"', SOURCES / "exchanges.c"]
    # With -O3 the loop that reads a message is vectorized, as a real program's would be.
    processes.run([*COMPILER, "-O3", *paths, *source, *libraries, "-o", program])
    return program


def _order(workload: Workload) -> list[str]:
    pattern = workload.pattern or ("ping-pong" if workload.test.is_latency else "stream")
    return [pattern, workload.memory, str(workload.size), str(workload.seconds)]


def fresh_contender(
    name: str, workload: Workload, cpus: Cpus, command: Command, settings: Mapping[str, str]
) -> Contender:
    """Starts a job for each figure, so that no job's luck with its memory lasts for all rounds."""
    words = [*command, *map(str, cpus), *_order(workload)]
    return Contender(
        name, lambda: workload.value_at(parse_message_rate(processes.run(words, settings)))
    )


def contender(
    name: str, workload: Workload, cpus: Cpus, command: Command, settings: Mapping[str, str]
) -> Contender:
    """`command` starts the job, less its arguments."""
    key = repr((command, settings))

    def ask() -> float:
        # One that fails is not put back, since it may still answer.
        server = _servers.pop(key, None) or Server(command, settings, workload.ranks, cpus)
        with ExitStack() as on_failure:
            on_failure.callback(server.close)
            answer = server.ask(" ".join(_order(workload)))
            on_failure.pop_all()
        _servers[key] = server
        return workload.value_at(parse_message_rate(answer))

    def start() -> None:
        if key not in _servers:
            ask()

    return Contender(name, ask, start)
