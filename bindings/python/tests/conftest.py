import subprocess
import sys
import textwrap
from types import SimpleNamespace

import pytest
import selvedge


@pytest.fixture(params=["shm", "tcp"])
def pair(request):
    """Two linked workers: `a` and `b`, with `to_b` and `to_a`."""
    with (
        selvedge.Worker(transports=request.param, devices="lo") as a,
        selvedge.Worker(transports=request.param, devices="lo") as b,
    ):
        to_b = a.peer(b.address)
        to_b.connect(timeout=30)
        yield SimpleNamespace(a=a, b=b, to_b=to_b, to_a=b.peer(a.address), via=request.param)


@pytest.fixture
def script(tmp_path):
    """Starts a Python program whose output can be read. It is killed if it outlasts the test."""
    started = []

    def start(text, *arguments, **options):
        path = tmp_path / f"script{len(started)}.py"
        path.write_text(textwrap.dedent(text))
        command = [sys.executable, "-u", path, *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(command, **pipes, **options))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
