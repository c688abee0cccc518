"""Runs native/collectives.c on Selvedge and on Open MPI in turns, and prints the ratios."""

import argparse
import os
import re
import statistics
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from . import hosts, jobs, mpi, namespace, processes
from .building import COMPILER, SOURCES
from .cores import Cores, Distance
from .errors import BenchmarkError
from .installation import OPENMPI_ENVIRONMENT
from .processes import Command
from .ucx import UCX_SETTINGS
from .workload import Medium, Test

KINDS = (
    *("barrier", "all-reduce", "all-reduce-into", "reduce", "reduce-scatter"),
    *("broadcast", "gather", "scatter", "all-gather", "all-to-all"),
)
# Their lengths are of one block.
IN_BLOCKS = ("reduce-scatter", "gather", "scatter", "all-gather", "all-to-all")

ON_ONE_HOST = {
    name: {**UCX_SETTINGS[Medium.SHM], **settings}
    for name, settings in jobs.OPENMPI_VARIANTS[Test.BARRIER].items()
}
_OB1 = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "sm,tcp,self"}
_UCX = {"UCX_TLS": "sm,tcp,self", "UCX_NET_DEVICES": "eth0"}
ON_TWO_HOSTS = {
    "ob1": {**_OB1, "OMPI_MCA_btl_tcp_if_include": hosts.SUBNET},
    **{name: {**ON_ONE_HOST[name], **_UCX} for name in ("ucx", "ucc")},
}


@dataclass(frozen=True)
class Entrant:
    # Less the program's arguments.
    command: Command
    settings: Mapping[str, str]


def parse_times(output: str, ranks: int, lengths: Sequence[int]) -> list[float]:
    """The microseconds of one call, for each length."""
    rows = re.findall(r"^ranks=(\d+) length=(\d+) calls=(\d+) seconds=(\S+)$", output, re.M)
    # Ranks that failed to meet would each be a job of one, whose collectives cost nothing.
    if [(int(row[0]), int(row[1])) for row in rows] != [(ranks, length) for length in lengths]:
        raise BenchmarkError(f"expected one job of {ranks} ranks, but got {output!r}")
    return [1e6 * float(seconds) / int(calls) for _, _, calls, seconds in rows]


def _options() -> argparse.Namespace:
    def numbers(text: str) -> list[int]:
        units = {"": 0, "K": 10, "M": 20}
        return [int(it.rstrip("KM")) << units[it.lstrip("0123456789")] for it in text.split(",")]

    def words(text: str) -> list[str]:
        return text.split(",")

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("prefix", type=Path, help="what scripts/install made")
    add("--kinds", type=words, default=",".join(KINDS), help="the collectives")
    add("--lengths", type=numbers, default="8,4K,64K,1M,16M", help="in bytes")
    add("--ranks", type=int, default=2, help="more than there are CPUs are not pinned")
    add("--cpus", type=numbers, default="0,1", help="where they run")
    add("--namespaces", action="store_true", help="put half of the ranks in each of two")
    add("--nonblocking", action="store_true", help="start each call, and then wait for it")
    add("--provider", action="store_true", help="time Open MPI on the provider, and not the C API")
    add("--variants", type=words, help="Open MPI's, if not all")
    add("--distance", type=Distance, choices=list(Distance), help="hold the first two CPUs there")
    add("--rounds", type=int, default=5, help="in each, every program runs once for each kind")
    add("--seconds", type=float, default=0.04, help="of each timing")
    return parser.parse_args()


def _build(library: str, prefix: Path, directory: Path) -> Path:
    program = directory / library
    paths = [f"-isystem{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"]
    source = [f'-DON="collectives_on_{library}.h"', str(SOURCES / "collectives.c")]
    processes.run([*COMPILER, *paths, *source, f"-l{library}", "-o", program])
    return program


def _entrants(options: argparse.Namespace, directory: Path) -> dict[str, Entrant]:
    """Selvedge is the first."""
    prefix, count, each = options.prefix.absolute(), str(options.ranks), options.ranks // 2
    ours: Command = [prefix / "bin" / "selvedge", "run", "--no-bind", "-n", count, "--"]
    theirs = [*mpi.openmpi_launcher(), "--oversubscribe", "-n", count]
    settings, variants = {}, ON_ONE_HOST
    if options.namespaces:
        theirs[theirs.index("--host") + 1] = ",".join(f"{it}:{each}" for it in hosts.ADDRESSES)
        theirs += ["--prtemca", "plm_ssh_agent", str(hosts.lay_out(directory))]
        theirs += ["--prtemca", "plm_ssh_no_tree_spawn", "1"]
        ours = [*ours, *hosts.entering(each)]
        # Open MPI does not encrypt.
        settings, variants = {"SELVEDGE_ENCRYPTION": "off"}, ON_TWO_HOSTS
    theirs += ["--mca", "mpi_yield_when_idle", str(int(options.ranks > len(options.cpus)))]
    theirs += [str(_build("mpi", OPENMPI_ENVIRONMENT.prefix, directory))]
    if options.provider:
        ours, path = theirs, str(prefix / "lib" / "libfabric")
        settings |= {"FI_PROVIDER_PATH": path, "FI_PROVIDER": "selvedge"}
        settings |= mpi.OPENMPI_ON_LIBFABRIC
    else:
        ours = [*ours, _build("selvedge", prefix, directory)]
    return {
        "selvedge": Entrant(ours, settings),
        **{name: Entrant(theirs, variants[name]) for name in options.variants or variants},
    }


def _round(
    options: argparse.Namespace, entrants: list[tuple[str, Entrant]], kind: str, lengths: list[int]
) -> dict[str, list[float]]:
    # From 4 KiB a length is that of all the blocks together.
    share = options.ranks if kind in IN_BLOCKS else 1
    lengths = [length if length < 4096 else length // share // 4 * 4 for length in lengths]
    style = "nonblocking" if options.nonblocking else "blocking"
    words = [style, options.seconds, ",".join(map(str, options.cpus)), kind, *lengths]
    return {
        name: parse_times(
            processes.run([*it.command, *map(str, words)], it.settings), options.ranks, lengths
        )
        for name, it in entrants
    }


def _race(
    options: argparse.Namespace, entrants: dict[str, Entrant], cores: Cores, kind: str
) -> None:
    lengths = [0] if kind == "barrier" else options.lengths
    rounds: list[dict[str, list[float]]] = []
    while len(rounds) < options.rounds:
        while cores.distance() not in (None, options.distance):
            cores.nap()
        times = _round(options, list(entrants.items())[:: (-1) ** len(rounds)], kind, lengths)
        if cores.distance() in (None, options.distance):
            rounds.append(times)
    for at, length in enumerate(lengths):
        medians = {name: statistics.median(it[name][at] for it in rounds) for name in entrants}
        ours = medians.pop("selvedge")
        best = min(medians, key=medians.__getitem__)
        ratios = [it["selvedge"][at] / it[best][at] for it in rounds]
        print(
            f"{kind:16}{length:9}{ours:11.3f}{medians[best]:11.3f} {best:8}"
            f"{statistics.median(ratios):6.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
            flush=True,
        )


def main() -> int:
    options = _options()
    processes.unwind_on_signals()
    try:
        if not namespace.is_entered():
            OPENMPI_ENVIRONMENT.install_if_missing()
            namespace.exec_inside(["unshare", "--mount", sys.executable, *sys.argv])
        namespace.bring_loopback_up()
        os.sched_setaffinity(0, options.cpus)
        with tempfile.TemporaryDirectory() as name:
            entrants = _entrants(options, Path(name))
            cores = Cores(Path(name), (options.cpus[0], options.cpus[-1]))
            print(f"{'':16}{'Bytes':>9}{'Ours, µs':>11}{'Open MPI':>11} {'on':8} Ratio")
            with cores.awake() if options.distance else nullcontext():
                if options.distance:
                    cores.distances()
                for kind in options.kinds:
                    _race(options, entrants, cores, kind)
    except BenchmarkError as error:
        print(f"benchmarks/collectives: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
