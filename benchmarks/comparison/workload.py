"""What is measured, in terms that Selvedge and every peer share."""

import math
import re
from dataclasses import dataclass
from enum import StrEnum

from .adapter import Adapter
from .errors import BenchmarkError

# Short, because the latency between two cores can drift severalfold within minutes.
PEER_SECONDS = 0.2
# For each of the curves' many points.
BRIEF_SECONDS = 0.04
# The most messages in flight.
WINDOW = 64

Cpus = tuple[int, int]


class Test(StrEnum):
    """The values are the names that `selvedge bench` takes, for the tests that it has."""

    LATENCY = "tag-lat"
    RATE = "tag-rate"
    BANDWIDTH = "tag-bw"
    ACTIVE_LATENCY = "am-lat"
    ACTIVE_RATE = "am-rate"
    STREAM_LATENCY = "stream-lat"
    STREAM_BANDWIDTH = "stream-bw"
    ENGINE_LATENCY = "engine-lat"
    OVERLAP = "overlap"
    PUT_RATE = "put-rate"
    ATOMIC_RATE = "atomic-rate"
    BARRIER = "barrier"
    LAUNCH = "launch"
    MPJ_LATENCY = "mpj-lat"
    MPJ_BANDWIDTH = "mpj-bw"
    SOCKET_LATENCY = "socket-lat"
    SOCKET_BANDWIDTH = "socket-bw"
    RMI_LATENCY = "rmi-lat"
    MEMORY_PEAK = "memory-peak"
    MEMORY_LEFT = "memory-left"

    @property
    def unit(self) -> str:
        units = {
            "lat": "ns",
            "rate": "M/s",
            "bw": "GB/s",
            "overlap": "%",
            "peak": "MB",
            "left": "MB",
        }
        return {**units, "barrier": "ns", "launch": "ms"}[self.split("-")[-1]]

    @property
    def is_latency(self) -> bool:
        return self.unit in ("ns", "ms")

    @property
    def is_memory(self) -> bool:
        return self.unit == "MB"

    @property
    def less_is_better(self) -> bool:
        return self.is_latency or self.is_memory

    @property
    def is_tagged(self) -> bool:
        return self in (Test.LATENCY, Test.RATE, Test.BANDWIDTH)

    @property
    def is_job(self) -> bool:
        return self in (Test.BARRIER, Test.LAUNCH)

    @property
    def is_mpj(self) -> bool:
        return self in (Test.MPJ_LATENCY, Test.MPJ_BANDWIDTH)

    @property
    def has_peers(self) -> bool:
        return self not in (Test.ENGINE_LATENCY, Test.OVERLAP) and not self.is_memory


ACTIVE = Test.ACTIVE_LATENCY, Test.ACTIVE_RATE


class Medium(StrEnum):
    SHM = "shm"
    TCP = "tcp"
    VERBS = "verbs"


@dataclass(frozen=True)
class Workload:
    medium: Medium
    test: Test
    size: int
    # For verbs, once the machine that measures has found it.
    adapter: Adapter | None = None
    ranks: int = 2
    # As native/exchanges.c takes them. With no pattern, the test says which.
    pattern: str | None = None
    memory: str = "warm"
    is_brief: bool = False
    seconds: float = PEER_SECONDS

    @property
    def is_crowded(self) -> bool:
        return self.ranks > 2

    @property
    def polls(self) -> bool:
        """Whether two pinned processes poll throughout, so that idle CPUs are no part of it."""
        sleeps = self.pattern == "waking" or self.is_crowded or self.medium is Medium.VERBS
        return not sleeps and (self.test.is_tagged or self.test in (*ACTIVE, Test.BARRIER))

    def value_at(self, messages_per_second: float) -> float:
        """Converts to the test's unit. A round trip is two messages, and a GB is 1e9 bytes."""
        return {
            "ns": 1e9 / messages_per_second,
            "ms": 1e3 / messages_per_second,
            "M/s": messages_per_second / 1e6,
            "GB/s": messages_per_second * self.size / 1e9,
        }[self.test.unit]


def positive_figure(figure: object) -> float:
    """Reads a figure that a program printed, refusing any that would make a ratio meaningless."""
    try:
        value = float(str(figure))
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise BenchmarkError(f"expected a positive figure, but got {figure!r}")
    return value


def parse_message_rate(output: str) -> float:
    """Messages a second, counting a round trip as two."""
    results = re.findall(r"^messages=(\S+) seconds=(\S+)$", output, re.MULTILINE)
    if len(results) != 1:
        raise BenchmarkError(f"expected one line of messages and seconds, but got {output!r}")
    messages, seconds = results[0]
    return positive_figure(messages) / positive_figure(seconds)
