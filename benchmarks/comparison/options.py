"""The command line."""

import argparse
import math
import os
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .cores import Distance
from .errors import BenchmarkError
from .peers import PEERS, VERBS_PEERS, Peer
from .product import Product
from .rows import CURVE_ROWS, ROWS, SETS, VERBS_ROWS, Row, select_rows
from .workload import PEER_SECONDS, Cpus


@dataclass(frozen=True)
class Options:
    rows: list[Row]
    peers: list[Peer]
    rounds: int
    cpus: Cpus
    # None if the checkout is to be built.
    product: Product | None
    against: Product | None
    is_installed: bool
    distance: Distance | None
    verbs: bool
    lab: bool
    device: str | None
    anywhere: bool
    congestion: str | None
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
    if arguments.seconds is not None:
        if not 0 < arguments.seconds < math.inf:
            raise BenchmarkError("--seconds must be more than 0")
        rows = [row.lasting(arguments.seconds) for row in rows]
    if arguments.prefix or arguments.against:
        rows = _without_jobs(rows)
    peers = _select_peers(arguments.peers, VERBS_PEERS if verbs else PEERS)
    rows = [row for row in rows if row.subjects_for([peer.name for peer in peers])]
    if not rows:
        raise BenchmarkError(f"none of those rows is compared with {arguments.peers}")
    return Options(
        rows=rows,
        peers=[peer for peer in peers if any(row.is_against(peer.name) for row in rows)],
        rounds=arguments.rounds,
        cpus=_select_cpus(arguments.cpus),
        product=_select_product(arguments.prefix, arguments.selvedge),
        against=arguments.against and Product.installed(arguments.against),
        is_installed=arguments.prefix is not None,
        distance=arguments.distance and Distance(arguments.distance),
        verbs=verbs,
        lab=arguments.lab,
        device=arguments.device,
        anywhere=arguments.anywhere,
        congestion=arguments.congestion,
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
    sets = ", ".join(SETS)
    add("--rows", default="*", help=f"names or patterns, as in 'shm-lat-8,tcp-*', or {sets}")
    add("--peers", help="the peers to run, as in 'ucx,mpich', or none (default: all)")
    add("--rounds", type=int, default=7, metavar="N", help="for each row (default: %(default)s)")
    add("--cpus", metavar="A,B", help="the CPUs to run on (default: the first two allowed)")
    add("--seconds", type=float, metavar="S", help=f"for each figure (default: {PEER_SECONDS})")
    add("--congestion", metavar="NAME", help="TCP's congestion control (default: the host's)")
    cores = parser.add_mutually_exclusive_group().add_argument
    cores("--anywhere", action="store_true", help="let the host move the cores during a row")
    cores("--distance", choices=[it.value for it in Distance], help="measure only at this one")
    built = parser.add_mutually_exclusive_group().add_argument
    built("--prefix", type=Path, metavar="DIR", help="measure this installation, and build none")
    built("--selvedge", metavar="PATH", help="likewise, for the command in cargo's output")
    add("--against", type=Path, metavar="DIR", help="also race this second installation")
    add("--json", action="store_true", help="print one JSON object a line instead of a table")
    add("--verbose", action="store_true", help="print each round's figures on standard error")
    return parser


def _listing(kind: str, rows: Sequence[Row], peers: Sequence[Peer]) -> str:
    heading = f"{kind}rows, against {', '.join(peer.name for peer in peers)}:"
    return "\n  ".join([heading, *(row.name for row in rows)])


def _select_peers(choice: str | None, peers: Sequence[Peer]) -> list[Peer]:
    if choice == "none":
        return []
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


def _without_jobs(rows: Sequence[Row]) -> list[Row]:
    why = "the job rows need an example program, which an installation lacks"
    kept = [row for row in rows if not row.workload.test.is_job]
    if not kept:
        raise BenchmarkError(f"{why}; give neither --prefix nor --against")
    if len(kept) < len(rows):
        print(f"Left out: {why}.", file=sys.stderr)
    return kept


def _select_product(prefix: Path | None, command: str | None) -> Product | None:
    if prefix is not None:
        return Product.installed(prefix)
    return None if command is None else Product.beside(_find_program(command))


def _find_program(name: str) -> Path:
    path = shutil.which(name)
    if path is None:
        raise BenchmarkError(f"--selvedge: {name} is not an executable file")
    return Path(path).absolute()
