"""The jar's public classes, as javap shows them."""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from .tools import ROOT, output_of

SOURCES = ROOT / "bindings/java/java/selvedge"
MPJ = "/usr/share/mpj/lib/mpj.jar"
# These are public only for MPJ Express and the JDK to load.
UNPROMISED = ("selvedge.MpjDevice", "selvedge.ChannelProvider")
# No caller can tell whether a method has them.
INVISIBLE = re.compile(r"\b(synchronized|native) ")


def promises() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        output_of("javac", "--release", "17", "-cp", MPJ, "-d", folder, *SOURCES.glob("*.java"))
        listing = output_of("javap", "-protected", "-constants", *Path(folder).rglob("*.class"))
    for header, name, members in re.findall(
        r"(?ms)^(public [a-z ]*(selvedge\.[\w$]+)[^\n]*) \{\n(.*?)^\}", listing
    ):
        if name not in UNPROMISED:
            lines = [header, *INVISIBLE.sub("", members).splitlines()]
            yield from (f"{name}: {line.strip().removesuffix(';')}" for line in lines)
