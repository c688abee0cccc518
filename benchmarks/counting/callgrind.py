"""Reads a callgrind profile, and divides it between the program and the verbs libraries."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PurePath

from comparison.errors import BenchmarkError

# The options that give the form which `parse` reads.
FORMAT = ("--dump-instr=yes", "--dump-line=no", "--compress-pos=no", "--compress-strings=no")

VERBS_LIBRARY = re.compile(r"lib(ibverbs|mlx[45]|efa|hns|mana|.*-rdmav\d+)\.so")
# Callgrind cannot run the vDSO. Single-stepped on x86-64, a coarse clock read takes 62
# instructions in glibc and the vDSO, and native/slow_tick.c stands in for 13 of them.
VDSO_INSTRUCTIONS = 49


@dataclass(frozen=True)
class Call:
    library: str
    function: str


@dataclass
class Profile:
    # By the address in the program, and the library function that is called there, if any.
    ours: Counter[tuple[int, str]] = field(default_factory=Counter)
    # In libibverbs, its providers and whatever they call.
    verbs: int = 0


def parse(text: str, program: str) -> Profile:
    """`program` is the executable's file name."""
    profile = Profile()
    for caller, address, call, cost in _records(text):
        if caller != program:
            continue
        if call is None:
            profile.ours[address, ""] += cost
        elif VERBS_LIBRARY.match(call.library):
            profile.verbs += cost
        elif call.library != program:
            profile.ours[address, call.function] += cost

    totals = re.search(r"^totals: (\d+)$", text, re.MULTILINE)
    found = profile.ours.total() + profile.verbs
    if not found or totals is None or int(totals[1]) != found:
        said = totals[1] if totals else "no total"
        raise BenchmarkError(f"callgrind's profile accounts for {found} instructions, of {said}")

    for address, callee in profile.ours:
        if callee == "clock_gettime":
            # By the count of the call instruction, since `calls=` includes uncounted calls.
            profile.ours[address, callee] += profile.ours[address, ""] * VDSO_INSTRUCTIONS
    return profile


def _records(text: str) -> Iterator[tuple[str, int, Call | None, int]]:
    """The library, address and cost of each instruction, and of each call with all beneath it."""
    names: dict[str, str] = {}
    for line in text.splitlines():
        if not line.startswith("0x"):
            key, _, value = line.partition("=")
            names[key] = value
            continue
        address, cost = (int(word, 0) for word in [*line.split(), "0"][:2])
        caller = PurePath(names["ob"]).name
        if names.pop("calls", None) is None:
            yield caller, address, None, cost
            continue
        # A call names its library only if that is not the caller's.
        call = Call(PurePath(names.pop("cob", caller)).name, names["cfn"])
        # The call that leads back to `main` has the whole profile beneath it.
        if names["fn"] not in ("(below main)", "_start"):
            yield caller, address, call, cost
