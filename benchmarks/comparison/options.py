"""The command line."""

import argparse
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from .errors import BenchmarkError
from .peers import PEERS, Peer
from .rows import ROWS, Row, select_rows
from .workload import Cpus


@dataclass(frozen=True)
class Options:
    rows: list[Row]
    peers: list[Peer]
    rounds: int
    cpus: Cpus
    selvedge: Path | None
    json: bool
    verbose: bool


def parse_options() -> Options:
    arguments = _parser().parse_args()
    if arguments.rounds < 1:
        raise BenchmarkError("--rounds must be at least 1")
    rows = select_rows(arguments.rows.split(","))
    peers = _select_peers(arguments.peers.split(","))
    return Options(
        rows=rows,
        peers=peers if any(row.baseline is None for row in rows) else [],
        rounds=arguments.rounds,
        cpus=_select_cpus(arguments.cpus),
        selvedge=None if arguments.selvedge is None else _find_program(arguments.selvedge),
        json=arguments.json,
        verbose=arguments.verbose,
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description="Runs Selvedge interleaved with UCX, Open MPI and MPICH, and reports its\n"
        "ratio to the fastest. Exits with 1 if a run fails, but not for a missed target.",
        epilog="rows:\n  " + "\n  ".join(row.name for row in ROWS),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    all_peers = ",".join(peer.name for peer in PEERS)
    add("--rows", default="*", help="names or patterns, as in 'shm-lat-8,tcp-*' (default: all)")
    add("--peers", default=all_peers, help="the peers to run (default: %(default)s)")
    add("--rounds", type=int, default=7, metavar="N", help="for each row (default: %(default)s)")
    add("--cpus", metavar="A,B", help="the CPUs to run on (default: the first two allowed)")
    add("--selvedge", metavar="PATH", help="run this program instead of building one")
    add("--json", action="store_true", help="print one JSON object a line instead of a table")
    add("--verbose", action="store_true", help="print each round's figures on standard error")
    return parser


def _select_peers(names: list[str]) -> list[Peer]:
    known = [peer.name for peer in PEERS]
    for name in names:
        if name not in known:
            raise BenchmarkError(f"there is no peer {name!r}; the peers are {', '.join(known)}")
    return [peer for peer in PEERS if peer.name in names]


def _select_cpus(choice: str | None) -> Cpus:
    allowed = [str(cpu) for cpu in sorted(os.sched_getaffinity(0))]
    cpus = allowed[:2] if choice is None else choice.split(",")
    if len(cpus) != 2 or cpus[0] == cpus[1] or not set(cpus) <= set(allowed):
        raise BenchmarkError(f"two different CPUs are needed; those allowed: {','.join(allowed)}")
    return int(cpus[0]), int(cpus[1])


def _find_program(name: str) -> Path:
    path = shutil.which(name)
    if path is None:
        raise BenchmarkError(f"--selvedge: {name} is not an executable file")
    return Path(path).absolute()
