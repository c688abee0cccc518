"""mpi4py's tests. Whatever passes on libfabric's own `tcp` provider has to pass on this one."""

import re
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from comparison import processes
from comparison.errors import BenchmarkError

from .case import Case, Site
from .downloads import MPI4PY
from .runtimes import DEBIAN_OPENMPI, MPICH, OPENMPI, RUNTIMES, Runtime

POINT_TO_POINT = ("test_p2p_buf", "test_p2p_buf_matched")
ONE_SIDED = ("test_rma",)
SAMPLE = ("test_p2p_buf.TestP2PBufWorld.testSendRecv", "test_rma.TestRMAWorld.testPutGet")
# The first only converts datatypes, slowly. These hosts have no place for the second's children.
LEFT_OUT = "test_util_dtlib|test_spawn"
# Each ends or hangs the whole job, on libfabric's own providers too.
FATAL = {DEBIAN_OPENMPI.name: "*.TestRMASelf.testCompareAndSwap", MPICH.name: "*.testDistgraphcomm"}
SILENT_SECONDS = 300


def _await_end(job: processes.Job) -> None:
    """The whole suite has no limit, but each test says something."""
    heard = -1
    while heard < (heard := len(job.output())):
        with suppress(subprocess.TimeoutExpired):
            job.process.wait(SILENT_SECONDS)
    job.finish(0)


def _failures(
    runtime: Runtime, ranks: int, tests: Sequence[str], site: Site, provider: str
) -> tuple[set[str], int, str]:
    """The tests that failed, how many ran, and all that the ranks wrote."""
    settings = {"PYTHONPATH": str(MPI4PY), "MPI4PY_LIBMPI": runtime.library_path}
    command = [
        sys.executable,
        str(MPI4PY / "test" / "main.py"),
        "--no-builddir",
        "--verbose",
        *tests,
    ]
    command += ["-e", LEFT_OUT, *(("-x", FATAL[runtime.name]) if runtime.name in FATAL else ())]
    launch = runtime.launch(site, ranks, command, {**settings, **site.settings(provider)})
    with processes.start(launch) as job:
        try:
            _await_end(job)
        except BenchmarkError:
            if "FAILED (" not in job.output():
                raise
        log = job.output()
    failed = set(re.findall(r"(?:ERROR|FAIL): \w+ \(([\w.]+)\)", log))
    return failed, max(map(int, re.findall(r"Ran (\d+) test", log)), default=0), log


def _run(runtime: Runtime, ranks: int, tests: Sequence[str], site: Site) -> str:
    failed, count, log = _failures(runtime, ranks, tests, site, "selvedge")
    site.hosts.check_links(log)
    if count == 0:
        raise BenchmarkError(f"no test ran:\n{log[-2000:]}")
    if not failed:
        return f"{count} tests"
    ours_alone = failed - _failures(runtime, ranks, sorted(failed), site, "tcp")[0]
    if ours_alone:
        raise BenchmarkError(f"these pass on the tcp provider: {sorted(ours_alone)}\n{log[-4000:]}")
    files = ", ".join(sorted({name.split(".")[0] for name in failed}))
    return f"{count} tests, of which {len(failed)} fail on the tcp provider too, in {files}"


def cases() -> list[Case]:
    found = []
    for runtime in RUNTIMES:
        name, quick = f"mpi4py {runtime.name}", ("tcp",) if runtime is MPICH else ()
        found.append(Case(f"{name} sample", partial(_run, runtime, 2, SAMPLE), quick))
        found.append(
            Case(f"{name} point-to-point", partial(_run, runtime, 2, POINT_TO_POINT), quick)
        )
        found.append(Case(f"{name} one-sided", partial(_run, runtime, 2, ONE_SIDED)))
    for runtime in (OPENMPI, MPICH):
        for ranks in (2, 4):
            found.append(
                Case(f"mpi4py {runtime.name} all {ranks}", partial(_run, runtime, ranks, ()))
            )
    return found
