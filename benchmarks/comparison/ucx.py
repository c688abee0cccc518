"""Runs UCX's own benchmark, `ucx_perftest`, and native/exchanges.c on UCP."""

import csv
from functools import cache, partial
from pathlib import Path

from . import exchanges, pair
from .contender import Contender
from .errors import BenchmarkError
from .installation import OPENMPI_ENVIRONMENT
from .pace import paced
from .workload import WINDOW, Cpus, Medium, Test, Workload, positive_figure

# Also for the MPIs, when they run on UCX.
UCX_SETTINGS = {
    Medium.SHM: {"UCX_TLS": "sm,self", "UCX_NET_DEVICES": "lo"},
    Medium.TCP: {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "lo"},
}

TESTS = {
    Test.LATENCY: "tag_lat",
    Test.RATE: "tag_bw",
    Test.BANDWIDTH: "tag_bw",
    Test.PUT_RATE: "ucp_put_bw",
    Test.ATOMIC_RATE: "ucp_fadd",
}
# The most operations in flight, for each variant. Which suits a one-sided test depends on the path.
ONE_SIDED_WINDOWS = {"ucx window 1": 1, f"ucx window {WINDOW}": WINDOW, "ucx window 4096": 4096}

# Below this many messages a second, the time of one is printed more exactly than their rate.
SLOW_RATE = 30_000


def contenders(directory: Path, workload: Workload, cpus: Cpus) -> list[Contender]:
    # It has no other pattern, and takes too long to start for each point of a curve.
    found = [] if workload.pattern or workload.is_brief else _perftest(workload, cpus)
    if (workload.test.is_tagged or workload.pattern) and workload.adapter is None:
        sleeps = {"SLEEPS": "1"} if workload.pattern == "waking" else {}
        command = [_build_exchanges(directory)]
        settings = {**_settings(workload), **sleeps, "RANKS": str(workload.ranks)}
        found.append(exchanges.contender("ucx exchanges", workload, cpus, command, settings))
    return found


@cache
def _build_exchanges(directory: Path) -> Path:
    include, lib = (OPENMPI_ENVIRONMENT.prefix / name for name in ("include", "lib"))
    return exchanges.build(
        "on_ucx.h", directory / "on_ucx", include, lib, "-lucp", "-lucs", "-pthread"
    )


def _perftest(workload: Workload, cpus: Cpus) -> list[Contender]:
    program = OPENMPI_ENVIRONMENT.prefix / "bin" / "ucx_perftest"
    server, client = ([str(program), "-c", str(cpu)] for cpu in cpus)

    def run(window: int, iterations: int) -> float:
        options = _test_options(workload, window, iterations)
        return parse_message_rate(pair.run(server, [*client, *options], _settings(workload)))

    is_one_sided = workload.test in (Test.PUT_RATE, Test.ATOMIC_RATE)
    windows = ONE_SIDED_WINDOWS if is_one_sided else {"ucx": WINDOW}
    return [paced(name, workload, partial(run, window)) for name, window in windows.items()]


def _settings(workload: Workload) -> dict[str, str]:
    if (adapter := workload.adapter) is None:
        return UCX_SETTINGS[workload.medium]
    # `rc` adds the transports that drive a vendor's hardware directly, which are faster.
    transports = "rc_verbs,ud_verbs" if adapter.is_emulated else "rc"
    return {"UCX_TLS": transports, "UCX_NET_DEVICES": adapter.port_name}


def _test_options(workload: Workload, window: int, iterations: int) -> list[str]:
    test = ["-t", TESTS[workload.test], *([] if workload.test.is_latency else ["-O", str(window)])]
    counts = ["-n", str(iterations), "-w", str(iterations // 4 + 1)]
    final_csv_only = ["-f", "-v"]
    return [*test, "-s", str(workload.size), *counts, *final_csv_only]


def parse_message_rate(output: str) -> float:
    """Messages a second over the whole run, counting a round trip as two.

    The rate is rounded to a whole number and the latency to a nanosecond, so the finer is taken.
    """
    # UCX logs its warnings to standard output, each starting with a bracketed time.
    lines = [line for line in output.splitlines() if line.count(",") and not line.startswith("[")]
    results = list(csv.DictReader(lines))
    if len(results) != 1 or "overall_mr" not in results[0]:
        raise BenchmarkError(f"expected one result from ucx_perftest, but got {output!r}")
    rate = positive_figure(results[0]["overall_mr"])
    return rate if rate >= SLOW_RATE else 1e6 / positive_figure(results[0].get("overall_lat"))
