"""Runs a host without the agent and with it, and compares the two."""

import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from comparison import jvm, links, processes
from comparison.errors import BenchmarkError

from .catalogue import Host
from .run import PLAIN, Outcome, Run

PROGRAMS = Path(__file__).with_name("programs")
# Off TCP, the most that loopback may carry, as a part of the payload.
LOOPBACK_SHARE = 0.1


def pack(host: Host, folder: Path) -> Path:
    sources = [PROGRAMS / f"{name}.java" for name in ("Answer", "Meter", host.program)]
    jars = (host.compiled_with or host.libraries).jars()
    classes, manifest, jar = folder / "classes", folder / "manifest", folder / "program.jar"
    jvm.compile_into(classes, sources, jars, host.tool("javac"))
    manifest.write_text("Premain-Class: Meter\n")
    processes.run([host.tool("jar"), "cfm", jar, manifest, "-C", classes, "."])
    return jar


def loopback_bytes() -> int:
    """All that the kernel has carried in this namespace."""
    return int(Path("/proc/self/net/dev").read_text().split("lo:")[1].split()[0])


def judge(host: Host, medium: str, found: Outcome, expected: Outcome, loopback: int) -> None:
    if found.answer != expected.answer:
        raise BenchmarkError(f"the answer is {found.answer}, and the JDK's {expected.answer}")
    if found.payload == 0:
        raise BenchmarkError("nothing had to cross a connection")
    if medium == PLAIN or host.is_plain:
        if found.carried > 0 or loopback < found.payload // 2:
            raise BenchmarkError(f"not plain TCP: {traffic(found, loopback)}")
        return
    is_on_loopback = medium != "tcp" and loopback > LOOPBACK_SHARE * found.payload
    if found.carried < found.payload or is_on_loopback:
        raise BenchmarkError(f"not all by {medium}: {traffic(found, loopback)}")
    links.check(found.log, medium)


def traffic(found: Outcome, loopback: int) -> str:
    amounts = {"payload": found.payload, "Selvedge": found.carried, "loopback": loopback}
    return ", ".join(f"{name} {amount / 1e6:.2f} MB" for name, amount in amounts.items())


def check(host: Host, selvedge_jar: Path, media: Sequence[str]) -> bool:
    """Prints a line for each run."""
    media = ["verbs"] if host.is_in_lab else media[:1] if host.is_plain else media
    is_good = True
    expected = None
    with tempfile.TemporaryDirectory() as work:
        program = pack(host, Path(work))
        for medium in (PLAIN, *media):
            folder = Path(tempfile.mkdtemp(dir=work))
            run = Run(
                medium, host.tool("java"), selvedge_jar, program, host.libraries.jars(), folder
            )
            start, before = time.monotonic(), loopback_bytes()
            try:
                found = host.run(run)
                loopback = loopback_bytes() - before
                expected = expected or found
                judge(host, medium, found, expected, loopback)
                times = "".join(f"; {name} {it:.2f} s" for name, it in found.times.items())
                verdict, details = "ok", traffic(found, loopback) + times
            except BenchmarkError as error:
                is_good, verdict, details = False, "FAILED", str(error)
            seconds = time.monotonic() - start
            print(f"{verdict:6} {host.name:21} {medium:5} {seconds:5.1f} s  {details}", flush=True)
            if expected is None:
                break
    return is_good
