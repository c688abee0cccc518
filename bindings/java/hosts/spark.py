"""A shuffle between two executors, each a JVM of its own."""

import shlex

from comparison import processes

from .downloads import SPARK
from .run import SECONDS, Outcome, Run


def shuffle(run: Run) -> Outcome:
    # Spark keeps the executors' files in its home.
    for part in ("bin", "jars"):
        (run.folder / part).symlink_to(SPARK / part)
    settings = {
        "spark.io.mode.default": "NIO",
        # Otherwise executors on one host read each other's files.
        "spark.shuffle.readHostLocalDisk": "false",
        # A retry would hide a broken connection.
        "spark.shuffle.io.maxRetries": "0",
        "spark.stage.maxConsecutiveAttempts": "1",
        "spark.task.maxFailures": "1",
        # Wait for both executors.
        "spark.cores.max": "2",
        "spark.scheduler.minRegisteredResourcesRatio": "1",
        "spark.driver.extraJavaOptions": shlex.join(run.client_options),
        "spark.executor.extraJavaOptions": shlex.join(run.server_options),
        "spark.local.dir": str(run.folder),
        "spark.log.level": "WARN",
        "spark.ui.enabled": "false",
    }
    command = [str(SPARK / "bin" / "spark-submit"), "--master", "local-cluster[2,1,1024]"]
    command += [word for name, it in settings.items() for word in ("--conf", f"{name}={it}")]
    command += ["--class", "SparkShuffle", str(run.program_jar)]
    environment = {"SPARK_HOME": str(run.folder), "SPARK_LOCAL_IP": "127.0.0.1"}
    environment |= {"SPARK_SCALA_VERSION": "2.13", **run.environment}
    with processes.start(command, environment) as driver:
        driver.finish(2 * SECONDS)
        logs = [it.read_text(errors="replace") for it in run.folder.glob("work/*/*/stderr")]
        return Outcome.parse("".join([driver.output(), *logs]))
