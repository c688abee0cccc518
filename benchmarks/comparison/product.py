"""Where the files of one build of Selvedge are."""

from dataclasses import dataclass
from pathlib import Path

from .building import CHECKOUT
from .errors import BenchmarkError


@dataclass(frozen=True)
class Product:
    command: Path
    include: Path
    lib: Path
    # The folder that has the libfabric provider.
    provider: Path
    jar: Path

    @staticmethod
    def beside(command: Path) -> "Product":
        """As cargo leaves it."""
        folder, include = command.parent, CHECKOUT / "bindings" / "c" / "include"
        return Product(command, include, folder, folder, folder / "selvedge.jar")

    @staticmethod
    def installed(prefix: Path) -> "Product":
        """As scripts/install leaves it."""
        for needed in ("bin/selvedge", "include/selvedge.h", "lib/libselvedge.so"):
            if not (prefix / needed).is_file():
                raise BenchmarkError(
                    f"{prefix} has no {needed}; run `scripts/install --prefix {prefix}`"
                )
        at = prefix.absolute()
        jar = at / "share/java/selvedge.jar"
        return Product(at / "bin/selvedge", at / "include", at / "lib", at / "lib/libfabric", jar)
