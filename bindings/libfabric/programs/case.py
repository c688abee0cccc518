"""One run of one program, and what it needs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from comparison import processes

from .hosts import Hosts

SECONDS = 900


@dataclass(frozen=True)
class Site:
    hosts: Hosts
    # The folder that has the provider.
    provider: Path
    # Empty at the start of each case.
    scratch: Path

    def settings(self, provider: str = "selvedge") -> dict[str, str]:
        chosen = {"FI_PROVIDER_PATH": str(self.provider), "FI_PROVIDER": provider}
        return {**chosen, "SELVEDGE_LOG": "debug", **self.hosts.settings}


@dataclass(frozen=True)
class Case:
    name: str
    # Raises if it fails. It may give a remark.
    run: Callable[[Site], str | None]
    # The media that the representative run has it on. The lab is too slow for any others.
    quick: tuple[str, ...] = ()
    in_lab: bool = False


def output_of(
    command: processes.Command, settings: Mapping[str, str], seconds: float = SECONDS
) -> str:
    """Both streams of a program that has to succeed."""
    with processes.start(command, settings) as job:
        job.finish(seconds)
        return job.output()
