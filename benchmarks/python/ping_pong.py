"""Times a ping-pong of 8 B: blocking beside mpi4py, and awaited beside asyncio's TCP.

Run it from benchmarks/, with an interpreter that has selvedge and mpi4py:

    python -m python.ping_pong [ROUNDS]
"""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from comparison import namespace
from comparison.installation import MPICH_ENVIRONMENT, OPENMPI_ENVIRONMENT, CondaEnvironment
from comparison.mpi import OPENMPI_VARIANTS
from comparison.workload import Medium

TARGETS = {"blocking": 1.0, "asyncio": 0.5}
OPENMPI_OPTIONS = ["--allow-run-as-root", "--host", "localhost:2", "--bind-to", "none"]


def run(
    mpi: CondaEnvironment, options: list[str], settings: Mapping[str, str], rounds: str
) -> list[dict[str, float]]:
    rank = [sys.executable, str(Path(__file__).with_name("ping_pong_rank.py")), rounds]
    library = {"MPI4PY_LIBMPI": str(mpi.prefix / "lib" / "libmpi.so")}
    output = subprocess.check_output(
        [mpi.prefix / "bin" / "mpiexec", *options, "-n", "2", *rank],
        env={**os.environ, **library, **settings},
        timeout=300,
    )
    return [json.loads(line) for line in output.splitlines()]


def report(title: str, row: str, rounds: list[dict[str, float]]) -> None:
    ours = [times[f"{row} ours"] for times in rounds]
    best = [
        min(time for name, time in times.items() if name.startswith(row) and "ours" not in name)
        for times in rounds
    ]
    ratios = [own / theirs for own, theirs in zip(ours, best, strict=True)]
    print(
        f"{title:32} {statistics.median(ours):6.2f} µs against {statistics.median(best):6.2f}: "
        f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}), "
        f"target {TARGETS[row]}"
    )


def main() -> None:
    rounds = sys.argv[1] if len(sys.argv) > 1 else "15"
    if not namespace.is_entered():
        MPICH_ENVIRONMENT.install_if_missing()
        OPENMPI_ENVIRONMENT.install_if_missing()
        namespace.exec_inside(sys.orig_argv)
    namespace.bring_loopback_up()
    runs = {"MPICH": run(MPICH_ENVIRONMENT, [], {}, rounds)}
    for name, settings in OPENMPI_VARIANTS[Medium.SHM].items():
        runs[f"Open MPI {name}"] = run(OPENMPI_ENVIRONMENT, OPENMPI_OPTIONS, settings, rounds)
    for name, times in runs.items():
        report(f"mpi4py on {name}", "blocking", times)
    report("asyncio's TCP", "asyncio", [each for times in runs.values() for each in times])


if __name__ == "__main__":
    main()
