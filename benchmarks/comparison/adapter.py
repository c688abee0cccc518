"""The RDMA port that every program of a verbs row uses."""

from dataclasses import dataclass
from pathlib import Path

from .errors import BenchmarkError

DEVICES = Path("/sys/class/infiniband")


@dataclass(frozen=True)
class Adapter:
    name: str
    port: int
    # Soft-RoCE or the like, whose figures say nothing about hardware.
    is_emulated: bool

    @property
    def port_name(self) -> str:
        return f"{self.name}:{self.port}"

    @property
    def caption(self) -> str:
        if self.is_emulated:
            return f"EMULATED: {self.name} is a software device, so these are not hardware figures."
        return f"Both processes were on this host, and used port {self.port} of {self.name}."


def find(name: str | None, devices: Path = DEVICES) -> Adapter:
    """The first active port of the named device, or of any, with hardware before software."""
    active = [
        # Only a software device has an interface as its parent.
        Adapter(port.parents[1].name, int(port.name), (port.parents[1] / "parent").exists())
        for port in sorted(devices.glob("*/ports/*"))
        if (port / "state").read_text().split()[-1] == "ACTIVE"
    ]
    if not active:
        raise BenchmarkError("this host has no active RDMA port; --lab emulates one")
    wanted = [adapter for adapter in active if name in (None, adapter.name)]
    if not wanted:
        names = ", ".join(dict.fromkeys(adapter.name for adapter in active))
        raise BenchmarkError(f"{name!r} is not an active RDMA device; those are {names}")
    return min(wanted, key=lambda adapter: adapter.is_emulated)
