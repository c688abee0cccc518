"""Runs programs under a time limit, and leaves none of their processes behind."""

import os
import select
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from .errors import BenchmarkError

TIMEOUT_SECONDS = 60.0
GRACE_SECONDS = 3.0
LINES_SHOWN_ON_FAILURE = 12

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Job:
    command: list[str]
    process: subprocess.Popen[bytes]
    stdout: IO[bytes]
    stderr: IO[bytes]

    def finish(self, timeout: float = TIMEOUT_SECONDS) -> str:
        """Waits for the program to succeed, and returns its standard output."""
        # `Popen.wait` with a limit polls, and would add up to 50 ms to a run that is timed.
        if self.process.poll() is None:
            with os.fdopen(os.pidfd_open(self.process.pid), "rb", buffering=0) as end:
                if not select.select([end], [], [], timeout)[0]:
                    raise self.error(f"did not finish within {timeout:g} s")
        status = self.process.wait()
        if status < 0:
            raise self.error(f"was ended by signal {-status}")
        if status > 0:
            raise self.error(f"exited with status {status}")
        return _contents(self.stdout)

    def output(self) -> str:
        """All that it has written so far, standard output first."""
        return _contents(self.stdout) + _contents(self.stderr)

    def error(self, what_happened: str) -> BenchmarkError:
        output = self.output().splitlines()
        headline = f"`{shlex.join(self.command)}` {what_happened}"
        return BenchmarkError("\n    ".join([headline, *output[-LINES_SHOWN_ON_FAILURE:]]))


@contextmanager
def start(command: Command, environment: Mapping[str, str] | None = None) -> Iterator[Job]:
    """Starts a program in a process group of its own, which ends with the `with` block."""
    words = [str(word) for word in command]
    # Files, because a pipe can fill, or be held open by a child after the program has gone.
    with tempfile.TemporaryFile("a+b") as stdout, tempfile.TemporaryFile("a+b") as stderr:
        try:
            process = subprocess.Popen(
                words,
                env={**os.environ, **(environment or {})},
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        except OSError as error:
            raise BenchmarkError(f"cannot run {words[0]}: {error.strerror}") from None
        try:
            yield Job(words, process, stdout, stderr)
        finally:
            _end_group(process)


def unwind_on_signals() -> None:
    """Each run has its own process group, so a signal would not reach it unless we unwind."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)


def run(command: Command, environment: Mapping[str, str] | None = None) -> str:
    with start(command, environment) as job:
        return job.finish()


def run_visibly(command: Command, directory: Path | None = None) -> None:
    """For builds and installs: no time limit, and the output goes to our standard error."""
    words = [str(word) for word in command]
    status = subprocess.run(words, cwd=directory, stdout=2, check=False).returncode
    if status != 0:
        raise BenchmarkError(f"`{shlex.join(words)}` exited with status {status}")


def _contents(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")


def _end_group(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        # An MPI launcher needs a moment to end its ranks and remove their shared memory.
        os.killpg(process.pid, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
