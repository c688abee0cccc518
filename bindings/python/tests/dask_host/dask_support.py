"""What the tests of the Dask backend share. Every wait is bounded, and none is a measurement."""

import asyncio
import contextlib
import functools
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

PATIENCE = 60
LOOPBACK = "selvedge://127.0.0.1"
KEY = "a-key-that-no-log-may-show"


def cannot_run(reason):
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason, allow_module_level=True)


def need(*modules):
    for module in modules:
        try:
            __import__(module)
        except ImportError as error:
            cannot_run(f"{error}; pip install {module}")


def in_loop(test):
    """Runs an async test in an event loop of its own."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(asyncio.wait_for(test(*args, **kwargs), PATIENCE))

    return run


async def until(condition):
    while not condition():
        await asyncio.sleep(0.005)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never came to hold"
        time.sleep(0.02)


async def echo(comm):
    with contextlib.suppress(OSError):
        while True:
            await comm.write(await comm.read())


@contextlib.asynccontextmanager
async def pair(address=LOOPBACK, **options):
    """The two ends of a comm whose listener has stopped."""
    from distributed.comm import connect, listen

    accepted = asyncio.Queue()
    async with listen(address, accepted.put, **options) as listener:
        near = await connect(listener.contact_address, **options)
        far = await accepted.get()
    try:
        yield near, far
    finally:
        near.abort()
        far.abort()


class Program:
    """A Python process, in a group of its own so that its children end with it."""

    def __init__(self, *arguments, inside=(), **environment):
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [*inside, sys.executable, "-u", *map(str, arguments)],
            env=os.environ | environment,
            cwd=Path(__file__).parent,
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    @property
    def output(self):
        return os.pread(self._output.fileno(), 1 << 22, 0).decode(errors="replace")

    def line_with(self, text):
        def find():
            has_exited = self.process.poll() is not None
            lines = [line for line in self.output.split("\n")[:-1] if text in line]
            assert lines or not has_exited, self.output
            return lines

        wait_until(find)
        return find()[0]

    def finish(self, status=0):
        assert self.process.wait(PATIENCE) == status, self.output
        return self.output

    def end(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
        # Pytest shows this if the test has failed.
        print(self.process.args, self.output, sep="\n")
        self._output.close()
