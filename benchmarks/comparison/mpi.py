"""Builds native/mpi_bench.c against Open MPI and MPICH, and runs it in each of their variants."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from . import processes
from .building import COMPILER, SOURCES
from .contender import Contender
from .errors import BenchmarkError
from .installation import MPICH_ENVIRONMENT, OPENMPI_ENVIRONMENT
from .ucx import UCX_SETTINGS
from .workload import PEER_SECONDS, Cpus, Medium, Test, Workload, positive_figure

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
    def __init__(self, name: str, launch: list[str], variants: Variants) -> None:
        """`launch` is the command that starts two ranks of mpi_bench, less its arguments."""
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
        pattern = "ping-pong" if workload.test is Test.LATENCY else "stream"
        command = [*self._launch, pattern, *map(str, (workload.size, PEER_SECONDS, *cpus))]
        return counting(name, workload, command, {**UCX_SETTINGS[workload.medium], **settings})


def counting(
    name: str, workload: Workload, command: list[str], settings: Mapping[str, str]
) -> Contender:
    """For a program that prints its messages and seconds."""
    return Contender(
        name, lambda: workload.value_at(parse_message_rate(processes.run(command, settings)))
    )


@cache
def build_openmpi(directory: Path) -> Mpi:
    program = build_program(OPENMPI_ENVIRONMENT.prefix, "mpi_bench.c", directory / "openmpi_bench")
    return Mpi("openmpi", [*openmpi_launcher(), "-n", "2", str(program)], OPENMPI_VARIANTS)


def openmpi_launcher() -> list[str]:
    launch = [str(OPENMPI_ENVIRONMENT.prefix / "bin" / "mpiexec"), "--allow-run-as-root"]
    # Two slots even on one core's two threads, or it takes itself for oversubscribed and yields.
    return [*launch, "--host", "localhost:2", "--bind-to", "none"]


@cache
def build_mpich(directory: Path) -> Mpi:
    prefix = MPICH_ENVIRONMENT.prefix
    program = build_program(prefix, "mpi_bench.c", directory / "mpich_bench")
    no_yield = directory / "no_yield.so"
    processes.run([*COMPILER, "-shared", "-fPIC", SOURCES / "no_yield.c", "-o", no_yield])
    launch = [str(prefix / "bin" / "mpiexec"), "-genv", "LD_PRELOAD", str(no_yield), "-n", "2"]
    return Mpi("mpich", [*launch, str(program)], MPICH_VARIANTS)


def parse_message_rate(output: str) -> float:
    """Messages a second, counting a round trip as two."""
    results = re.findall(r"^messages=(\S+) seconds=(\S+)$", output, re.MULTILINE)
    if len(results) != 1:
        raise BenchmarkError(f"expected one line of messages and seconds, but got {output!r}")
    messages, seconds = results[0]
    return positive_figure(messages) / positive_figure(seconds)


def build_program(prefix: Path, source: str, program: Path) -> Path:
    # Not with mpicc, which looks for conda's own compiler.
    paths = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"]
    processes.run([*COMPILER, *paths, SOURCES / source, "-lmpi", "-o", program])
    return program
