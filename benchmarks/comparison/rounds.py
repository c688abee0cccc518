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


class Rounds:
    """Takes its figures one at a time, so that other work can come between two.

    A contender that fails sits out the later rounds, so a hang costs only one timeout.
    """

    def __init__(
        self, contenders: Sequence[Contender], count: int, after_round: Callable[[int, Round], None]
    ) -> None:
        self.measurements = Measurements()
        self._contenders = contenders
        self._count = count
        self._after_round = after_round
        self._figures: Round = {}
        self._turn = 0
        self._calibrated: set[str] = set()

    @property
    def is_done(self) -> bool:
        return len(self.measurements.rounds) == self._count

    def step(self, counts: Callable[[], bool]) -> bool:
        """Takes the next figure. False if `counts` then refuses it, and it is to be taken again."""
        rounds, errors = self.measurements.rounds, self.measurements.errors
        contender = self._contenders[(len(rounds) + self._turn) % len(self._contenders)]
        if contender.name not in errors:
            try:
                figure = self._measure(contender)
                if not counts():
                    return False
                self._figures[contender.name] = figure
            except BenchmarkError as error:
                errors[contender.name] = str(error)
        self._turn = (self._turn + 1) % len(self._contenders)
        if self._turn == 0:
            rounds.append(self._figures)
            self._figures = {}
            self._after_round(len(rounds), rounds[-1])
        return True

    def _measure(self, contender: Contender) -> float:
        if contender.name not in self._calibrated:
            self._calibrated.add(contender.name)
            contender.calibrate()
        return contender.measure()

    def give_up(self, why: str) -> None:
        for contender in self._contenders:
            self.measurements.errors.setdefault(contender.name, why)
        while not self.is_done:
            self.step(lambda: True)
