"""Builds and runs `selvedge bench`, and the programs in native/ on the C library."""

import json
import re
import tempfile
from functools import cache
from pathlib import Path

from . import building, exchanges, jobs, processes
from .contender import Contender
from .errors import BenchmarkError
from .product import Product
from .rows import Subject
from .workload import Cpus, Medium, Test, Workload, positive_figure

RECEIVES = 1_000_000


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
    product: Product,
    directory: Path,
    workload: Workload,
    subject: Subject,
    cpus: Cpus,
    *,
    is_fresh: bool,
) -> Contender:
    command = _launch(product, workload, _build_exchanges(product, directory))
    make = exchanges.fresh_contender if is_fresh else exchanges.contender
    return make(subject.name, workload, cpus, command, _settings(product, workload, subject))


def weighing(product: Product, directory: Path, workload: Workload, subject: Subject) -> Contender:
    command = [*_launch(product, workload, _build_memory(product, directory)), str(RECEIVES)]
    settings = _settings(product, workload, subject)
    return Contender(
        subject.name, lambda: parse_megabytes(processes.run(command, settings), workload.test)
    )


def _launch(product: Product, workload: Workload, program: Path) -> list[str]:
    return [str(product.command), "run", "--no-bind", "-n", str(workload.ranks), "--", str(program)]


def _settings(product: Product, workload: Workload, subject: Subject) -> dict[str, str]:
    # An inherited search path would come before the program's own, and pick another build.
    settings = {"LD_LIBRARY_PATH": str(product.lib)}
    # Shared memory is what the default settings choose.
    if workload.medium is not Medium.SHM:
        settings["SELVEDGE_TRANSPORTS"] = subject.transport
    if subject.flags:
        [settings["OTHER_RECEIVE"]] = subject.flags
    return settings


@cache
def _build_exchanges(product: Product, directory: Path) -> Path:
    program = Path(tempfile.mkdtemp(dir=directory), "on_selvedge")
    return exchanges.build("on_selvedge.h", program, product.include, product.lib, "-lselvedge")


@cache
def _build_memory(product: Product, directory: Path) -> Path:
    program = Path(tempfile.mkdtemp(dir=directory), "memory")
    # It uses only a part of on_selvedge.h.
    options = ["-Wno-unused-function", *exchanges.search_paths(product.include, product.lib)]
    source = building.SOURCES / "memory.c"
    processes.run([*building.COMPILER, *options, source, "-lselvedge", "-o", program])
    return program


def parse_megabytes(output: str, test: Test) -> float:
    sizes = re.search(r"^peak=(\S+) left=(\S+)$", output, re.MULTILINE)
    if sizes is None:
        raise BenchmarkError(f"expected a line with the peak and what is left, but got {output!r}")
    return positive_figure(sizes[1 if test is Test.MEMORY_PEAK else 2]) / 1e6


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
