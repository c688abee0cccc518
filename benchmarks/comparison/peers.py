"""What Selvedge is compared with."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from . import building, cores, java, jobs, mpi, perftest, ucx
from .contender import Contender
from .installation import MPICH_ENVIRONMENT, OPENMPI_ENVIRONMENT, CondaEnvironment
from .sockets import Socket
from .workload import Cpus, Workload

# Gives a contender for each variant of one peer.
ContenderFactory = Callable[[Workload, Cpus], list[Contender]]


@dataclass(frozen=True)
class Peer:
    # Up to any hyphen, it is also the name of its package, if it needs one.
    name: str
    title: str
    # None for one that comes from the system's packages, or needs none.
    environment: CondaEnvironment | None
    # Compiles whatever the peer needs into the given directory.
    build: Callable[[Path], ContenderFactory]
    needs_package: bool = True

    @property
    def heading(self) -> str:
        if self.environment is None:
            return self.title
        return f"{self.title} {self.environment.installed_version(self.name.split('-')[0])}"

    def install_if_missing(self) -> None:
        if self.environment is not None:
            self.environment.install_if_missing()
        elif self.needs_package:
            building.install_packages(self.name)


def _socket(waiting: str) -> Peer:
    name, title = f"{waiting}-socket", f"TcpStream, {waiting}"
    return Peer(name, title, None, lambda at: Socket(waiting, at).contenders, needs_package=False)


def _java(name: str, title: str) -> Peer:
    return Peer(name, title, None, lambda at: partial(java.rivals, name, at), needs_package=False)


def _build_openmpi(directory: Path) -> ContenderFactory:
    messages, of_jobs = mpi.build_openmpi(directory), partial(jobs.openmpi_contenders, directory)
    return lambda work, cpus: (of_jobs if work.test.is_job else messages.contenders)(work, cpus)


def _variant(build: Callable[[Path], mpi.Mpi], only: str) -> Callable[[Path], ContenderFactory]:
    return lambda directory: partial(build(directory).contenders, only=only)


UCX = Peer("ucx", "UCX", OPENMPI_ENVIRONMENT, lambda at: partial(ucx.contenders, at))
PEERS = (
    UCX,
    Peer("openmpi", "Open MPI", OPENMPI_ENVIRONMENT, _build_openmpi),
    Peer("mpich", "MPICH", MPICH_ENVIRONMENT, lambda at: mpi.build_mpich(at).contenders),
    Peer(
        "mpich-libfabric",
        "libfabric under MPICH",
        MPICH_ENVIRONMENT,
        _variant(mpi.build_mpich, "libfabric"),
    ),
    Peer(
        "openmpi-ucx", "UCX under Open MPI", OPENMPI_ENVIRONMENT, _variant(mpi.build_openmpi, "ucx")
    ),
    Peer("copy", "A bare copy", None, lambda at: partial(cores.limit_contenders, at), False),
    Peer("line", "A bare line", None, lambda at: partial(cores.line_contenders, at), False),
    _socket("blocking"),
    _socket("polling"),
    _java("niodev", "MPJ Express, niodev"),
    _java("smpdev", "MPJ Express, smpdev"),
    _java("jdk", "The JDK's sockets"),
)
VERBS_PEERS = (Peer("perftest", "perftest", None, lambda _: perftest.contenders), UCX)
