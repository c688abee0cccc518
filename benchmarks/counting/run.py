"""Builds cli/examples/counted.rs, and runs it under callgrind, here or in the lab."""

import json
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from comparison import building, lab, processes
from comparison.errors import BenchmarkError

from . import callgrind
from .callgrind import Profile

EXAMPLE = "counted"
ROWS = [
    f"{pattern}-{call}"
    for pattern in ("single", "batch")
    for call in ("try_send", "receive-from-try_send", "send", "receive-from-send")
] + ["list-put", "list-get"]

# Spares callgrind from reading libc's debugging symbols and every provider, which is slow there.
LIGHTEN_GUEST = """\
[ ! -d /usr/lib/debug ] || mount -t tmpfs hidden /usr/lib/debug
mount -t tmpfs hidden /etc/libibverbs.d && echo driver rxe >/etc/libibverbs.d/rxe.driver"""


@dataclass(frozen=True)
class Pass:
    batch: int
    sender: str
    direction: str
    messages: int
    idle_polls: int
    profile: Profile

    @property
    def name(self) -> str:
        if self.direction == "list":
            return f"list-{self.sender}"
        pattern = "single" if self.batch == 1 else "batch"
        call = self.sender if self.direction == "send" else f"receive-from-{self.sender}"
        return f"{pattern}-{call}"


def build(directory: Path) -> Path:
    """Gives a copy of the program, which a later build cannot change under us."""
    building.install_build_packages("valgrind", "binutils")
    # Not the workspace, whose examples turn on the simulated link.
    built = (
        building.build_release("--package", "selvedge-cli", "--example", EXAMPLE)
        / "examples"
        / EXAMPLE
    )
    return Path(shutil.copy(built, directory / f"{EXAMPLE}.debug"))


def count(program: Path, arguments: list[str], directory: Path, in_lab: bool) -> list[Pass]:
    script = _script(program, arguments, directory)
    out = directory / "out"
    out.mkdir()
    if in_lab:
        # On one CPU and at the lowest priority, it runs only once Soft-RoCE's threads are done.
        script = f"SELVEDGE_DEVICES=lo,{lab.DEVICE} chrt --idle 0 {script}"
        status = lab.run(f"{LIGHTEN_GUEST}\ncd {lab.OUT} && {script}", out, cpus=1)
    else:
        status = subprocess.run(["sh", "-c", f"exec {script}"], cwd=out, check=False).returncode
    if status != 0:
        raise BenchmarkError(f"the counted run exited with status {status}")
    return [
        Pass(**json.loads(line), profile=_profile(out / f"profile.{number}"))
        for number, line in enumerate((out / "passes").read_text().splitlines(), start=1)
    ]


def _profile(file: Path) -> Profile:
    return callgrind.parse(file.read_text(), EXAMPLE)


def _script(program: Path, arguments: list[str], directory: Path) -> str:
    # Reading the line tables would take callgrind far longer than the run.
    stripped, clock = directory / EXAMPLE, directory / "slow_tick.so"
    processes.run(["objcopy", "--strip-debug", program, stripped])
    source = building.SOURCES / "slow_tick.c"
    processes.run([*building.COMPILER, "-shared", "-fPIC", source, "-o", clock])
    command = ["env", f"LD_PRELOAD={clock}", "valgrind", "--tool=callgrind", *callgrind.FORMAT]
    command += ["--toggle-collect=*::counted_region*", f"--dump-after={EXAMPLE}::pass_has_ended"]
    command += ["--callgrind-out-file=profile", "--quiet", "--vgdb=no"]
    return f"{shlex.join([*command, str(stripped), *arguments])} >passes"
