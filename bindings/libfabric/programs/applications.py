"""HPC Challenge and OpenCoarrays' tests, both built for Debian's Open MPI."""

import re
import sysconfig
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from comparison.errors import BenchmarkError

from .case import Case, Site, output_of
from .runtimes import DEBIAN_OPENMPI

HPCC_INPUT = Path("/usr/share/doc/hpcc/examples/_hpccinf.txt")
COARRAYS = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH"), "open-coarrays/openmpi/bin")
COARRAY_SAMPLE = ("atomics", "increment_my_neighbor", "strided_get")
WITHOUT_LIBFABRIC = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,tcp", "OMPI_MCA_osc": "pt2pt"}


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


def _says_passed(program: Path, images: int, site: Site, settings: dict[str, str]) -> str | None:
    """Its output, if it does."""
    try:
        log = output_of(DEBIAN_OPENMPI.launch(site, images, [program], settings), {}, 120)
    except BenchmarkError:
        return None
    return log if re.search("test passed", log, re.IGNORECASE) else None


def _passes(program: Path, site: Site) -> bool:
    """Some need a certain number of images. It raises if only this provider fails."""
    for images in (4, 2):
        if log := _says_passed(program, images, site, site.settings()):
            site.hosts.check_links(log)
            return True
        if _says_passed(program, images, site, {**site.settings(), **WITHOUT_LIBFABRIC}):
            raise BenchmarkError(f"{program.name} on {images} images passes only without libfabric")
    return False


def _coarray_tests(patterns: Sequence[str], site: Site) -> str:
    programs = sorted(it for pattern in patterns for it in COARRAYS.glob(f"*-tests/{pattern}"))
    # These kill an image, which Open MPI 4.1 does not survive.
    programs = [it for it in programs if not it.name.startswith("image_fail")]
    failed = [it.name for it in programs if not _passes(it, site)]
    if len(failed) == len(programs):
        raise BenchmarkError(f"none of {len(programs)} programs passed")
    remark = f"{len(programs) - len(failed)} passed"
    return f"{remark}; these fail without libfabric too: {', '.join(failed)}" if failed else remark


def cases() -> list[Case]:
    return [
        Case("hpcc 2", partial(_hpcc, 2, 200), ("shm",), in_lab=True),
        Case("hpcc 4", partial(_hpcc, 4, 1000)),
        Case("coarrays sample", partial(_coarray_tests, COARRAY_SAMPLE), ("tcp",), in_lab=True),
        Case("coarrays all", partial(_coarray_tests, ["*"])),
    ]
