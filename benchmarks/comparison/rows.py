"""The rows of the comparison, and their targets."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from fnmatch import fnmatchcase

from .adapter import Adapter
from .cores import Distance
from .errors import BenchmarkError
from .workload import BRIEF_SECONDS, Medium, Test, Workload

KIB = 1 << 10
MIB = 1 << 20
# What a subject is compared with, unless it names a peer.
LIBRARIES = ("ucx", "openmpi", "mpich")
# The flag of a subject that is native/bare_provider.c, under an MPI library.
BARE = "bare"


class Caller(StrEnum):
    """A program that uses Selvedge as its libfabric provider, or through its jar or C library."""

    MPICH = "mpich"
    OPENMPI = "openmpi"
    # Its flags are `--threads` and a number.
    WRITES = "writes"
    JAVA = "java"
    # native/exchanges.c or memory.c. A flag is the OTHER_RECEIVE of native/on_selvedge.h.
    C = "c"


@dataclass(frozen=True)
class Subject:
    """One way to run Selvedge."""

    transport: str
    flags: tuple[str, ...] = ()
    # The ratio to reach: a ceiling for latency, otherwise a floor. If the test has no peers, it is
    # the figure itself.
    target: float | None = None
    # The one peer that the ratio is to. Subjects that differ only in this share their runs.
    peer: str | None = None
    # None for `selvedge bench`.
    caller: Caller | None = None
    # The one distance at which the target holds. Cores that are not held count as near.
    target_distance: Distance | None = None

    @property
    def name(self) -> str:
        under = ("under", str(self.caller)) if self.caller not in (None, Caller.C) else ()
        return " ".join(("selvedge", self.transport, *self.flags, *under))

    def at(self, distance: Distance | None) -> "Subject":
        has_target = self.target_distance in (None, distance or Distance.NEAR)
        return self if has_target else replace(self, target=None)

    def is_against(self, peer: str) -> bool:
        return peer in LIBRARIES if self.peer is None else peer == self.peer


@dataclass(frozen=True)
class Row:
    name: str
    workload: Workload
    subjects: tuple[Subject, ...]
    # Compared with instead of the peers.
    baseline: Subject | None = None

    def on(self, adapter: Adapter | None) -> "Row":
        return replace(self, workload=replace(self.workload, adapter=adapter))

    def lasting(self, seconds: float) -> "Row":
        return replace(self, workload=replace(self.workload, seconds=seconds))

    @property
    def has_peers(self) -> bool:
        return self.baseline is None and self.workload.test.has_peers

    def subjects_for(self, peers: Collection[str]) -> list[Subject]:
        if not self.has_peers:
            return list(self.subjects)
        if not peers:
            return list({subject.name: subject for subject in self.subjects}.values())
        return [subject for subject in self.subjects if any(map(subject.is_against, peers))]

    def is_against(self, peer: str) -> bool:
        return self.has_peers and bool(self.subjects_for([peer]))


def shm_row(
    name: str,
    test: Test,
    size: int,
    target: float | None,
    *flags: str,
    baseline: Subject | None = None,
) -> Row:
    return Row(name, Workload(Medium.SHM, test, size), (Subject("shm", flags, target),), baseline)


def tcp_row(name: str, test: Test, size: int, target: float, peer: str | None = None) -> Row:
    subjects = (Subject("uring", (), target, peer), Subject("epoll", peer=peer))
    return Row(name, Workload(Medium.TCP, test, size), subjects)


def exchange_row(name: str, workload: Workload, target: float, peer: str | None = None) -> Row:
    """Selvedge and its peers all run native/exchanges.c."""
    transport = "uring" if workload.medium is Medium.TCP else "shm"
    return Row(name, workload, (Subject(transport, (), target, peer, Caller.C),))


def ping_pong(medium: Medium, size: int) -> Workload:
    return Workload(medium, Test.LATENCY, size, pattern="ping-pong")


def windows(medium: Medium, size: int) -> Workload:
    return Workload(medium, Test.RATE, size, pattern="windows", memory="numbered")


def flood(medium: Medium, size: int) -> Workload:
    return Workload(medium, Test.BANDWIDTH, size, pattern="stream")


def active(workload: Workload) -> Workload:
    test = Test.ACTIVE_LATENCY if workload.test.is_latency else Test.ACTIVE_RATE
    return replace(workload, test=test, pattern=f"active-{workload.pattern}")


def shortest_latency_row() -> Row:
    """Far apart, a line's journey is nearly all of it, so that is the measure there."""
    near = Subject("shm", (), 0.9, None, Caller.C, Distance.NEAR)
    far = Subject("shm", (), 1.1, "line", Caller.C, Distance.FAR)
    return Row("shm-lat-8", ping_pong(Medium.SHM, 8), (near, far))


def other_receive_row(kind: str) -> Row:
    subject, baseline = (
        Subject("shm", (kind,), 1.1, caller=Caller.C),
        Subject("shm", caller=Caller.C),
    )
    return Row(f"shm-lat-8-{kind}", ping_pong(Medium.SHM, 8), (subject,), baseline)


def tcp_exchange_row(name: str, workload: Workload, target: float) -> Row:
    row = exchange_row(name, workload, target)
    return replace(row, subjects=(*row.subjects, Subject("epoll", caller=Caller.C)))


def memory_row(test: Test, megabytes: float) -> Row:
    return exchange_row(test.value, Workload(Medium.SHM, test, 8), megabytes)


def ucx_row(name: str, test: Test, size: int, target: float) -> Row:
    return Row(name, Workload(Medium.SHM, test, size), (Subject("shm", (), target, "ucx"),))


def job_row(name: str, test: Test, ranks: int) -> Row:
    workload = Workload(Medium.SHM, test, 0, ranks=ranks)
    return Row(name, workload, (Subject("shm", (), 1, "openmpi"),))


def stream_row(name: str, test: Test, size: int, target: float) -> Row:
    targets = {"blocking-socket": target, "polling-socket": None}
    subjects = (Subject("shm", (), target, peer) for peer, target in targets.items())
    return Row(name, Workload(Medium.SHM, test, size), tuple(subjects))


def provider_rows(medium: Medium, *targets: float) -> list[Row]:
    """The targets are for MPICH's latency, rate and bandwidth. Open MPI's are all 1."""
    kinds = (("lat-8", Test.LATENCY, 8), ("rate-8", Test.RATE, 8), ("bw-1M", Test.BANDWIDTH, MIB))
    rows = []
    for (kind, test, size), target in zip(kinds, targets, strict=True):
        work = Workload(medium, test, size)
        mpich = Subject(medium, (), target, "mpich-libfabric", Caller.MPICH)
        openmpi = Subject(medium, (), 1, "openmpi-ucx", Caller.OPENMPI)
        for it in (mpich, openmpi):
            bare = [replace(it, flags=(BARE,), target=None)] * (medium is Medium.SHM and size == 8)
            rows.append(Row(f"fi-{it.caller}-{medium}-{kind}", work, (it, *bare)))
    return sorted(rows, key=lambda row: row.subjects[0].name)


def writers(threads: int, target: float | None = None) -> Subject:
    return Subject("shm", ("--threads", str(threads)), target, caller=Caller.WRITES)


def java_row(name: str, medium: Medium, test: Test, size: int, **targets: float) -> Row:
    """`targets` has one for each peer."""
    subjects = (Subject(medium, (), target, peer, Caller.JAVA) for peer, target in targets.items())
    return Row(f"java-{name}", Workload(medium, test, size), tuple(subjects))


def hard_row(name: str, workload: Workload, peer: str | None = None, *, on_shm: float = 1) -> Row:
    """`on_shm` is the target there. On TCP it is always 1."""
    target = on_shm if workload.medium is Medium.SHM else 1
    return exchange_row(f"hard-{workload.medium}-{name}", workload, target, peer)


def hard_rows(medium: Medium) -> list[Row]:
    """What microbenchmarks flatter."""
    latency = ping_pong(medium, 8)
    rate = Workload(medium, Test.RATE, 8, pattern="stream")
    bandwidth = flood(medium, MIB)
    touched = replace(bandwidth, memory="touched")
    return [
        hard_row("touched-lat-4K", replace(latency, size=4 * KIB, memory="touched")),
        hard_row("touched-bw-64K", replace(touched, size=64 * KIB)),
        hard_row("touched-bw-1M", touched),
        hard_row("cold-bw-1M", replace(bandwidth, memory="cold")),
        hard_row("both-ways-rate-8", replace(rate, pattern="both-ways"), on_shm=1.5),
        hard_row("both-ways-bw-1M", replace(bandwidth, pattern="both-ways")),
        hard_row("deep-rate-8", replace(rate, pattern="deep"), on_shm=1.5),
        hard_row("tail-lat-8", replace(latency, pattern="tail")),
        hard_row("fan-in-rate-8", replace(rate, ranks=8), on_shm=1.2),
        hard_row("crowd-lat-8", replace(latency, ranks=8)),
        hard_row("waking-lat-8", replace(latency, pattern="waking"), "ucx"),
    ]


def curve_row(medium: Medium, test: Test, power: int) -> Row:
    if medium is Medium.SHM:
        subjects = [
            Subject("shm", (), 1, None, Caller.C),
            Subject("shm", (), None, "copy", Caller.C),
        ]
        subjects += [Subject("shm", ("--buffers", "shared"))] * (1 << power >= 16 * KIB)
    else:
        subjects = [
            Subject("uring", (), 1, None, Caller.C),
            Subject("uring", (), None, "polling-socket", Caller.C),
        ]
    size = f"{1 << power % 10}{('', 'K', 'M')[power // 10]}"
    name = f"{medium}-{test.removeprefix('tag-')}-{size}"
    workload = Workload(medium, test, 1 << power, is_brief=True, seconds=BRIEF_SECONDS)
    return Row(name, workload, tuple(subjects))


def verbs_row(name: str, test: Test, size: int, **targets: float) -> Row:
    """`targets` has one for each peer."""
    subjects = [Subject("verbs", (), target, peer) for peer, target in targets.items()]
    if test is Test.BANDWIDTH:
        subjects += [Subject("verbs", ("--buffers", "shared"), None, peer) for peer in targets]
    return Row(name, Workload(Medium.VERBS, test, size), tuple(subjects))


OTHER_RECEIVES = ("deadline", "wildcard", "no-buffer", "cancelled")

ROWS = (
    shortest_latency_row(),
    *map(other_receive_row, OTHER_RECEIVES),
    exchange_row("shm-lat-64", ping_pong(Medium.SHM, 64), 0.9),
    exchange_row("shm-lat-4K", ping_pong(Medium.SHM, 4 * KIB), 0.95),
    exchange_row("shm-rate-8", windows(Medium.SHM, 8), 2),
    exchange_row("shm-rate-256", windows(Medium.SHM, 256), 1.5),
    exchange_row("shm-bw-64K", flood(Medium.SHM, 64 * KIB), 1.3),
    exchange_row("shm-bw-1M", flood(Medium.SHM, MIB), 1.7),
    shm_row("shm-bw-1M-shared", Test.BANDWIDTH, MIB, 4.5, "--buffers", "shared"),
    tcp_exchange_row("tcp-lat-8", ping_pong(Medium.TCP, 8), 0.9),
    tcp_exchange_row("tcp-rate-8", windows(Medium.TCP, 8), 10),
    tcp_exchange_row("tcp-bw-1M", flood(Medium.TCP, MIB), 1),
    shm_row(
        "shm-lat-8-idle", Test.LATENCY, 8, 1.15, "--idle-peers", "255", baseline=Subject("shm")
    ),
    *hard_rows(Medium.SHM),
    *hard_rows(Medium.TCP),
    exchange_row("am-lat-8", active(ping_pong(Medium.SHM, 8)), 0.95, "ucx"),
    exchange_row("am-rate-8", active(windows(Medium.SHM, 8)), 3, "ucx"),
    memory_row(Test.MEMORY_PEAK, 400),
    memory_row(Test.MEMORY_LEFT, 20),
    stream_row("stream-lat-8", Test.STREAM_LATENCY, 8, 0.1),
    stream_row("stream-bw-64K", Test.STREAM_BANDWIDTH, 64 * KIB, 2),
    stream_row("stream-bw-1M", Test.STREAM_BANDWIDTH, MIB, 2),
    shm_row("engine-lat-8", Test.ENGINE_LATENCY, 8, None),
    shm_row("overlap-shm-4M", Test.OVERLAP, 4 * MIB, 90),
    tcp_row("overlap-tcp-4M", Test.OVERLAP, 4 * MIB, 90),
    ucx_row("put-rate-8", Test.PUT_RATE, 8, 4),
    shm_row("put-rate-8-threads", Test.PUT_RATE, 8, 1.8, "--threads", "2", baseline=Subject("shm")),
    tcp_row("put-rate-8-tcp", Test.PUT_RATE, 8, 10, "ucx"),
    ucx_row("atomic-rate-8", Test.ATOMIC_RATE, 8, 2),
    job_row("job-barrier-2", Test.BARRIER, 2),
    job_row("job-launch-64", Test.LAUNCH, 64),
    *provider_rows(Medium.SHM, 0.8, 2, 1.3),
    *provider_rows(Medium.TCP, 0.9, 1.1, 1),
    Row("fi-write-threads", Workload(Medium.SHM, Test.PUT_RATE, 8), (writers(2, 1.8),), writers(1)),
    java_row("mpj-lat-8", Medium.SHM, Test.MPJ_LATENCY, 8, niodev=0.05, smpdev=0.25),
    java_row("mpj-bw-1M", Medium.SHM, Test.MPJ_BANDWIDTH, MIB, niodev=4),
    java_row("mpj-tcp-lat-8", Medium.TCP, Test.MPJ_LATENCY, 8, niodev=0.5),
    java_row("socket-lat-8", Medium.SHM, Test.SOCKET_LATENCY, 8, jdk=0.2),
    java_row("socket-bw-64K", Medium.SHM, Test.SOCKET_BANDWIDTH, 64 * KIB, jdk=2),
    java_row("rmi-lat-8", Medium.SHM, Test.RMI_LATENCY, 8, jdk=0.5),
)

# Names that stand for several of those rows.
SETS = {
    "fast-path": (
        "shm-lat-8",
        "shm-lat-64",
        *(f"shm-lat-8-{kind}" for kind in OTHER_RECEIVES),
        "shm-rate-*",
        "hard-shm-*-rate-8",
        "hard-shm-tail-lat-8",
        "am-lat-8",
    ),
}

CURVE_ROWS = tuple(
    curve_row(medium, test, power)
    for medium in (Medium.SHM, Medium.TCP)
    for test in (Test.LATENCY, Test.BANDWIDTH)
    for power in range(3, 27)
)

VERBS_ROWS = (
    verbs_row("verbs-lat-8", Test.LATENCY, 8, perftest=1.1, ucx=1),
    verbs_row("verbs-rate-8", Test.RATE, 8, ucx=2),
    verbs_row("verbs-bw-1M", Test.BANDWIDTH, MIB, perftest=0.9, ucx=1),
)


def select_rows(patterns: Sequence[str], rows: Sequence[Row] = ROWS) -> list[Row]:
    """The rows that match any of the shell-style patterns, each of which must match some row."""
    patterns = [each for pattern in patterns for each in SETS.get(pattern, (pattern,))]
    for pattern in patterns:
        if not any(fnmatchcase(row.name, pattern) for row in rows):
            if any(fnmatchcase(row.name, pattern) for row in VERBS_ROWS):
                raise BenchmarkError(f"{pattern!r} needs --verbs, or --lab if there is no adapter")
            names = ", ".join(row.name for row in rows)
            raise BenchmarkError(f"no row matches {pattern!r}; the rows are {names}")
    return [row for row in rows if any(fnmatchcase(row.name, pattern) for pattern in patterns)]
