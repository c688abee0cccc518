"""Trains a small model on Selvedge and again on Gloo, and checks that the losses agree.

torchrun --nproc-per-node 2 torch_training.py
"""

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

STEPS = 100


def train(group: dist.ProcessGroup | None) -> torch.Tensor:
    """Fits a curve, of which each rank sees its own points. Gives each step's mean loss."""
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(2, 64), nn.Tanh(), nn.Linear(64, 1))
    model = DistributedDataParallel(network, process_group=group)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)

    torch.manual_seed(1 + dist.get_rank())
    losses = torch.empty(STEPS)
    for step in range(STEPS):
        points = torch.randn(128, 2)
        loss = nn.functional.mse_loss(model(points), points.sum(1, keepdim=True).sin())
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        losses[step] = loss.detach()
    dist.all_reduce(losses, dist.ReduceOp.AVG, group)
    return losses


def main() -> None:
    dist.init_process_group("selvedge")
    ours = train(dist.group.WORLD)
    gloo = dist.new_group(backend="gloo")
    assert isinstance(gloo, dist.ProcessGroup), "every rank is a member"
    gloos = train(gloo)
    # With more than two ranks the backends add in different orders, and so round differently.
    torch.testing.assert_close(ours, gloos, rtol=1e-3, atol=1e-5)
    if dist.get_rank() == 0:
        for name, losses in ("Selvedge", ours), ("Gloo", gloos):
            print(f"On {name} the loss fell from {losses[0]:.6f} to {losses[-1]:.6f}.")
        print(f"The losses agree on {dist.get_world_size()} ranks.")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
