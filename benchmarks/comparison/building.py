"""Builds the checkout, and installs the Debian packages that a job needs."""

import os
import shutil
from pathlib import Path

from . import processes
from .errors import BenchmarkError

CHECKOUT = Path(__file__).resolve().parents[2]
SOURCES = CHECKOUT / "benchmarks" / "native"
COMPILER = ("gcc", "-O2", "-Wall", "-Wextra", "-Werror")


def find_rust_tool(name: str) -> str:
    rustup_bin = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo") / "bin"
    tool = shutil.which(name) or shutil.which(name, path=rustup_bin)
    if tool is None:
        raise BenchmarkError(f"{name} was not found; scripts/setup says how to get it")
    return tool


def release_folder() -> Path:
    return Path(os.environ.get("CARGO_TARGET_DIR") or CHECKOUT / "target").absolute() / "release"


def build_release(*selection: str) -> Path:
    """Builds what cargo's options select, and gives the folder of the results."""
    cargo = find_rust_tool("cargo")
    target = release_folder().parent
    try:
        processes.run_visibly(
            [cargo, "build", "--release", *selection, "--target-dir", target], CHECKOUT
        )
    except BenchmarkError as error:
        raise BenchmarkError(f"{error}; scripts/test installs what the build needs") from None
    return release_folder()


def install_packages(*packages: str) -> None:
    processes.run_visibly([CHECKOUT / "scripts" / "setup", *packages])


def install_build_packages(*others: str) -> None:
    script = 'source scripts/environment.sh && scripts/setup "${build_packages[@]}" "$@"'
    processes.run_visibly(["bash", "-c", script, "setup", *others], CHECKOUT)
