"""Times programs that take a count and not a time: each run's speed sets the next one's count."""

from collections.abc import Callable

from .contender import Contender
from .workload import WINDOW, Medium, Workload

# The most iterations and bytes of a first run. Emulated verbs is a hundred times slower.
PILOT = 20_000, 256 << 20
SHORT_PILOT = 200, 8 << 20


def paced(name: str, workload: Workload, run: Callable[[int], float]) -> Contender:
    """`run` does so many iterations and gives the messages a second."""
    is_slow = workload.medium is Medium.VERBS or workload.is_brief
    most, most_bytes = SHORT_PILOT if is_slow else PILOT
    iterations = max(1, min(most, most_bytes // max(1, workload.size)))

    def measure() -> float:
        nonlocal iterations
        messages_per_second = run(iterations)
        messages_per_iteration = 2 if workload.test.is_latency and not workload.test.is_job else 1
        fitting = round(workload.seconds * messages_per_second / messages_per_iteration)
        iterations = max(2 if workload.is_brief else WINDOW, fitting)
        return workload.value_at(messages_per_second)

    def calibrate() -> None:
        measure()

    return Contender(name, measure, calibrate)
