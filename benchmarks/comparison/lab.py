"""The emulated machine with Soft-RoCE devices that scripts/rdma-lab boots."""

import os
import shlex
import subprocess
from pathlib import Path

from .building import CHECKOUT
from .processes import Command

DEVICE = "rxe0"
SECONDS = 3600
# The guest's folder whose contents come back, as a word of its shell.
OUT = '"$LAB_OUT"'


def is_entered() -> bool:
    return "RDMA_LAB" in os.environ


def quote(command: Command) -> str:
    return shlex.join(map(str, command))


def run(script: str, out: Path, cpus: int) -> int:
    """Gives the shell script's exit status. Its output goes to our standard error."""
    environment = {"LAB_SECONDS": str(SECONDS), **os.environ}
    environment |= {"LAB_OUT": str(out), "LAB_CPUS": str(cpus)}
    command = [str(CHECKOUT / "scripts" / "rdma-lab"), script]
    with subprocess.Popen(command, env=environment, stdout=2) as lab:
        try:
            return lab.wait()
        finally:
            # Killing the script would leave its guest running.
            lab.terminate()
