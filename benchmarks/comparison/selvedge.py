"""Builds and runs `selvedge bench`."""

import json
import os
import shutil
from pathlib import Path

from . import processes
from .contender import Contender
from .errors import BenchmarkError
from .rows import Subject
from .workload import Workload, positive_figure

CHECKOUT = Path(__file__).resolve().parents[2]


def build() -> Path:
    rustup_bin = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo") / "bin"
    cargo = shutil.which("cargo") or shutil.which("cargo", path=rustup_bin)
    if cargo is None:
        raise BenchmarkError("cargo was not found; scripts/setup says how to get it")
    target = Path(os.environ.get("CARGO_TARGET_DIR") or CHECKOUT / "target").absolute()
    try:
        processes.run_visibly(
            [cargo, "build", "--release", "--workspace", "--target-dir", target], CHECKOUT
        )
    except BenchmarkError as error:
        raise BenchmarkError(f"{error}; scripts/bench installs what the build needs") from None
    return target / "release" / "selvedge"


def contender(program: Path, workload: Workload, subject: Subject) -> Contender:
    command = [str(program), "bench", workload.test, "--transport", subject.transport]
    command += ["--sizes", str(workload.size), *subject.flags, "--json"]
    return Contender(subject.name, lambda: parse(processes.run(command), workload, subject))


def parse(output: str, workload: Workload, subject: Subject) -> float:
    """Returns the one result's value, having checked that it measures what was asked for."""
    try:
        result = json.loads(output)
    except json.JSONDecodeError:
        result = None
    if not isinstance(result, dict):
        raise BenchmarkError(f"expected one JSON object, but got {output!r}")
    expected = {
        "test": workload.test.value,
        "transport": subject.transport,
        "size": workload.size,
        "unit": workload.test.unit,
    }
    for key, wanted in expected.items():
        if result.get(key) != wanted:
            raise BenchmarkError(f"expected {key} {wanted!r}, but got {result.get(key)!r}")
    return positive_figure(result.get("value"))
