"""Runs Selvedge as a libfabric provider: under each MPI library, and under a program of writes."""

from functools import cache
from pathlib import Path

from . import mpi, processes
from .building import COMPILER, SOURCES, install_packages
from .contender import Contender
from .rows import BARE, Caller, Subject
from .workload import Cpus, Workload


def prepare() -> None:
    install_packages("libfabric-dev")


def contender(
    provider: Path, directory: Path, workload: Workload, subject: Subject, cpus: Cpus
) -> Contender:
    """`provider` is the folder that has the library, and `directory` is for what is compiled."""
    settings = {"FI_PROVIDER_PATH": str(provider), "FI_PROVIDER": "selvedge"}
    settings["SELVEDGE_TRANSPORTS"] = subject.transport
    if BARE in subject.flags:
        settings["REAL_PROVIDER"] = str(provider / "libselvedge_fi.so")
        settings["FI_PROVIDER_PATH"] = str(_build_bare(directory).parent)
        # It replaces the calls of plain endpoints only.
        settings["MPIR_CVAR_CH4_OFI_ENABLE_SCALABLE_ENDPOINTS"] = "0"
    if subject.caller is Caller.MPICH:
        runtime, selection = mpi.build_mpich(directory), mpi.MPICH_ON_LIBFABRIC
    elif subject.caller is Caller.OPENMPI:
        runtime, selection = mpi.build_openmpi(directory), mpi.OPENMPI_ON_LIBFABRIC
    else:
        used = cpus[: int(subject.flags[-1])]
        command = [str(word) for word in (_build_writes(directory), workload.seconds, *used)]
        return mpi.counting(subject.name, workload, command, settings)
    return runtime.contender(subject.name, workload, cpus, {**selection, **settings})


@cache
def _build_bare(directory: Path) -> Path:
    library = directory / "bare" / "libbare-fi.so"
    library.parent.mkdir()
    source = SOURCES / "bare_provider.c"
    processes.run([*COMPILER, "-march=native", "-shared", "-fPIC", source, "-o", library])
    return library


@cache
def _build_writes(directory: Path) -> Path:
    program = directory / "fabric_writes"
    processes.run([*COMPILER, SOURCES / "fabric_writes.c", "-lfabric", "-pthread", "-o", program])
    return program
