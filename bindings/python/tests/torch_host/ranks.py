"""Runs a test's body on several ranks, each a process of its own."""

import importlib
import importlib.util
import multiprocessing
import multiprocessing.connection
import os
import signal
import subprocess
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import pytest

SECONDS = 60
ENVIRONMENT = {"OMP_NUM_THREADS": "1", "SELVEDGE_DEVICES": "lo", "GLOO_SOCKET_IFNAME": "lo"}


def cannot_run(reason):
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason, allow_module_level=True)


if importlib.util.find_spec("torch") is None:
    cannot_run("PyTorch is not installed")

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402

_context = multiprocessing.get_context("forkserver")
# Importing takes seconds, so the ranks are forked from a process that has done it.
_context.set_forkserver_preload(["pytest", "torch._dynamo", "torch.distributed.fsdp"])
_folder = None


def on_ranks(size, *, killed=(), backend="selvedge"):
    """The body gets its rank. With no `backend` it makes the default group itself."""

    def decorate(body):
        def test():
            with tempfile.TemporaryDirectory() as folder:
                codes = _run(size, (body.__module__, body.__name__, size, backend, folder))
            assert codes == [-signal.SIGKILL if rank in killed else 0 for rank in range(size)]

        test.body = body
        return test

    return decorate


def _run(size, arguments):
    ranks = [_context.Process(target=_rank, args=(rank, *arguments)) for rank in range(size)]
    deadline = time.monotonic() + SECONDS
    try:
        for rank in ranks:
            rank.start()
        while running := [rank.sentinel for rank in ranks if rank.exitcode is None]:
            has_failed = any(rank.exitcode == 1 for rank in ranks)
            left = deadline - time.monotonic()
            if has_failed or not multiprocessing.connection.wait(running, left):
                break
        return [rank.exitcode for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
            rank.join()
        print(Path(arguments[-1], "log").read_text())


def _rank(rank, module, name, size, backend, folder):
    global _folder
    _folder = folder
    os.dup2(os.open(f"{folder}/log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    os.environ.update(ENVIRONMENT)
    torch.set_num_threads(1)
    if backend:
        init(rank, size, backend=backend)
    getattr(importlib.import_module(module), name).body(rank)
    if dist.is_initialized():
        dist.destroy_process_group()


def store(name="store"):
    """The same store on every rank. It also lets them wait for each other without a group."""
    return dist.FileStore(f"{_folder}/{name}", -1)


def init(rank, size, *, backend="selvedge", seconds=SECONDS):
    timeout = timedelta(seconds=seconds)
    dist.init_process_group(backend, store=store(), rank=rank, world_size=size, timeout=timeout)


def meet(name, rank, ranks):
    shared = store("meetings")
    shared.set(f"{name}/{rank}", "")
    shared.wait([f"{name}/{other}" for other in ranks])


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def python(*arguments, before=()):
    """Runs the interpreter, which must succeed, and gives its output and its errors."""
    command = [*before, sys.executable, *map(str, arguments)]
    with subprocess.Popen(
        command,
        env=os.environ | ENVIRONMENT,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            output, errors = process.communicate(timeout=SECONDS)
        except BaseException:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    assert process.returncode == 0, output + errors
    return output, errors
