"""Fetches and builds the test suites that no package has, once, in the user's cache."""

import shutil
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from comparison import processes
from comparison.sources import FOLDER, download_debian_source, make_once

FABTESTS = FOLDER / "fabtests"
INTEL_MPI_VERSION = "2021.19.3"
INTEL_MPI = FOLDER / f"intel-mpi-{INTEL_MPI_VERSION}"
PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")
MPI4PY_VERSION = "4.1.2"
MPI4PY = FOLDER / f"mpi4py-{MPI4PY_VERSION}"


def install_fabtests(programs: set[str]) -> None:
    """Debian has them only inside the source of MPICH."""

    def unpack(work: Path, result: Path) -> None:
        archive = download_debian_source("mpich", work)
        inside = ["--strip-components=4", "--wildcards", "*/modules/libfabric/fabtests"]
        processes.run_visibly(["tar", "-xf", archive, "-C", result, *inside])
        common = result.glob("common/*.c")
        processes.run_visibly([*compiler(result), "-r", *common, "-o", result / "common.o"])

    def compiler(source: Path) -> list[str]:
        return ["cc", "-w", "-D_GNU_SOURCE", "-DHAVE_EPOLL=1", f"-I{source}/include"]

    def build(name: str) -> None:
        source = next(FABTESTS.glob(f"*/{name}.c"))
        extras = {"unit": ["common.c"], "benchmarks": ["benchmark_shared.c"]}
        sources = [source, *(source.with_name(it) for it in extras.get(source.parent.name, []))]
        output = ["-lfabric", "-o", str(FABTESTS / f"fi_{name}")]
        processes.run_visibly([*compiler(FABTESTS), *sources, FABTESTS / "common.o", *output])

    make_once(FABTESTS, unpack)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(build, (it for it in programs if not (FABTESTS / f"fi_{it}").exists())))


def install_mpi4py() -> None:
    """The wheel works with any MPI library, and the tests come from the source."""

    def install(work: Path, result: Path) -> None:
        wanted = ["--no-deps", f"mpi4py=={MPI4PY_VERSION}"]
        processes.run_visibly(
            [*PIP, "install", "--root-user-action=ignore", "--target", result, *wanted, "numpy"]
        )
        processes.run_visibly([*PIP, "download", "--no-binary=mpi4py", "--dest", work, *wanted])
        with tarfile.open(next(work.glob("*.tar.gz"))) as archive:
            archive.extractall(work, filter="data")
        shutil.move(work / f"mpi4py-{MPI4PY_VERSION}" / "test", result)

    make_once(MPI4PY, install)


def install_intel_mpi() -> None:
    def install(_: Path, result: Path) -> None:
        options = ["--root-user-action=ignore", "--no-deps", "--ignore-installed"]
        wanted = f"impi-rt=={INTEL_MPI_VERSION}"
        processes.run_visibly([*PIP, "install", *options, "--prefix", result, wanted])
        # Debian's pip puts it one level further down.
        for part in result.glob("local/*"):
            part.rename(result / part.name)

    make_once(INTEL_MPI, install)
