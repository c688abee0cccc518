"""The command line."""

import argparse
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .errors import BenchmarkError
from .peers import PEERS, VERBS_PEERS, Peer
from .rows import CURVE_ROWS, ROWS, VERBS_ROWS, Row, select_rows
from .workload import Cpus


@dataclass(frozen=True)
class Options:
    rows: list[Row]
    peers: list[Peer]
    rounds: int
    cpus: Cpus
    selvedge: Path | None
    verbs: bool
    lab: bool
    device: str | None
    anywhere: bool
    svg: Path | None
    json: bool
    verbose: bool


def parse_options() -> Options:
    arguments = _parser().parse_args()
    if arguments.rounds < 1:
        raise BenchmarkError("--rounds must be at least 1")
    verbs = arguments.verbs or arguments.lab or arguments.device is not None
    if verbs and arguments.curves:
        raise BenchmarkError("--curves are for shared memory and TCP, and not for verbs")
    if arguments.svg and not arguments.curves:
        raise BenchmarkError("--svg draws the --curves; give both")
    known = VERBS_ROWS if verbs else CURVE_ROWS if arguments.curves else ROWS
    rows = select_rows(arguments.rows.split(","), known)
    peers = _select_peers(arguments.peers, VERBS_PEERS if verbs else PEERS)
    rows = [row for row in rows if row.subjects_for([peer.name for peer in peers])]
    if not rows:
        raise BenchmarkError(f"none of those rows is compared with {arguments.peers}")
    return Options(
        rows=rows,
        peers=[peer for peer in peers if any(row.is_against(peer.name) for row in rows)],
        rounds=arguments.rounds,
        cpus=_select_cpus(arguments.cpus),
        selvedge=None if arguments.selvedge is None else _find_program(arguments.selvedge),
        verbs=verbs,
        lab=arguments.lab,
        device=arguments.device,
        anywhere=arguments.anywhere,
        svg=arguments.svg,
        json=arguments.json,
        verbose=arguments.verbose,
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description="Runs Selvedge interleaved with UCX, Open MPI, MPICH and a plain socket, and\n"
        "reports its ratio to the fastest. Exits with 1 if a run fails, but not for a\n"
        "missed target.",
        epilog=f"{_listing('', ROWS, PEERS)}\n\n{_listing('verbs ', VERBS_ROWS, VERBS_PEERS)}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--verbs", action="store_true", help="run the verbs rows instead, on this host's adapter")
    add("--lab", action="store_true", help="run the verbs rows instead, in an emulated machine")
    add("--device", metavar="NAME", help="the adapter for them (default: the first active one)")
    add("--curves", action="store_true", help="run {shm,tcp}-{lat,bw}-{8,16...64M} instead")
    add("--svg", type=Path, metavar="FILE", help="also draw the curves")
    add("--rows", default="*", help="names or patterns, as in 'shm-lat-8,tcp-*' (default: all)")
    add("--peers", help="the peers to run, as in 'ucx,mpich' (default: all)")
    add("--rounds", type=int, default=7, metavar="N", help="for each row (default: %(default)s)")
    add("--cpus", metavar="A,B", help="the CPUs to run on (default: the first two allowed)")
    add("--anywhere", action="store_true", help="let the host move the cores during a row")
    add("--selvedge", metavar="PATH", help="run this program instead of building one")
    add("--json", action="store_true", help="print one JSON object a line instead of a table")
    add("--verbose", action="store_true", help="print each round's figures on standard error")
    return parser


def _listing(kind: str, rows: Sequence[Row], peers: Sequence[Peer]) -> str:
    heading = f"{kind}rows, against {', '.join(peer.name for peer in peers)}:"
    return "\n  ".join([heading, *(row.name for row in rows)])


def _select_peers(choice: str | None, peers: Sequence[Peer]) -> list[Peer]:
    known = [peer.name for peer in peers]
    names = known if choice is None else choice.split(",")
    for name in names:
        if name not in known:
            raise BenchmarkError(f"there is no peer {name!r}; the peers are {', '.join(known)}")
    return [peer for peer in peers if peer.name in names]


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
