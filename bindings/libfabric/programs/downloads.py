"""Fetches and builds the test suites that no package has, once, in the user's cache."""

import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from comparison import processes
from comparison.installation import cache

FOLDER = cache() / "selvedge-programs"
FABTESTS = FOLDER / "fabtests"
MPI4PY_VERSION = "4.1.2"
MPI4PY = FOLDER / f"mpi4py-{MPI4PY_VERSION}"


def _make_once(folder: Path, make: Callable[[Path, Path], None]) -> None:
    """`make` is given a folder to work in and one to fill, which appears whole or not at all."""
    if not folder.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as work:
            result = Path(work, "result")
            result.mkdir()
            make(Path(work), result)
            result.rename(folder)


def _download_debian_source(package: str, work: Path) -> Path:
    """With lists of its own, so that the system's sources stay as they are."""
    query = ["apt-get", "indextargets", "--format", "deb-src $(REPO_URI) $(RELEASE) main"]
    mirrors = subprocess.check_output([*query, "Origin: Debian", "Identifier: Packages"], text=True)
    (work / "sources.list").write_text("\n".join(sorted(set(mirrors.splitlines()))) + "\n")
    (work / "lists" / "partial").mkdir(parents=True)
    options = [f"Dir::Etc::SourceList={work}/sources.list", "Dir::Etc::SourceParts=/dev/null"]
    options += [f"Dir::State::Lists={work}/lists", f"Dir::Cache={work}", "APT::Sandbox::User=root"]
    apt_get = ["apt-get", "-qq", *(f"-o{option}" for option in options)]
    processes.run_visibly([*apt_get, "update"])
    processes.run_visibly([*apt_get, "source", "--download-only", package], work)
    return next(work.glob("*.orig.tar.*"))


def install_fabtests(programs: set[str]) -> None:
    """Debian has them only inside the source of MPICH."""

    def unpack(work: Path, result: Path) -> None:
        archive = _download_debian_source("mpich", work)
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

    _make_once(FABTESTS, unpack)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(build, (it for it in programs if not (FABTESTS / f"fi_{it}").exists())))


def install_mpi4py() -> None:
    """The wheel works with any MPI library, and the tests come from the source."""

    def install(work: Path, result: Path) -> None:
        pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
        wanted = ["--no-deps", f"mpi4py=={MPI4PY_VERSION}"]
        processes.run_visibly(
            [*pip, "install", "--root-user-action=ignore", "--target", result, *wanted, "numpy"]
        )
        processes.run_visibly([*pip, "download", "--no-binary=mpi4py", "--dest", work, *wanted])
        with tarfile.open(next(work.glob("*.tar.gz"))) as archive:
            archive.extractall(work, filter="data")
        shutil.move(work / f"mpi4py-{MPI4PY_VERSION}" / "test", result)

    _make_once(MPI4PY, install)
