"""Builds and runs `selvedge bench`."""

import json
from pathlib import Path

from . import building, jobs, processes
from .contender import Contender
from .errors import BenchmarkError
from .rows import Subject
from .workload import Test, Workload, positive_figure


def build() -> Path:
    return building.build_release("--workspace") / "selvedge"


def contender(program: Path, workload: Workload, subject: Subject) -> Contender:
    if workload.test.is_job:
        return jobs.selvedge_contender(subject.name, program, workload)
    command = [str(program), "bench", workload.test, "--transport", subject.transport]
    command += ["--sizes", str(workload.size), *subject.flags, "--json"]
    settings = {"SELVEDGE_DEVICES": f"lo,{workload.adapter.port_name}"} if workload.adapter else {}
    return Contender(
        subject.name, lambda: parse(processes.run(command, settings), workload, subject)
    )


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
    if workload.test is Test.OVERLAP and result.get("value") == 0:
        return 0.0
    return positive_figure(result.get("value"))
