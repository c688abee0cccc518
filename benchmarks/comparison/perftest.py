"""Runs `ib_send_lat` and `ib_read_bw`, which show what bare verbs can do."""

import re

from . import pair
from .contender import Contender
from .errors import BenchmarkError
from .pace import paced
from .workload import WINDOW, Cpus, Test, Workload, positive_figure

PROGRAMS = {Test.LATENCY: "ib_send_lat", Test.BANDWIDTH: "ib_read_bw"}
ATTEMPTS = 3
# What it says if it was disturbed while it measured the clock's rate.
UNSTEADY_CLOCK = "Correlation coefficient"


def contenders(workload: Workload, cpus: Cpus) -> list[Contender]:
    def run(iterations: int) -> float:
        server, client = pair.pinned(_command(workload, iterations), cpus)
        for _ in range(ATTEMPTS - 1):
            try:
                return parse_message_rate(pair.run(server, client), workload)
            except BenchmarkError as error:
                if not isinstance(error, NoFigureError) and UNSTEADY_CLOCK not in str(error):
                    raise
        return parse_message_rate(pair.run(server, client), workload)

    return [paced(f"perftest {PROGRAMS[workload.test]}", workload, run)]


def _command(workload: Workload, iterations: int) -> list[str]:
    adapter = workload.adapter
    assert adapter is not None
    command = [PROGRAMS[workload.test], "--ib-dev", adapter.name, "--ib-port", str(adapter.port)]
    command += ["--size", str(workload.size), "--iters", str(iterations), "--CPU-freq"]
    if workload.test is Test.LATENCY:
        return [*command, "--output", "latency"]
    command += ["--tx-depth", str(WINDOW), "--noPeak"]
    return [*command, "--report_gbits", "--output", "bandwidth"]


class NoFigureError(BenchmarkError):
    """The program succeeded with a figure such as `inf`, for want of the clock's rate."""


def parse_message_rate(output: str, workload: Workload) -> float:
    """Messages a second, from the mean half round trip in µs or from 1e9 bits a second."""
    results = re.findall(r"^\s*(-?(?:[\d.]+|inf|nan))\s*$", output, re.MULTILINE)
    if len(results) != 1:
        program = PROGRAMS[workload.test]
        raise BenchmarkError(f"expected one result from {program}, but got {output!r}")
    try:
        figure = positive_figure(results[0])
    except BenchmarkError as error:
        raise NoFigureError(str(error)) from None
    return 1e6 / figure if workload.test is Test.LATENCY else figure * 1e9 / 8 / workload.size
