"""Runs UCX's own benchmark, `ucx_perftest`."""

import csv
import socket
import time
from pathlib import Path

from . import processes
from .contender import Contender
from .errors import BenchmarkError
from .installation import OPENMPI_ENVIRONMENT
from .workload import PEER_SECONDS, Cpus, Medium, Test, Workload, positive_figure

# Also for the MPIs, when they run on UCX.
UCX_SETTINGS = {
    Medium.SHM: {"UCX_TLS": "sm,self", "UCX_NET_DEVICES": "lo"},
    Medium.TCP: {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "lo"},
}

WINDOW = 64
PILOT_ITERATIONS = 20_000
PILOT_BYTES = 256 << 20
TCP_LISTEN_STATE = "0A"


def contenders(workload: Workload, cpus: Cpus) -> list[Contender]:
    perftest = Perftest(workload, cpus)
    return [Contender("ucx", perftest.measure, perftest.calibrate)]


class Perftest:
    """ucx_perftest takes a count and not a time, so each run's speed sets the next one's count."""

    def __init__(self, workload: Workload, cpus: Cpus) -> None:
        self._workload = workload
        self._cpus = cpus
        self._iterations = max(1, min(PILOT_ITERATIONS, PILOT_BYTES // max(1, workload.size)))

    def calibrate(self) -> None:
        self.measure()

    def measure(self) -> float:
        messages_per_second = parse_message_rate(self._run())
        messages_per_iteration = 2 if self._workload.test is Test.LATENCY else 1
        self._iterations = max(
            WINDOW, round(PEER_SECONDS * messages_per_second / messages_per_iteration)
        )
        return self._workload.value_at(messages_per_second)

    def _run(self) -> str:
        program = OPENMPI_ENVIRONMENT.prefix / "bin" / "ucx_perftest"
        settings = UCX_SETTINGS[self._workload.medium]
        port = _free_port()
        server = [str(program), "-p", str(port), "-c", str(self._cpus[0])]
        client = [str(program), "127.0.0.1", "-p", str(port), "-c", str(self._cpus[1])]
        with processes.start(server, settings) as job:
            _wait_until_listening(job, port)
            output = processes.run([*client, *self._test_options()], settings)
            job.finish()
        return output

    def _test_options(self) -> list[str]:
        is_latency = self._workload.test is Test.LATENCY
        test = ["-t", "tag_lat"] if is_latency else ["-t", "tag_bw", "-O", str(WINDOW)]
        counts = ["-n", str(self._iterations), "-w", str(self._iterations // 4 + 1)]
        final_csv_only = ["-f", "-v"]
        return [*test, "-s", str(self._workload.size), *counts, *final_csv_only]


def parse_message_rate(output: str) -> float:
    """Messages a second over the whole run, counting a round trip as two.

    The other overall columns say the same less well: latency is rounded to a nanosecond, and
    bandwidth is in units of 2**20 bytes.
    """
    # UCX logs its warnings to standard output, each starting with a bracketed time.
    lines = [line for line in output.splitlines() if line.count(",") and not line.startswith("[")]
    results = list(csv.DictReader(lines))
    if len(results) != 1 or "overall_mr" not in results[0]:
        raise BenchmarkError(f"expected one result from ucx_perftest, but got {output!r}")
    return positive_figure(results[0]["overall_mr"])


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _wait_until_listening(server: processes.Job, port: int) -> None:
    deadline = time.monotonic() + processes.TIMEOUT_SECONDS
    while not _is_listening(port):
        if server.process.poll() is not None or time.monotonic() > deadline:
            raise server.error("never listened")
        time.sleep(0.005)


def _is_listening(port: int) -> bool:
    # Not by connecting, because the server accepts only once.
    sockets = (line.split() for line in Path("/proc/self/net/tcp").read_text().splitlines())
    return any(
        local.endswith(f":{port:04X}") and state == TCP_LISTEN_STATE
        for _, local, _, state, *_ in sockets
    )
