"""Builds and runs `selvedge bench`, and native/exchanges.c on the C library."""

import json
from functools import cache
from pathlib import Path

from . import building, exchanges, jobs, processes
from .contender import Contender
from .errors import BenchmarkError
from .rows import Subject
from .workload import Cpus, Test, Workload, positive_figure


def build() -> Path:
    return building.build_release("--workspace") / "selvedge"


def contender(program: Path, workload: Workload, subject: Subject) -> Contender:
    if workload.test.is_job:
        return jobs.selvedge_contender(subject.name, program, workload)
    command = [str(program), "bench", workload.test, "--transport", subject.transport]
    command += ["--sizes", str(workload.size), *subject.flags, "--json"]
    command += ["--time", str(workload.seconds)] if workload.polls else []
    settings = {"SELVEDGE_DEVICES": f"lo,{workload.adapter.port_name}"} if workload.adapter else {}
    return Contender(
        subject.name, lambda: parse(processes.run(command, settings), workload, subject)
    )


def exchanging(
    program: Path, directory: Path, workload: Workload, subject: Subject, cpus: Cpus
) -> Contender:
    """The C library is the one beside `program`."""
    launch = [str(program), "run", "--no-bind", "-n", str(workload.ranks), "--"]
    command = [*launch, str(_build_exchanges(program.parent, directory))]
    settings = {"SELVEDGE_TRANSPORTS": subject.transport}
    return exchanges.contender(subject.name, workload, cpus, command, settings)


@cache
def _build_exchanges(lib: Path, directory: Path) -> Path:
    include = building.CHECKOUT / "bindings" / "c" / "include"
    return exchanges.build("on_selvedge.h", directory / "on_selvedge", include, lib, "-lselvedge")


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
