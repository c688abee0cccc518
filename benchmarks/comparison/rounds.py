"""Runs one row's contenders in interleaved rounds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from .contender import Contender
from .errors import BenchmarkError

# The figure of each contender that ran, by name, in the order that they ran.
Round = dict[str, float]


@dataclass
class Measurements:
    rounds: list[Round] = field(default_factory=list)
    # Why each contender that failed did so, by name.
    errors: dict[str, str] = field(default_factory=dict)

    def figures_of(self, name: str) -> list[float]:
        return [figures[name] for figures in self.rounds if name in figures]


def run_rounds(
    contenders: Sequence[Contender], count: int, after_round: Callable[[int, Round], None]
) -> Measurements:
    """A contender that fails sits out the later rounds, so a hang costs only one timeout."""
    measurements = Measurements()
    for contender in contenders:
        try:
            contender.calibrate()
        except BenchmarkError as error:
            measurements.errors[contender.name] = str(error)

    for index in range(count):
        figures: Round = {}
        first = index % len(contenders)
        for contender in (*contenders[first:], *contenders[:first]):
            if contender.name in measurements.errors:
                continue
            try:
                figures[contender.name] = contender.measure()
            except BenchmarkError as error:
                measurements.errors[contender.name] = str(error)
        measurements.rounds.append(figures)
        after_round(index + 1, figures)
    return measurements
