"""Fetches what Debian does not have, once, into the user's cache."""

import sys
import tarfile
from pathlib import Path

from comparison import processes
from comparison.installation import CondaEnvironment
from comparison.sources import FOLDER, make_once

SPARK_VERSION = "4.1.4"
SPARK = FOLDER / f"spark-{SPARK_VERSION}"
JDK_25 = CondaEnvironment("jdk25", {"openjdk": "25"})


def install_spark() -> None:
    """Takes only the jars and launchers from pyspark, since the job is in Java."""

    def unpack(work: Path, result: Path) -> None:
        pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
        wanted = f"pyspark=={SPARK_VERSION}"
        processes.run_visibly([*pip, "download", "--no-deps", "--dest", work, wanted])
        with tarfile.open(next(work.glob("*.tar.gz"))) as archive:
            archive.extractall(work, filter="data")
        for part in ("bin", "jars"):
            (work / f"pyspark-{SPARK_VERSION}" / "deps" / part).rename(result / part)

    make_once(SPARK, unpack)
