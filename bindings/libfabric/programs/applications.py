"""HPC Challenge and OpenCoarrays' tests, which are built for Debian's Open MPI."""

import re
import sysconfig
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from comparison.errors import BenchmarkError

from .case import Case, Site, output_of
from .runtimes import DEBIAN_OPENMPI, OPENMPI, Runtime

HPCC_INPUT = Path("/usr/share/doc/hpcc/examples/_hpccinf.txt")
COARRAYS = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH"), "open-coarrays/openmpi/bin")
COARRAY_SAMPLE = ("atomics", "increment_my_neighbor", "strided_get")
COARRAY_SECONDS = 60
WITHOUT_LIBFABRIC = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,tcp"}


def _hpcc(ranks: int, order: int, site: Site) -> None:
    text = re.sub(r"\d+( +Ns)", rf"{order}\1", HPCC_INPUT.read_text())
    (site.scratch / "hpccinf.txt").write_text(re.sub(r"\d+( +Ps)", rf"{ranks // 2}\1", text))
    site.hosts.check_links(
        output_of(DEBIAN_OPENMPI.launch(site, ranks, ["hpcc"], site.settings()), {})
    )
    report = (site.scratch / "hpccoutf.txt").read_text()
    wanted = ("Success=1", "MPIRandomAccess_Errors=0", "MPIRandomAccess_LCG_Errors=0", "PASSED")
    if not all(line in report for line in wanted) or "FAILED" in report:
        raise BenchmarkError(f"its verification failed:\n{report[-3000:]}")


def _says_passed(
    runtime: Runtime, images: int, program: Path, site: Site, settings: dict[str, str]
) -> str | None:
    """Its output, if it does."""
    settings = {**site.settings(), **settings}
    if runtime.environment:
        settings["LD_LIBRARY_PATH"] = str(runtime.environment.prefix / "lib")
    try:
        log = output_of(runtime.launch(site, images, [program], settings), {}, COARRAY_SECONDS)
    except BenchmarkError:
        return None
    return log if re.search("test passed", log, re.IGNORECASE) else None


def _passes(runtime: Runtime, program: Path, site: Site) -> bool | None:
    """None if it fails without libfabric too. Some need a certain number of images."""
    for images in (4, 2):
        if log := _says_passed(runtime, images, program, site, {}):
            site.hosts.check_links(log)
            return True
        if _says_passed(runtime, images, program, site, WITHOUT_LIBFABRIC):
            return False
    return None


def _coarray_tests(runtime: Runtime, patterns: Sequence[str], site: Site) -> str:
    programs = sorted(it for pattern in patterns for it in COARRAYS.glob(f"*-tests/{pattern}"))
    names: dict[bool | None, list[str]] = {True: [], False: [], None: []}
    # The others kill an image, which ends the job.
    for program in (it for it in programs if not it.name.startswith("image_fail")):
        names[_passes(runtime, program, site)].append(program.name)
    remark = f"{len(names[True])} passed"
    if names[None]:
        remark += f"; these fail without libfabric too: {', '.join(names[None])}"
    if names[False] or not names[True]:
        raise BenchmarkError(f"{remark}; these fail only on the provider: {names[False]}")
    return remark


def cases() -> list[Case]:
    sample = partial(_coarray_tests, DEBIAN_OPENMPI, COARRAY_SAMPLE)
    return [
        Case("hpcc 2", partial(_hpcc, 2, 200), ("shm",), in_lab=True),
        Case("hpcc 4", partial(_hpcc, 4, 1000)),
        Case(f"coarrays {DEBIAN_OPENMPI.name} sample", sample, ("tcp",), in_lab=True),
        # Many use dynamic windows, which hang in 4.1 on libfabric's own `sockets` provider too.
        Case(f"coarrays {OPENMPI.name} all", partial(_coarray_tests, OPENMPI, ["*"])),
    ]
