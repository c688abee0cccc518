"""Whole programs, started as their users start them."""

import re
import shutil
import subprocess
from pathlib import Path

from .ranks import cannot_run, python

HERE = Path(__file__).parent
EXAMPLE = HERE.parents[1] / "examples" / "torch_training.py"

# Runs its arguments on each of two hosts. torchrun takes its options from PET_ variables too.
TWO_HOSTS = """
set -e
mount -t tmpfs tmpfs /run
unset SELVEDGE_KEY SELVEDGE_KEY_FILE SELVEDGE_DEVICES
for host in 0 1; do ip netns add host$host; done
ip link add wire netns host0 type veth peer name wire netns host1
for host in 0 1; do
    ip -n host$host address add 10.1.0.$((host + 1))/24 dev wire
    ip -n host$host link set lo up
    ip -n host$host link set wire up
done
for host in 0 1; do
    until ip -n host$host link show wire | grep -q 'state UP'; do sleep 0.02; done
done
export GLOO_SOCKET_IFNAME=wire
PET_NODE_RANK=1 ip netns exec host1 "$@" &
PET_NODE_RANK=0 ip netns exec host0 "$@"
wait $!
"""
UNSHARE = [
    "unshare",
    "--map-root-user",
    "--net",
    "--mount",
    "--pid",
    "--mount-proc",
    "--kill-child",
]


def test_torchrun_trains_the_example_across_two_hosts_with_no_key():
    if not shutil.which("ip") or subprocess.run([*UNSHARE, "true"], check=False).returncode:
        cannot_run("this needs `ip`, and the right to make namespaces")
    output, _ = python(
        *("-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"),
        *("--master-addr=10.1.0.1", EXAMPLE),
        before=[*UNSHARE, "sh", "-c", TWO_HOSTS, "sh"],
    )
    assert "The losses agree on 2 ranks." in output


def test_spawned_ranks_name_their_parent_as_tracer_and_exit_without_destroying(tmp_path):
    if not shutil.which("strace"):
        cannot_run("this needs strace")
    trace = tmp_path / "trace"
    strace = ["strace", "--follow-forks", "--seccomp-bpf", "--trace=prctl", f"--output={trace}"]
    output, errors = python(HERE / "spawned.py", tmp_path / "store", before=strace)
    parent, *sums = output.split()
    assert sums == ["2", "2"]
    assert "selvedge" not in errors
    assert re.findall(r"PR_SET_PTRACER, (\d+)", trace.read_text()) == [parent] * 2


def test_importing_pytorch_leaves_the_package_alone():
    program = """
import sys, torch.distributed as dist
print(any(name.startswith("selvedge") for name in sys.modules))
print(dist.is_backend_available("selvedge"), dist.get_default_backend_for_device("cpu"))
"""
    assert python("-c", program)[0].split() == ["False", "True", "gloo"]


def test_a_close_that_fails_at_exit_skips_no_other_group_and_no_thread():
    program = """
import atexit, threading
atexit.register(lambda: print([it.name for it in threading.enumerate()]))
from selvedge.torch import process, threads

class Failing:
    def close(self):
        print("closed")
        raise OSError("a message may be lost")

process.acquire(Failing())
process.acquire(Failing())
threads.Lane().add(int, int)
"""
    output, errors = python("-c", program)
    assert output.split() == ["closed", "closed", "['MainThread']"]
    assert "a message may be lost" in errors
