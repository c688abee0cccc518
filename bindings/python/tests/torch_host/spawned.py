"""Two ranks under `mp.spawn`, which exit with their group up and a future unfinished."""

import os
import sys

import torch
import torch.distributed as dist


def main(rank, store):
    dist.init_process_group("selvedge", f"file://{store}", rank=rank, world_size=2)
    dist.irecv(torch.ones(1), 1 - rank).get_future()
    dist.all_reduce(tensor := torch.tensor(1), async_op=True).get_future().wait()
    os.write(1, b"%d\n" % tensor.item())


if __name__ == "__main__":
    print(os.getpid(), flush=True)
    torch.multiprocessing.spawn(main, (sys.argv[1],), nprocs=2)
