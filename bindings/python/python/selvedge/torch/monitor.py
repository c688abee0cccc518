"""`monitored_barrier`: every rank reports to rank 0, which names those that did not.

Its errors begin as Gloo's do, since programs look for those words.
"""

from contextlib import suppress

from torch.distributed import DistBackendError

from .. import errors
from .group import MONITOR_CHANNEL, Group

# How long rank 0 tries to tell the others of a failure.
VERDICT_SECONDS = 1.0


def barrier(group: Group, timeout: float, wait_all_ranks: bool) -> None:
    group.check_open()
    # Numbered, so that a report that came too late does not count for the next one.
    group.monitored_barriers += 1
    if group.rank == 0:
        _judge(group, group.monitored_barriers, timeout, wait_all_ranks)
    else:
        _report(group, group.monitored_barriers, timeout)


def _report(group: Group, number: int, timeout: float) -> None:
    # Rank 0 may come late itself, and then needs its whole timeout to find who is missing.
    patience = group.timeout + timeout
    judge = group.peer(0)
    try:
        tag = group.tag(0, number)
        group.wait_for(judge.send_async(b"", tag, channel=MONITOR_CHANNEL, timeout=patience))
        tag = group.tag(group.rank, number)
        verdict = judge.receive_async(tag, channel=MONITOR_CHANNEL, timeout=patience)
        cause = group.wait_for(verdict).data.decode(errors="replace")
    except errors.Error as error:
        cause = str(group.failure("it", error, 0))
    if cause:
        raise DistBackendError(
            f"Rank {group.rank} successfully reached monitoredBarrier, but received errors while "
            f"waiting for send/recv from rank 0: {cause}"
        )


def _judge(group: Group, number: int, timeout: float, wait_all_ranks: bool) -> None:
    verdict = _collect(group, number, timeout, wait_all_ranks)
    sends = [
        group.peer(rank).send_async(
            verdict.encode(),
            group.tag(rank, number),
            channel=MONITOR_CHANNEL,
            timeout=VERDICT_SECONDS if verdict else group.timeout,
        )
        for rank in range(1, group.size)
    ]
    for send in sends:
        # That rank has been named already, or else it passed and the next call will miss it.
        with suppress(errors.Error):
            group.wait_for(send)
    if verdict:
        raise DistBackendError(verdict)


def _collect(group: Group, number: int, timeout: float, wait_all_ranks: bool) -> str:
    """Gives what went wrong, or nothing."""
    if timeout <= 0 and group.size > 1:
        return "Rank 0 timed out in monitoredBarrier after 0 ms; give it a longer timeout"
    tag = group.tag(0, number)
    reports = {
        rank: group.peer(rank).receive_async(tag, channel=MONITOR_CHANNEL, timeout=timeout)
        for rank in range(1, group.size)
    }
    failed = f"failed to pass monitoredBarrier in {timeout * 1000:.0f} ms"
    missing = []
    for rank, report in reports.items():
        try:
            group.wait_for(report)
        except errors.Error as error:
            if not wait_all_ranks:
                return f"Rank {rank} {failed}: {group.failure('the barrier', error, rank)}"
            missing.append(str(rank))
    return f"Ranks {', '.join(missing)} {failed}; see their logs" if missing else ""
