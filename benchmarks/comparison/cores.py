"""Holds the two cores at one distance, on a virtual machine whose host moves them.

A host places a virtual CPU afresh when it wakes, near the other or far from it, and every figure
then changes severalfold. So the CPUs are kept awake, and sleep only to get the other distance.
"""

import math
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from enum import StrEnum
from functools import cache
from pathlib import Path

from . import processes
from .building import COMPILER, SOURCES
from .contender import Contender
from .workload import Cpus, Workload, parse_message_rate

SURVEY_SECONDS = 20.0
# The host has two distances if journeys differ by this factor.
APART = 2.5
STRAYS = 4
NAP_SECONDS = 0.02


class Distance(StrEnum):
    NEAR = "near"
    FAR = "far"


@cache
def _build(directory: Path) -> Path:
    processes.run([*COMPILER, SOURCES / "cores.c", "-pthread", "-o", directory / "cores"])
    return directory / "cores"


def _seconds_each(directory: Path, job: str, *words: object) -> float:
    return 1 / parse_message_rate(processes.run([_build(directory), job, *map(str, words)]))


def limit_contenders(directory: Path, workload: Workload, cpus: Cpus) -> list[Contender]:
    """One copy, of which each core does half in its own cache. Latency adds a line's journey."""

    def measure() -> float:
        seconds = _seconds_each(directory, "copy", *cpus, workload.size, workload.seconds / 4)
        if workload.test.is_latency:
            seconds += _seconds_each(directory, "trip", *cpus)
        return workload.value_at(1 / seconds)

    return [Contender("copy", measure)]


def line_contenders(directory: Path, workload: Workload, cpus: Cpus) -> list[Contender]:
    """One cache line's journey from core to core."""
    return [
        Contender("line", lambda: workload.value_at(1 / _seconds_each(directory, "trip", *cpus)))
    ]


def dividing_line(journeys: list[float]) -> float | None:
    """What divides near from far, unless the journeys are all alike but for a few strays."""
    ordered = sorted(journeys)
    if len(ordered) <= STRAYS:
        return None
    near, far = ordered[STRAYS], ordered[-1 - STRAYS]
    return math.sqrt(near * far) if far >= APART * near else None


class Cores:
    def __init__(self, directory: Path, cpus: Cpus) -> None:
        self._directory = directory
        self._cpus = cpus
        self._holders: list[processes.Job] = []
        self._line: float | None = None
        self._is_surveyed = False

    def _journey(self) -> float:
        return _seconds_each(self._directory, "trip", *self._cpus)

    def nap(self) -> None:
        for holder in self._holders:
            holder.process.send_signal(signal.SIGSTOP)
        try:
            time.sleep(NAP_SECONDS)
        finally:
            for holder in self._holders:
                holder.process.send_signal(signal.SIGCONT)

    def distances(self) -> list[Distance | None]:
        """Both, or on a steady machine only None."""
        if not self._is_surveyed:
            self._is_surveyed = True
            journeys, deadline = [], time.monotonic() + SURVEY_SECONDS
            while self._line is None and time.monotonic() < deadline:
                self.nap()
                journeys.append(self._journey())
                self._line = dividing_line(journeys)
        return [None] if self._line is None else list(Distance)

    @contextmanager
    def awake(self) -> Iterator[None]:
        with ExitStack() as stack:
            commands = ([str(_build(self._directory)), "hold", str(cpu)] for cpu in self._cpus)
            self._holders = [stack.enter_context(processes.start(each)) for each in commands]
            stack.callback(self._holders.clear)
            yield

    def distance(self) -> Distance | None:
        if self._line is None or not self._holders:
            return None
        return Distance.FAR if self._journey() > self._line else Distance.NEAR
