"""Chooses the cases, installs what they need, and runs them on each medium."""

import argparse
import os
import shlex
import sys
import tempfile
import time
from fnmatch import fnmatchcase
from pathlib import Path

from comparison import building, links, namespace, processes, sources
from comparison.errors import BenchmarkError

from . import applications, downloads, fabtests, hosts, intel_mpi, mpi4py_suite
from .case import Case, Site
from .runtimes import MPICH, OPENMPI

PACKAGES = ("iproute2", "libfabric-bin", "libfabric-dev", "openmpi-bin", "xz-utils", "python3-pip")
SUITE_PACKAGES = {"hpcc": "hpcc", "coarrays": "libcoarrays-openmpi-dev"}


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description="Runs other people's programs on the libfabric provider, and checks from "
        "Selvedge's log that each used it. With no argument it runs them all. It installs them "
        "from Debian, PyPI and, with micromamba, conda-forge. Each rank gets a host made of "
        "namespaces, so that no library can bypass the provider. An mpi4py test may fail only if "
        "it also fails on libfabric's tcp provider. Left out are mpi4py's spawn and datatype "
        "conversion tests, one test that crashes Open MPI 4.1 and one that hangs MPICH on any "
        "provider; fabtests' av_test and scalable_ep, which need addresses made from a node and a "
        "service; and its multi_ep, which fails on libfabric's own providers too.",
        epilog="Example: run-programs --media tcp 'fabtests rma*' 'hpcc*'",
    )
    add = parser.add_argument
    add("patterns", nargs="*", metavar="CASE", help="shell-style patterns for the names of cases")
    add("--media", nargs="+", choices=list(links.MEDIA), default=list(links.MEDIA), type=str.lower)
    add("--quick", action="store_true", help="only the representative part that CI runs")
    add("--provider", type=Path, metavar="DIR", help="use the library there, and build none")
    add("--list", action="store_true", help="name the cases, and run none")
    # For the process that runs one medium's cases, in a namespace or in the lab.
    add("--inside", action="store_true", help=argparse.SUPPRESS)
    return parser.parse_args()


def _chosen(options: argparse.Namespace, medium: str) -> list[Case]:
    cases = [*fabtests.cases(), *mpi4py_suite.cases(), *applications.cases(), *intel_mpi.cases()]
    patterns = [pattern.strip().lower() for pattern in options.patterns]
    for pattern in patterns:
        if not any(fnmatchcase(case.name.lower(), pattern) for case in cases):
            raise BenchmarkError(f"no case matches {pattern!r}; --list names them")
    return [
        case
        for case in cases
        if any(fnmatchcase(case.name.lower(), pattern) for pattern in patterns or ["*"])
        and (medium in case.quick if options.quick else case.in_lab or medium != "verbs")
    ]


def _install(cases: list[Case]) -> None:
    words = {word for case in cases for word in case.name.split()}
    suites = (package for suite, package in SUITE_PACKAGES.items() if suite in words)
    building.install_build_packages(*PACKAGES, *suites)
    for runtime, users in ((MPICH, {"conda", MPICH.name}), (OPENMPI, {OPENMPI.name})):
        if runtime.environment and words & users:
            runtime.environment.install_if_missing()
    if "fabtests" in words:
        downloads.install_fabtests({name for case in cases for name in fabtests.program_of(case)})
    if "mpi4py" in words:
        downloads.install_mpi4py()
    if "intel-mpi" in words:
        downloads.install_intel_mpi()


def _run_here(cases: list[Case], medium: str, provider: Path) -> bool:
    if medium != "verbs":
        hosts.make_network()
    failures = 0
    with tempfile.TemporaryDirectory() as folder, hosts.make(medium, Path(folder)) as made:
        for case in cases:
            start = time.monotonic()
            try:
                verdict, remark = (
                    "ok",
                    case.run(Site(made, provider, Path(tempfile.mkdtemp(dir=folder)))),
                )
            except BenchmarkError as error:
                verdict, remark, failures = "FAILED", str(error), failures + 1
            line = f"{verdict:6} {medium:5} {time.monotonic() - start:5.1f} s  {case.name}"
            print(f"{line}: {remark}" if remark else line, flush=True)
    print(f"{medium}: {len(cases) - failures} of {len(cases)} passed", flush=True)
    return failures == 0


def _run_apart(options: argparse.Namespace, medium: str, provider: Path) -> bool:
    """MPI libraries listen on every interface, so they get a network with nothing else on it."""
    command = [sys.executable, str(Path(sys.argv[0]).resolve()), *options.patterns, "--inside"]
    command += ["--media", medium, "--provider", str(provider), *["--quick"] * options.quick]
    if medium == "verbs":
        command = ["env", f"XDG_CACHE_HOME={sources.FOLDER.parent}", *command]
        lab = [str(building.CHECKOUT / "scripts" / "rdma-lab"), shlex.join(command)]
        command = ["env", "LAB_SECONDS=3600", *lab]
    else:
        command = [*namespace.unshare_command(), *command]
    return os.spawnvp(os.P_WAIT, command[0], command) == 0


def main() -> int:
    options = _options()
    processes.unwind_on_signals()
    try:
        chosen = {medium: _chosen(options, medium) for medium in options.media}
        if options.list:
            print("\n".join(f"{medium:5} {it.name}" for medium in chosen for it in chosen[medium]))
            return 0
        if options.inside:
            return int(not all(_run_here(chosen[it], it, options.provider) for it in chosen))
        if not any(chosen.values()):
            raise BenchmarkError("none of those cases runs on those media; --list names them")
        _install([case for cases in chosen.values() for case in cases])
        provider = options.provider or building.build_release("--package", "selvedge-libfabric")
        results = [_run_apart(options, it, provider.resolve()) for it in chosen if chosen[it]]
        return int(not all(results))
    except BenchmarkError as error:
        print(f"run-programs: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
