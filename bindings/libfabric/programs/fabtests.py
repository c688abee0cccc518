"""libfabric's own programs: fi_info, fi_pingpong and fabtests."""

import re
import time
from functools import partial
from pathlib import Path

from comparison import processes
from comparison.errors import BenchmarkError
from comparison.installation import MPICH_ENVIRONMENT

from .case import Case, Site, output_of
from .downloads import FABTESTS

PORT = 47592
PAIR_SECONDS = 120
SELECT = ["-p", "selvedge"]

# A server and a client. Those with a star run in the lab too.
PAIRS = """
    av_xfer -e rdm
    bw -e rdm -v -T 1
    bw -e rdm -v -T 1 -U
    cq_data -e rdm *
    inj_complete -e rdm
    inj_complete -e rdm -SR
    multi_mr -e rdm -V
    multi_recv -e rdm -I 50 *
    rdm
    rdm -U
    rdm_atomic -I 5 -o all *
    rdm_atomic -I 5 -o all -U
    rdm_cntr_pingpong -I 5
    rdm_multi_domain
    rdm_pingpong -I 5 -v
    rdm_pingpong -I 5 -v -U
    rdm_pingpong -I 5 -v -c sread
    rdm_pingpong -I 5 -v -c fd *
    rdm_rma_event *
    rdm_tagged_bw -I 5 -v
    rdm_tagged_bw -I 5 -v -U
    rdm_tagged_peek *
    rdm_tagged_pingpong -I 5 -v
    rdm_tagged_pingpong -I 5 -v -U
    recv_cancel -e rdm -V *
    rma_bw -e rdm -I 5 -o read *
    rma_bw -e rdm -I 5 -o read -U
    rma_bw -e rdm -I 5 -o write
    rma_bw -e rdm -I 5 -o write -U
    rma_bw -e rdm -I 5 -o writedata *
    rma_bw -e rdm -I 5 -o writedata -U
    unexpected_msg -e rdm -i 10
    unmap_mem -e rdm
"""
# For the representative run. Most others spend seconds filling their buffers.
QUICK = ("cq_data", "multi_recv", "rdm_rma_event", "rdm_tagged_peek")
# It counts on automatic progress, and does not ask for it.
NEEDS_THREADS = "rdm_multi_domain"
UNITS = ("cntr_test", "cq_test", "dom_test -n 2", "eq_test", "getinfo_test", "mr_test")


def _lines() -> list[str]:
    return [line.strip() for line in PAIRS.strip().splitlines()]


def program_of(case: Case) -> set[str]:
    suite, name, *_ = case.name.split()
    return {name} if suite == "fabtests" else set()


def _await_listener(server: processes.Job) -> None:
    listening = re.compile(rf":{PORT:04X} [0:]+ 0A ")
    tables = [Path(f"/proc/{server.process.pid}/net/{name}") for name in ("tcp", "tcp6")]
    give_up = time.monotonic() + PAIR_SECONDS
    while server.process.poll() is None and time.monotonic() < give_up:
        if any(listening.search(table.read_text()) for table in tables if table.exists()):
            return
        time.sleep(0.01)


def _run_pair(site: Site, server: list[str], client: list[str], settings: dict[str, str]) -> None:
    first, second, *_ = site.hosts.entrances
    settings = {**site.settings(), **settings}
    with processes.start([*first, *server], settings) as job:
        _await_listener(job)
        try:
            log = output_of([*second, *client, site.hosts.first_address], settings, PAIR_SECONDS)
        except BenchmarkError as error:
            raise BenchmarkError(f"{error}\n{job.error('was its server')}") from None
        job.finish(PAIR_SECONDS)
    site.hosts.check_links(log)


def _pair(line: str, site: Site) -> None:
    name, *options = line.split()
    command = [str(FABTESTS / f"fi_{name}"), *options, *SELECT, f"-E={PORT}"]
    threads = {"FI_SELVEDGE_AUTO_PROGRESS": str(int(name == NEEDS_THREADS))}
    _run_pair(site, command, command, threads)


def _unit(line: str, site: Site) -> str | None:
    name, *options = line.split()
    output = output_of([FABTESTS / f"fi_{name}", *options, *SELECT], site.settings())
    return (
        f"{output.count('PASS')} passed, {output.count('SKIPPED')} skipped"
        if "PASS" in output
        else None
    )


def _ping_pong(mode: str, settings: dict[str, str], site: Site) -> None:
    command = ["fi_pingpong", *SELECT, "-e", "rdm", "-m", mode, "-c", "-I", "5"]
    _run_pair(site, [*command, "-B", str(PORT)], [*command, "-P", str(PORT)], settings)


def _info(settings: dict[str, str], site: Site) -> str:
    settings = {**site.settings(), **settings}
    if "provider: selvedge" not in output_of(["fi_info", *SELECT], settings):
        raise BenchmarkError("fi_info does not list the provider")
    return output_of(["fi_info", "--version"], settings).splitlines()[1]


def cases() -> list[Case]:
    both = ("shm", "tcp")
    newer = {"LD_LIBRARY_PATH": str(MPICH_ENVIRONMENT.prefix / "lib")}
    found = [
        Case("fi_info debian", partial(_info, {}), ("shm",), in_lab=True),
        Case("fi_info conda", partial(_info, newer), ("shm",)),
        Case("fi_pingpong debian msg", partial(_ping_pong, "msg", {})),
        Case("fi_pingpong debian tagged", partial(_ping_pong, "tagged", {}), both, True),
        Case("fi_pingpong conda tagged", partial(_ping_pong, "tagged", newer), both),
    ]
    for marked in _lines():
        line, is_marked = marked.removesuffix(" *"), marked.endswith("*")
        quick = both * (line.split()[0] in QUICK)
        found.append(Case(f"fabtests {line}", partial(_pair, line), quick, is_marked))
    return found + [Case(f"fabtests {line}", partial(_unit, line)) for line in UNITS]
