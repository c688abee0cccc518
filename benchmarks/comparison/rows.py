"""The rows of the comparison, and their targets."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from .errors import BenchmarkError
from .workload import Medium, Test, Workload

KIB = 1 << 10
MIB = 1 << 20


@dataclass(frozen=True)
class Subject:
    """One way to run Selvedge."""

    transport: str
    flags: tuple[str, ...] = ()
    # The ratio to reach: a ceiling for latency, otherwise a floor.
    target: float | None = None

    @property
    def name(self) -> str:
        return " ".join(("selvedge", self.transport, *self.flags))


@dataclass(frozen=True)
class Row:
    name: str
    workload: Workload
    subjects: tuple[Subject, ...]
    # Compared with instead of the peers.
    baseline: Subject | None = None


def shm_row(
    name: str, test: Test, size: int, target: float, *flags: str, baseline: Subject | None = None
) -> Row:
    return Row(name, Workload(Medium.SHM, test, size), (Subject("shm", flags, target),), baseline)


def tcp_row(name: str, test: Test, size: int, target: float) -> Row:
    subjects = (Subject("uring", target=target), Subject("epoll"))
    return Row(name, Workload(Medium.TCP, test, size), subjects)


ROWS = (
    shm_row("shm-lat-8", Test.LATENCY, 8, 0.85),
    shm_row("shm-lat-4K", Test.LATENCY, 4 * KIB, 0.95),
    shm_row("shm-rate-8", Test.RATE, 8, 3),
    shm_row("shm-bw-64K", Test.BANDWIDTH, 64 * KIB, 1.3),
    shm_row("shm-bw-1M", Test.BANDWIDTH, MIB, 1.5),
    shm_row("shm-bw-1M-shared", Test.BANDWIDTH, MIB, 3, "--buffers", "shared"),
    tcp_row("tcp-lat-8", Test.LATENCY, 8, 0.9),
    tcp_row("tcp-rate-8", Test.RATE, 8, 10),
    tcp_row("tcp-bw-1M", Test.BANDWIDTH, MIB, 1),
    shm_row(
        "shm-lat-8-idle", Test.LATENCY, 8, 1.15, "--idle-peers", "255", baseline=Subject("shm")
    ),
)


def select_rows(patterns: Sequence[str]) -> list[Row]:
    """The rows that match any of the shell-style patterns, each of which must match some row."""
    for pattern in patterns:
        if not any(fnmatchcase(row.name, pattern) for row in ROWS):
            names = ", ".join(row.name for row in ROWS)
            raise BenchmarkError(f"no row matches {pattern!r}; the rows are {names}")
    return [row for row in ROWS if any(fnmatchcase(row.name, pattern) for pattern in patterns)]
