"""Fetches other people's test suites, once, into the user's cache."""

import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from . import processes
from .installation import cache

FOLDER = cache() / "selvedge-programs"


def make_once(folder: Path, make: Callable[[Path, Path], None]) -> None:
    """`make` is given a folder to work in and one to fill, which appears whole or not at all."""
    if not folder.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as work:
            result = Path(work, "result")
            result.mkdir()
            make(Path(work), result)
            result.rename(folder)


def download_debian_source(package: str, work: Path) -> Path:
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
