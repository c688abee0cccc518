"""Installs the peers from conda-forge, once, in the user's cache."""

import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from . import processes
from .errors import BenchmarkError


def cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()


@dataclass(frozen=True)
class CondaEnvironment:
    name: str
    # The version wanted of each package. Any release within it will do.
    packages: dict[str, str]

    @property
    def prefix(self) -> Path:
        return cache() / "selvedge-peers" / self.name

    def installed_version(self, package: str) -> str | None:
        records = (self.prefix / "conda-meta").glob(f"{package}-{self.packages[package]}.*.json")
        # A record is named PACKAGE-VERSION-BUILD.
        return next((record.stem.split("-")[-2] for record in records), None)

    def install_if_missing(self) -> None:
        if all(self.installed_version(package) for package in self.packages):
            return
        specs = [f"{package}={version}" for package, version in self.packages.items()]
        if shutil.which("micromamba") is None:
            raise BenchmarkError(
                f"micromamba is needed to install {' and '.join(specs)} from conda-forge in "
                f"{self.prefix}, but it is not on the PATH; install it and try again"
            )
        print(f"Installing {' and '.join(specs)} in {self.prefix}", file=sys.stderr)
        channel = ["--override-channels", "--channel", "conda-forge"]
        processes.run_visibly(
            ["micromamba", "create", "--yes", "--prefix", self.prefix, *channel, *specs]
        )


# Apart, because both provide mpi.h, libmpi.so and mpiexec.
OPENMPI_ENVIRONMENT = CondaEnvironment("openmpi", {"ucx": "1.22", "openmpi": "5"})
MPICH_ENVIRONMENT = CondaEnvironment("mpich", {"mpich": "5"})
