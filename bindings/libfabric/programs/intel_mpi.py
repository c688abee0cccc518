"""Intel MPI, and the benchmarks that come with it."""

from functools import partial

from comparison.errors import BenchmarkError

from .case import Case, Site, output_of
from .downloads import INTEL_MPI

BENCHMARKS = ("IMB-MPI1", "IMB-NBC", "IMB-P2P", "IMB-RMA")
SETTINGS = {
    "I_MPI_ROOT": str(INTEL_MPI),
    "I_MPI_FABRICS": "ofi",
    "I_MPI_PIN": "off",
    "LD_LIBRARY_PATH": str(INTEL_MPI / "lib"),
}


def _run(benchmark: str, ranks: int, site: Site) -> str:
    # Its proxies call back to the launcher's host name, whatever else they are told.
    launch = ["unshare", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"']
    launch += [site.hosts.launcher_address]
    launch += [str(INTEL_MPI / "bin" / "mpiexec.hydra"), "-n", str(ranks), "-ppn", "1"]
    launch += ["-hosts", ",".join(site.hosts.names[:ranks])]
    launch += ["-bootstrap", "rsh", "-bootstrap-exec", str(site.hosts.agent)]
    program = [str(INTEL_MPI / "bin" / benchmark), "-iter", "4", "-msglog", "0:20"]
    log = output_of([*launch, *program], {**site.settings(), **SETTINGS})
    site.hosts.check_links(log)
    if "All processes entering MPI_Finalize" not in log:
        raise BenchmarkError(f"it did not finish:\n{log[-3000:]}")
    return f"{log.count('# Benchmarking ')} benchmarks"


def cases() -> list[Case]:
    return [
        Case(f"intel-mpi {benchmark} {ranks}", partial(_run, benchmark, ranks))
        for benchmark in BENCHMARKS
        for ranks in (2, 4)
    ]
