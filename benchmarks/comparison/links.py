"""Shows which transports a run used, from what Selvedge logged."""

import re

from .errors import BenchmarkError

# For each medium, the transports that links may report.
MEDIA = {"shm": {"shm"}, "tcp": {"uring", "epoll"}, "verbs": {"verbs"}}


def check(log: str, medium: str) -> None:
    """Raises unless there were links between processes, and all were on that medium."""
    links = set(re.findall(r"linked to .*? by (\w+)", log)) - {"local"}
    if not links or not links <= MEDIA[medium]:
        raise BenchmarkError(f"expected links by {medium}, but found {links or 'none'}")
