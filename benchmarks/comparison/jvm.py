"""Compiles and starts Java programs that use Debian's libraries."""

import re
import shutil
import time
from collections.abc import Iterable
from pathlib import Path

from . import building, processes

NETTY_PACKAGE = "libnetty-java"


def debian_jars(*names: str) -> list[Path]:
    return [Path("/usr/share/java", f"{name}.jar") for name in names]


NETTY = debian_jars(
    *(
        f"netty-{part}"
        for part in ("buffer", "codec", "common", "handler", "resolver", "transport")
    ),
    "jctools-core",
)


def install(*packages: str) -> None:
    building.install_packages(
        *packages, *([] if shutil.which("javac") else ["default-jdk-headless"])
    )


def class_path(entries: Iterable[Path]) -> list[str]:
    return ["-cp", ":".join(map(str, entries))]


def compile_into(
    classes: Path, sources: Iterable[Path], jars: Iterable[Path], javac: str | Path = "javac"
) -> None:
    # Debian's manifests name jars that are not there.
    lint = ["-Xlint:all,-path", "-Werror", "-proc:none"]
    processes.run([javac, *lint, *class_path([classes, *jars]), "-d", classes, *sources])


def wait_for(job: processes.Job, pattern: str, seconds: float = processes.TIMEOUT_SECONDS) -> str:
    """Gives the pattern's group, once the program has printed it."""
    deadline = time.monotonic() + seconds
    while (found := re.search(pattern, job.output())) is None:
        if job.process.poll() is not None or time.monotonic() > deadline:
            raise job.error(f"never printed {pattern!r}")
        time.sleep(0.02)
    return found[1]


def port_of(server: processes.Job, seconds: float = processes.TIMEOUT_SECONDS) -> str:
    return wait_for(server, r"port=(\d+)\n", seconds)
