"""The libraries that Selvedge is compared with."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from . import building, mpi, perftest, ucx
from .contender import Contender
from .installation import MPICH_ENVIRONMENT, OPENMPI_ENVIRONMENT, CondaEnvironment
from .workload import Cpus, Workload

# Gives a contender for each variant of one peer.
ContenderFactory = Callable[[Workload, Cpus], list[Contender]]


@dataclass(frozen=True)
class Peer:
    # Also the name of its package.
    name: str
    title: str
    # None for one that comes from the system's packages.
    environment: CondaEnvironment | None
    # Compiles whatever the peer needs into the given directory.
    build: Callable[[Path], ContenderFactory]

    @property
    def heading(self) -> str:
        if self.environment is None:
            return self.title
        return f"{self.title} {self.environment.installed_version(self.name)}"

    def install_if_missing(self) -> None:
        if self.environment is None:
            building.install_packages(self.name)
        else:
            self.environment.install_if_missing()


UCX = Peer("ucx", "UCX", OPENMPI_ENVIRONMENT, lambda _: ucx.contenders)
PEERS = (
    UCX,
    Peer("openmpi", "Open MPI", OPENMPI_ENVIRONMENT, lambda at: mpi.build_openmpi(at).contenders),
    Peer("mpich", "MPICH", MPICH_ENVIRONMENT, lambda at: mpi.build_mpich(at).contenders),
)
VERBS_PEERS = (Peer("perftest", "perftest", None, lambda _: perftest.contenders), UCX)
