"""Writes the counts as Markdown tables."""

from collections import Counter
from collections.abc import Mapping, Sequence

from comparison.report import table

from .run import EXAMPLE, Pass
from .sources import Place

TARGET = 250
# A lone message bears a whole poll, which a batch shares.
LONE_RECEIVE_TARGET = 300
PIECE_TARGET = 100
# Rarer work is summed into one line.
LEAST_SHOWN = 0.05

Places = Mapping[int, Place]


def summary(passes: Sequence[Pass], places: Places) -> str:
    header = ["Row", "Selvedge", "Calling loop", "Verbs libraries", "Idle polls"]
    return table([*header, "At most", "Result"], [_cells(each, places) for each in passes])


def breakdown(counted: Pass, places: Places, by_line: bool) -> str:
    """Functions come costliest first, and lines in the order of their files."""
    costs = Counter[tuple[str, int, str]]()
    for (address, callee), cost in counted.profile.ours.items():
        place = places[address]
        line = int(place.line) if by_line and place.line.isdigit() else 0
        costs[place.file, line, f"{place.function} > {callee}" if callee else place.function] += (
            cost
        )
    body, rest = [], 0.0
    for (file, line, function), cost in sorted(costs.items()) if by_line else costs.most_common():
        each = cost / counted.messages
        if each < LEAST_SHOWN:
            rest += each
        else:
            body.append([f"{each:6.1f}", f"{file}:{line}" if line else file, function])
    body.append([f"{rest:6.1f}", "", "all others"])
    return table([counted.name, "Source", "Function"], body)


def _cells(counted: Pass, places: Places) -> list[str]:
    ours = counted.profile.ours
    caller = sum(
        cost
        for (address, _), cost in ours.items()
        if places[address].file.endswith(f"/{EXAMPLE}.rs")
    )
    selvedge = ours.total() - caller
    is_lone_receive = counted.batch == 1 and counted.direction != "send"
    target = LONE_RECEIVE_TARGET if is_lone_receive else TARGET
    if counted.direction == "list":
        target = PIECE_TARGET
    counts = (selvedge, caller, counted.profile.verbs)
    return [
        counted.name,
        *(f"{count / counted.messages:.1f}" for count in counts),
        str(counted.idle_polls),
        str(target),
        "met" if selvedge <= target * counted.messages else "missed",
    ]
