"""Swaps the ranks' addresses through PyTorch's store.

A store outlives a group: after `destroy_process_group`, or a restart by `torchrun`, the same keys
come round again with dead addresses in them. So rank 0 opens each round under a random name, and a
rank accepts only a table that has its own new entry.
"""

import secrets
import time
from collections.abc import Iterator

from torch._C._distributed_c10d import Store
from torch.distributed import DistStoreError

ROUND = "selvedge/round"
LONGEST_PAUSE = 0.25


def exchange(store: Store, rank: int, size: int, entry: str, timeout: float) -> list[str]:
    """Gives every rank's entry. An entry is one line, which no earlier round has had."""
    if rank == 0:
        return _collect(store, size, entry, timeout)
    return _contribute(store, rank, entry, timeout)


def _collect(store: Store, size: int, entry: str, timeout: float) -> list[str]:
    name = f"selvedge/{secrets.token_hex(8)}"
    store.set(ROUND, name)
    keys = [f"{name}/{rank}" for rank in range(1, size)]
    for _ in _attempts(timeout):
        if not keys or store.check(keys):
            table = [entry, *(store.get(key).decode() for key in keys)]
            store.set(f"{name}/table", "\n".join(table))
            return table
    missing = [str(rank) for rank, key in enumerate(keys, 1) if not store.check([key])]
    raise _absent(f"its rank {', '.join(missing)}", timeout)


def _contribute(store: Store, rank: int, entry: str, timeout: float) -> list[str]:
    joined = None
    for _ in _attempts(timeout):
        # Read before the table, so that a round which has ended is not left for the next one.
        latest = store.get(ROUND).decode() if store.check([ROUND]) else None
        if joined is not None and store.check([f"{joined}/table"]):
            table = store.get(f"{joined}/table").decode().split("\n")
            if table[rank : rank + 1] == [entry]:
                return table
        if latest != joined:
            joined = latest
            store.set(f"{joined}/{rank}", entry)
    raise _absent("its rank 0, or a rank that rank 0 waits for,", timeout)


def _attempts(timeout: float) -> Iterator[None]:
    """Polls, since the store cannot wait for a key to change, and its waits ignore Ctrl-C."""
    start = time.monotonic()
    yield
    while (elapsed := time.monotonic() - start) < timeout:
        time.sleep(min(0.0002 + elapsed / 10, LONGEST_PAUSE))
        yield


def _absent(who: str, timeout: float) -> DistStoreError:
    return DistStoreError(
        f"selvedge: cannot form the group: {who} did not come within the timeout of {timeout:g} s; "
        "check that every rank has started, and makes its groups in the same order"
    )
