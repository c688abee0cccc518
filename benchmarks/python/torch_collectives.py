"""Times two ranks of `torch.distributed` on Selvedge and on Gloo: on one host, and on two.

Run it with a Python that has PyTorch and the package. The hosts are network namespaces.
"""

import argparse
import ctypes
import fnmatch
import importlib
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from datetime import timedelta
from pathlib import Path
from statistics import median

INSIDE = "TORCH_COLLECTIVES_INSIDE"
UNSHARE = [
    "unshare",
    "--map-root-user",
    "--net",
    "--mount",
    "--pid",
    "--mount-proc",
    "--kill-child",
]
CLONE_NEWNET = 0x4000_0000
SECONDS = 60

# The backend, and whether each rank is pinned to a CPU of its own.
VARIANTS = {"selvedge": ("selvedge", False), "pinned": ("gloo", True), "free": ("gloo", False)}
# The most that Selvedge's time should be, as a share of Gloo's.
TARGETS = {
    1: {"all-reduce-8": 0.1, "all-reduce-16M": 0.4, "all-to-all-4M": 0.4, "ddp-step-16M": 0.8},
    2: {"all-reduce-8": 0.5, "all-reduce-16M": 1.0, "all-to-all-4M": 1.0},
}


def make_hosts() -> None:
    def run(command: str) -> str:
        return subprocess.run(command.split(), check=True, stdout=subprocess.PIPE, text=True).stdout

    run("mount -t tmpfs tmpfs /run")
    for host in 0, 1:
        run(f"ip netns add host{host}")
    run("ip link add wire netns host0 type veth peer name wire netns host1")
    for host in 0, 1:
        run(f"ip -n host{host} address add 10.1.0.{host + 1}/24 dev wire")
        run(f"ip -n host{host} link set lo up")
        run(f"ip -n host{host} link set wire up")
    while any("state UP" not in run(f"ip -n host{host} link show wire") for host in (0, 1)):
        time.sleep(0.02)


def run_rank(rank: int, hosts: int, variant: str, rows: list[str], folder: Path) -> None:
    import torch.distributed as dist
    from torch_rank import ROWS

    backend, is_pinned = VARIANTS[variant]
    with Path(f"/run/netns/host{rank % hosts}").open() as host:
        if ctypes.CDLL(None, use_errno=True).setns(host.fileno(), CLONE_NEWNET) != 0:
            raise OSError(ctypes.get_errno(), "cannot enter the host's network namespace")
    if is_pinned:
        os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[rank]])
    os.environ["GLOO_SOCKET_IFNAME"] = "lo" if hosts == 1 else "wire"
    timeout = timedelta(seconds=SECONDS)
    dist.init_process_group(backend, f"file://{folder}/store", timeout, 2, rank)
    seconds = {row: ROWS[row]() for row in rows}
    if rank == 0:
        (folder / "seconds").write_text(json.dumps(seconds))
    dist.destroy_process_group()


def measure(hosts: int, variant: str, rows: list[str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        fork = multiprocessing.get_context("fork")
        arguments = (hosts, variant, rows, Path(folder))
        ranks = [fork.Process(target=run_rank, args=(it, *arguments), daemon=True) for it in (0, 1)]
        for rank in ranks:
            rank.start()
        for rank in ranks:
            rank.join(SECONDS)
        if [rank.exitcode for rank in ranks] != [0, -9 if "killed-rank" in rows else 0]:
            sys.exit(f"the run of {variant} on {hosts} hosts failed")
        seconds: dict[str, float] = json.loads(Path(folder, "seconds").read_text())
        return seconds


def report(hosts: int, row: str, runs: dict[str, list[float]]) -> None:
    best = min("pinned", "free", key=lambda variant: median(runs[variant]))
    ratios = [ours / theirs for ours, theirs in zip(runs["selvedge"], runs[best], strict=True)]
    times = "".join(f"{median(runs[variant]) * 1e6:12.1f}" for variant in VARIANTS)
    line = (
        f"{hosts:5}  {row:19}{times}  {median(ratios):.3f} ({min(ratios):.3f} to {max(ratios):.3f})"
    )
    if target := TARGETS[hosts].get(row):
        line += f"  {target}, {'met' if median(ratios) <= target else 'missed'}"
    print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--rows", default="*", help="a pattern for the rows' names")
    parser.add_argument("--hosts", type=int, nargs="+", choices=(1, 2), default=[1, 2])
    options = parser.parse_args()
    if INSIDE not in os.environ:
        os.environ[INSIDE] = "1"
        os.execvp(UNSHARE[0], [*UNSHARE, sys.executable, *sys.argv])
    make_hosts()
    # One thread for each rank's arithmetic, as torchrun sets. Gloo does not encrypt either.
    os.environ["OMP_NUM_THREADS"] = "1"
    os.environ.setdefault("SELVEDGE_ENCRYPTION", "off")
    # The ranks are forked, so what is imported here they need not import.
    importlib.import_module("torch._dynamo")
    rows = fnmatch.filter(importlib.import_module("torch_rank").ROWS, options.rows)

    print("Times are in µs. The ratio is to the better Gloo: median (least to most), and target.")
    print(f"{'Hosts':7}{'Row':19}{'Selvedge':>12}{'Gloo pinned':>12}{'Gloo free':>12}  Ratio")
    for hosts in options.hosts:
        runs: dict[str, dict[str, list[float]]] = {row: defaultdict(list) for row in rows}
        order = [*VARIANTS]
        for _ in range(options.rounds):
            for variant in order:
                for row, seconds in measure(hosts, variant, rows).items():
                    runs[row][variant].append(seconds)
            order.append(order.pop(0))
        for row in rows:
            report(hosts, row, runs[row])


if __name__ == "__main__":
    main()
