"""Runs the programs in benchmarks/java, unchanged, with Selvedge's jar and without."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

from . import building, mpi, mpj, pair, processes
from .contender import Contender
from .product import Product
from .rows import Subject
from .workload import Cpus, Workload, parse_message_rate

SOURCES = building.CHECKOUT / "benchmarks" / "java"


def pack_jar(folder: Path) -> None:
    """`folder` has the JNI library."""
    processes.run_visibly([building.CHECKOUT / "bindings" / "java" / "build", "--from", folder])


@cache
def _classes(directory: Path) -> Path:
    processes.run(["javac", "-cp", mpj.JAR, "-d", directory / "classes", *SOURCES.glob("*.java")])
    return directory / "classes"


def _timed(name: str, workload: Workload, run: Callable[[], str]) -> Contender:
    return Contender(name, lambda: workload.value_at(parse_message_rate(run())))


def _sockets(directory: Path, workload: Workload, *options: str) -> list[str]:
    # With IPv6, `pair` would not see the server listen.
    java = ["java", "-Djava.net.preferIPv4Stack=true", *options, "-cp", str(_classes(directory))]
    return [*java, "Sockets", workload.test, str(workload.size)]


def contender(product: Product, directory: Path, workload: Workload, subject: Subject) -> Contender:
    settings = {"SELVEDGE_TRANSPORTS": subject.transport}
    if workload.test.is_mpj:
        words = [
            product.command,
            "mpj",
            "-n",
            2,
            "-cp",
            _classes(directory),
            "MpjPingPong",
            workload.size,
        ]
        return mpi.counting(subject.name, workload, [str(word) for word in words], settings)
    java = _sockets(directory, workload, f"-javaagent:{product.jar}")
    return _timed(subject.name, workload, partial(pair.run, java, java, settings))


def rivals(name: str, directory: Path, workload: Workload, cpus: Cpus) -> list[Contender]:
    """Those that are processes run both with a CPU each, and left to the scheduler."""
    program = ["MpjPingPong", str(workload.size)]
    if name == "smpdev":
        return [_timed(name, workload, partial(mpj.on_smpdev, _classes(directory), program, 2))]

    def run(prefixes: Sequence[Sequence[str]]) -> str:
        if name == "niodev":
            seconds = processes.TIMEOUT_SECONDS
            return mpj.on_niodev(_classes(directory), program, prefixes, seconds)[0]
        server, client = ([*prefix, *_sockets(directory, workload)] for prefix in prefixes)
        return pair.run(server, client)

    pinned = [[str(word) for word in prefix] for prefix in pair.pinned([], cpus)]
    variants: dict[str, list[list[str]]] = {"pinned": pinned, "free": [[], []]}
    return [_timed(f"{name} {it}", workload, partial(run, variants[it])) for it in variants]
