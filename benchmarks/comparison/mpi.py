"""Builds native/exchanges.c against Open MPI and MPICH, and runs it in each of their variants."""

from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path

from . import exchanges, processes
from .building import COMPILER, SOURCES
from .contender import Contender
from .installation import MPICH_ENVIRONMENT, OPENMPI_ENVIRONMENT
from .ucx import UCX_SETTINGS
from .workload import Cpus, Medium, Workload, parse_message_rate

# For each medium, the environment variables that select each variant.
Variants = Mapping[Medium, Mapping[str, Mapping[str, str]]]

OPENMPI_ON_UCX = {
    "OMPI_MCA_pml": "ucx",
    "OMPI_MCA_pml_ucx_tls": "any",
    "OMPI_MCA_pml_ucx_devices": "any",
}
OPENMPI_ON_LIBFABRIC = {
    "OMPI_MCA_pml": "cm",
    "OMPI_MCA_mtl": "ofi",
    "OMPI_MCA_osc": "rdma",
    "OMPI_MCA_btl": "self,ofi",
}
OPENMPI_VARIANTS: Variants = {
    Medium.SHM: {
        "ob1": {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "sm,self"},
        "ucx": OPENMPI_ON_UCX,
    },
    Medium.TCP: {
        "ob1": {
            "OMPI_MCA_pml": "ob1",
            "OMPI_MCA_btl": "tcp,self",
            "OMPI_MCA_btl_tcp_if_include": "lo",
        },
        "ucx": OPENMPI_ON_UCX,
    },
}

# Otherwise MPICH uses its own shared memory between ranks on one host, whatever the netmod.
MPICH_ON_NETMOD = {"MPIR_CVAR_NOLOCAL": "1"}
MPICH_ON_LIBFABRIC = {**MPICH_ON_NETMOD, "MPIR_CVAR_CH4_NETMOD": "ofi"}
MPICH_VARIANTS: Variants = {
    Medium.SHM: {"default": {}, "libfabric": {**MPICH_ON_LIBFABRIC, "FI_PROVIDER": "shm"}},
    Medium.TCP: {
        "default": MPICH_ON_NETMOD,
        "libfabric": {**MPICH_ON_LIBFABRIC, "FI_PROVIDER": "tcp"},
    },
}


class Mpi:
    def __init__(
        self, name: str, launch: Callable[[Workload], list[str]], variants: Variants
    ) -> None:
        """`launch` gives the command that starts the job, less its arguments."""
        self._name = name
        self._launch = launch
        self._variants = variants

    def contenders(
        self, workload: Workload, cpus: Cpus, only: str | None = None
    ) -> list[Contender]:
        return [
            self.contender(f"{self._name} {variant}", workload, cpus, settings)
            for variant, settings in self._variants[workload.medium].items()
            if only in (None, variant)
        ]

    def contender(
        self, name: str, workload: Workload, cpus: Cpus, settings: Mapping[str, str]
    ) -> Contender:
        settings = {**UCX_SETTINGS[workload.medium], **settings}
        return exchanges.contender(name, workload, cpus, self._launch(workload), settings)


def counting(
    name: str, workload: Workload, command: list[str], settings: Mapping[str, str]
) -> Contender:
    """For a program that prints its messages and seconds."""
    return Contender(
        name, lambda: workload.value_at(parse_message_rate(processes.run(command, settings)))
    )


@cache
def build_openmpi(directory: Path) -> Mpi:
    program = _build_exchanges(OPENMPI_ENVIRONMENT.prefix, directory / "on_openmpi")

    def launch(workload: Workload) -> list[str]:
        yields = ["--oversubscribe", "--mca", "mpi_yield_when_idle", "1"] * workload.is_crowded
        return [*openmpi_launcher(), *yields, "-n", str(workload.ranks), str(program)]

    return Mpi("openmpi", launch, OPENMPI_VARIANTS)


def openmpi_launcher() -> list[str]:
    launch = [str(OPENMPI_ENVIRONMENT.prefix / "bin" / "mpiexec"), "--allow-run-as-root"]
    # Two slots even on one core's two threads, or it takes itself for oversubscribed and yields.
    return [*launch, "--host", "localhost:2", "--bind-to", "none"]


@cache
def build_mpich(directory: Path) -> Mpi:
    prefix = MPICH_ENVIRONMENT.prefix
    program = _build_exchanges(prefix, directory / "on_mpich")
    no_yield = directory / "no_yield.so"
    processes.run([*COMPILER, "-shared", "-fPIC", SOURCES / "no_yield.c", "-o", no_yield])

    def launch(workload: Workload) -> list[str]:
        preload = [] if workload.is_crowded else ["-genv", "LD_PRELOAD", str(no_yield)]
        return [str(prefix / "bin" / "mpiexec"), *preload, "-n", str(workload.ranks), str(program)]

    return Mpi("mpich", launch, MPICH_VARIANTS)


def _build_exchanges(prefix: Path, program: Path) -> Path:
    return exchanges.build("on_mpi.h", program, prefix / "include", prefix / "lib", "-lmpi")


def build_program(prefix: Path, source: str, program: Path) -> Path:
    # Not with mpicc, which looks for conda's own compiler.
    paths = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"]
    processes.run([*COMPILER, *paths, SOURCES / source, "-lmpi", "-o", program])
    return program
