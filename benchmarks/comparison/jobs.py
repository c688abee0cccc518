"""Times barriers, and whole jobs from launch to exit, under `selvedge run` and Open MPI.

Open MPI's barrier variants are `ob1`, `ucx`, and the `sm` and `ucc` collectives. For the launch,
its ranks yield when idle and open only the components that they use. Its launch variants add the
`sm` collectives, or skip the barriers in `MPI_Init` and `MPI_Finalize`.
"""

import time
from collections.abc import Callable, Mapping
from pathlib import Path

from . import building, mpi, pair, processes
from .contender import Contender
from .errors import BenchmarkError
from .installation import OPENMPI_ENVIRONMENT
from .pace import paced
from .processes import Command
from .ucx import UCX_SETTINGS
from .workload import Cpus, Medium, Test, Workload, parse_message_rate

BARRIERS_IN_A_JOB = 100

_ON_SHM = mpi.OPENMPI_VARIANTS[Medium.SHM]
_COLL_SM = {**_ON_SHM["ob1"], "OMPI_MCA_coll_sm_priority": "100"}
_UCC = {**_ON_SHM["ucx"], "OMPI_MCA_coll_ucc_enable": "1", "OMPI_MCA_coll_ucc_priority": "100"}
# A rank that waits gives up its CPU, and none opens a component that it will not use.
_CROWDED = {
    **_ON_SHM["ob1"],
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_coll": "basic,libnbc,self,tuned",
    "OMPI_MCA_osc": "sm",
    "OMPI_MCA_accelerator": "null",
}
OPENMPI_VARIANTS: Mapping[Test, Mapping[str, Mapping[str, str]]] = {
    Test.BARRIER: {**_ON_SHM, "coll-sm": _COLL_SM, "ucc": _UCC},
    Test.LAUNCH: {
        "yield": _CROWDED,
        "yield, coll-sm": {**_CROWDED, **_COLL_SM, "OMPI_MCA_coll": "basic,libnbc,self,sm"},
    },
}


def build() -> None:
    # Not with the workspace, whose examples would turn the library's test features on.
    building.build_release("--package", "selvedge-cli", "--example", "barriers")


def selvedge_contender(name: str, launcher: Path, workload: Workload) -> Contender:
    program = launcher.parent / "examples" / "barriers"
    start: Command = [launcher, "run", "-n", str(workload.ranks), "--", program]
    return _contender(name, workload, lambda counts: [*start, *counts], {})


def openmpi_contenders(directory: Path, workload: Workload, cpus: Cpus) -> list[Contender]:
    prefix = OPENMPI_ENVIRONMENT.prefix
    program = mpi.build_program(prefix, "mpi_barriers.c", directory / "openmpi_barriers")

    def command(counts: Command) -> Command:
        launch, rank = mpi.openmpi_launcher(), [program, *counts]
        if workload.test is Test.LAUNCH:
            return [*launch, "--oversubscribe", "-n", str(workload.ranks), *rank]
        first, second = pair.pinned(rank, cpus)
        return [*launch, "-n", "1", *first, ":", "-n", "1", *second]

    return [
        _contender(f"openmpi {name}", workload, command, {**UCX_SETTINGS[Medium.SHM], **settings})
        for name, settings in OPENMPI_VARIANTS[workload.test].items()
    ]


def parse_barrier_rate(output: str, ranks: int) -> float:
    """Ranks that failed to meet would each be a job of one, whose barriers cost nothing."""
    if [line for line in output.splitlines() if line.startswith("ranks=")] != [f"ranks={ranks}"]:
        raise BenchmarkError(f"expected one job of {ranks} ranks, but got {output!r}")
    return parse_message_rate(output)


def _contender(
    name: str,
    workload: Workload,
    command: Callable[[Command], Command],
    settings: Mapping[str, str],
) -> Contender:
    def barriers(untimed: int, timed: int) -> float:
        output = processes.run(command([str(untimed), str(timed)]), settings)
        return parse_barrier_rate(output, workload.ranks)

    def whole_job() -> float:
        start = time.perf_counter()
        barriers(0, BARRIERS_IN_A_JOB)
        return workload.value_at(1 / (time.perf_counter() - start))

    if workload.test is Test.LAUNCH:
        return Contender(name, whole_job)
    return paced(name, workload, lambda count: barriers(count // 4, count))
