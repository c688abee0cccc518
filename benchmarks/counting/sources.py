"""Finds the line of this project that an instruction came from, through any inlining."""

import re
import shutil
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from comparison import processes
from comparison.building import CHECKOUT


@dataclass(frozen=True)
class Place:
    function: str
    file: str
    line: str


def locate(program: Path, addresses: Collection[int]) -> dict[int, Place]:
    # GNU's gives the same lines, but misnames some inlined functions.
    tool = shutil.which("llvm-addr2line") or "addr2line"
    command = [tool, "--addresses", "--functions", "--inlines", "-e", str(program)]
    output = processes.run([*command, *map(hex, addresses)])
    # Older releases of LLVM's cannot demangle Rust's names.
    lines = output.splitlines()
    mangled = sorted({line for line in lines if line.startswith(("_Z", "_R"))})
    demangled = processes.run(["c++filt", "--no-verbose", *mangled]).splitlines()
    names = dict(zip(mangled, demangled, strict=True))
    return parse("\n".join(names.get(line, line) for line in lines), CHECKOUT)


def parse(output: str, checkout: Path) -> dict[int, Place]:
    """Takes each address's innermost frame in the checkout, or else its outermost of all."""
    places = {}
    for record in re.split(r"^0x", output, flags=re.MULTILINE)[1:]:
        address, *lines = record.splitlines()
        for function, position in zip(lines[::2], lines[1::2], strict=True):
            file, _, line = position.split(" (discriminator")[0].rpartition(":")
            is_ours = Path(file).is_relative_to(checkout)
            shown = Path(file).relative_to(checkout) if is_ours else Path(*Path(file).parts[-3:])
            places[int(address, 16)] = Place(_short(function), str(shown), line)
            if is_ours:
                break
    return places


def _short(function: str) -> str:
    """Without its path and type arguments, since its file is shown beside it."""
    bare = re.sub(r"<[^<>]*>", "", function.replace("->", ""))
    if bare != function:
        return _short(bare)
    names = bare.split("::")
    return "::".join(names[-2:] if names[-1].startswith("{") else names[-1:])
