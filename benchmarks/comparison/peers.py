"""The libraries that Selvedge is compared with."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from . import mpi, ucx
from .contender import Contender
from .installation import MPICH_ENVIRONMENT, OPENMPI_ENVIRONMENT, CondaEnvironment
from .workload import Cpus, Workload

# Gives a contender for each variant of one peer.
ContenderFactory = Callable[[Workload, Cpus], list[Contender]]


@dataclass(frozen=True)
class Peer:
    # Also the name of its conda package.
    name: str
    title: str
    environment: CondaEnvironment
    # Compiles whatever the peer needs into the given directory.
    build: Callable[[Path], ContenderFactory]

    @property
    def version(self) -> str | None:
        return self.environment.installed_version(self.name)


PEERS = (
    Peer("ucx", "UCX", OPENMPI_ENVIRONMENT, lambda _: ucx.contenders),
    Peer("openmpi", "Open MPI", OPENMPI_ENVIRONMENT, lambda at: mpi.build_openmpi(at).contenders),
    Peer("mpich", "MPICH", MPICH_ENVIRONMENT, lambda at: mpi.build_mpich(at).contenders),
)
