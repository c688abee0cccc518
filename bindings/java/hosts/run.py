"""One run of a host: with the agent on one medium, or without it."""

import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from comparison import jvm, processes
from comparison.errors import BenchmarkError

PLAIN = "jdk"
# Only for a run that hangs.
SECONDS = 100
# A connect to a listed endpoint waits for a slow server, where any other would settle for TCP.
LISTED_PORT = 7000
LISTING = f"-Dselvedge.endpoints=127.0.0.1:{LISTED_PORT}"


@dataclass(frozen=True)
class Outcome:
    """What Meter.java prints."""

    answer: str
    # The least that must have moved, and what Selvedge counted as received, in bytes.
    payload: int
    carried: int
    times: dict[str, float]
    log: str

    @staticmethod
    def parse(log: str) -> "Outcome":
        found = re.search(r"^answer=(\w+)\npayload=(\d+)\ncarried=(\d+)$", log, re.MULTILINE)
        if found is None:
            raise BenchmarkError(f"the client gave no answer:\n{log[-2000:]}")
        times = {name: float(it) for name, it in re.findall(r"(?m)^time=(.*) (\S+)$", log)}
        return Outcome(found[1], int(found[2]), int(found[3]), times, log)


@dataclass(frozen=True)
class Run:
    medium: str
    java: str
    selvedge_jar: Path
    # The host's compiled program, which is also Meter's agent.
    program_jar: Path
    libraries: Sequence[Path]
    # Empty at the start, and removed afterwards.
    folder: Path

    @property
    def environment(self) -> dict[str, str]:
        return {"SELVEDGE_TRANSPORTS": self.medium, "SELVEDGE_LOG": "info"}

    @property
    def client_options(self) -> list[str]:
        agent = [] if self.medium == PLAIN else [f"-javaagent:{self.selvedge_jar}"]
        # A JVM that is killed would leave its performance data behind.
        return [*agent, f"-Dmeter.folder={self.folder}", "-XX:-UsePerfData"]

    @property
    def server_options(self) -> list[str]:
        return [*self.client_options, f"-javaagent:{self.program_jar}"]

    def command(self, *words: str) -> list[str]:
        return [self.java, *jvm.class_path([self.program_jar, *self.libraries]), *words]

    def server(self, *words: str) -> AbstractContextManager[processes.Job]:
        return processes.start(self.command(*self.server_options, *words), self.environment)

    def client(self, servers: Sequence[processes.Job], *words: str) -> Outcome:
        with processes.start(self.command(*self.client_options, *words), self.environment) as job:
            try:
                job.finish(SECONDS)
            except BenchmarkError as error:
                others = (str(server.error("was its server")) for server in servers)
                raise BenchmarkError("\n".join([str(error), *others])) from None
            return Outcome.parse("".join(it.output() for it in (job, *servers)))

    def pair(self, server_words: Sequence[str], client_words: Sequence[str]) -> Outcome:
        """The client is given the server's port last."""
        with self.server(*server_words) as server:
            return self.client([server], *client_words, jvm.port_of(server))
