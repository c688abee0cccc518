"""Takes rows from their descriptions to their summaries, showing progress on standard error."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path

from . import exchanges, java, provider, selvedge
from .contender import Contender
from .cores import Cores, Distance
from .options import Options
from .product import Product
from .report import figure
from .rounds import Round, Rounds
from .rows import Caller, Row, Subject
from .summary import Summary, second_name, summarize

# Longer than any one figure may take.
PATIENCE_SECONDS = 180.0


@dataclass(frozen=True)
class Trial:
    """A row at one distance."""

    rounds: Rounds
    summaries: Callable[[], list[Summary]]


class Runner:
    def __init__(self, options: Options, product: Product, build_directory: Path) -> None:
        self._options = options
        self._product = product
        self._directory = build_directory
        self._peers = {peer.name: peer.build(build_directory) for peer in options.peers}
        self._cores = Cores(build_directory, options.cpus)

    def compare(self, rows: Sequence[Row]) -> Iterator[Summary]:
        """Gives each summary when it is ready, which may be out of order."""
        for holds, group in groupby(rows, self._holds_cores):
            with self._cores.awake() if holds else nullcontext():
                yield from self._run(list(group), self._distances() if holds else [None])

    def _distances(self) -> list[Distance | None]:
        return [
            it
            for it in self._cores.distances()
            if it is None or self._options.distance in (None, it)
        ]

    def _holds_cores(self, row: Row) -> bool:
        return row.workload.polls and not self._options.anywhere

    def _run(self, rows: list[Row], distances: Sequence[Distance | None]) -> Iterator[Summary]:
        """Each distance goes through the rows at its own pace, whenever the host grants it."""
        queues = {distance: map(partial(self._trial, distance), rows) for distance in distances}
        trials = {distance: next(queue) for distance, queue in queues.items()}
        last_figure = time.monotonic()
        while trials:
            here = self._cores.distance()
            if here not in trials:
                self._cores.nap()
            elif trials[here].rounds.step(partial(self._is_at, here)):
                last_figure = time.monotonic()
            for distance, trial in list(trials.items()):
                if time.monotonic() - last_figure > PATIENCE_SECONDS:
                    trial.rounds.give_up(f"the cores would not stay {distance}; give --anywhere")
                if trial.rounds.is_done:
                    yield from trial.summaries()
                    exchanges.end_unused()
                    del trials[distance]
                    if following := next(queues[distance], None):
                        trials[distance] = following

    def _is_at(self, distance: Distance | None) -> bool:
        return self._cores.distance() is distance

    def _trial(self, distance: Distance | None, row: Row) -> Trial:
        rivals = self._rivals(row)
        subjects = row.subjects_for(self._peers)
        distinct = {subject.name: subject for subject in subjects}.values()
        contenders = [each for subject in distinct for each in self._builds(row, subject)]
        contenders += [variant for variants in rivals.values() for variant in variants]
        names = {rival: [v.name for v in variants] for rival, variants in rivals.items()}
        name = f"{row.name}, {distance}" if distance else row.name
        show = partial(self._show_round, name, row.workload.test.unit)
        rounds = Rounds(contenders, self._options.rounds, show)

        def summaries() -> list[Summary]:
            for contender, error in rounds.measurements.errors.items():
                print(f"error: {name}: {contender}: {error}", file=sys.stderr)
            return [summarize(row, it, names, rounds.measurements, distance) for it in subjects]

        return Trial(rounds, summaries)

    def _builds(self, row: Row, subject: Subject) -> Iterator[Contender]:
        yield self._ours(self._product, row, subject)
        if second := self._options.against:
            yield replace(self._ours(second, row, subject), name=second_name(subject.name))

    def _ours(self, product: Product, row: Row, subject: Subject) -> Contender:
        workload, directory, cpus = row.workload, self._directory, self._options.cpus
        if subject.caller is None:
            return selvedge.contender(product.command, workload, subject)
        if subject.caller is Caller.JAVA:
            return java.contender(product, directory, workload, subject)
        if workload.test.is_memory:
            return selvedge.weighing(product, directory, workload, subject)
        if subject.caller is Caller.C:
            # Against itself, the differences looked for are as small as those between two jobs.
            fresh = row.baseline is not None or self._options.against is not None
            return selvedge.exchanging(product, directory, workload, subject, cpus, is_fresh=fresh)
        return provider.contender(product.provider, directory, workload, subject, cpus)

    def _rivals(self, row: Row) -> dict[str, list[Contender]]:
        if baseline := row.baseline:
            return {baseline.name: [self._ours(self._product, row, baseline)]}
        return {
            name: variants
            for name, make in self._peers.items()
            if row.is_against(name) and (variants := make(row.workload, self._options.cpus))
        }

    def _show_round(self, name: str, unit: str, number: int, figures: Round) -> None:
        line = f"{name}: round {number} of {self._options.rounds}"
        if self._options.verbose:
            values = ", ".join(f"{who} {figure(value)}" for who, value in figures.items())
            line += f" ({unit}): {values}"
        print(line, file=sys.stderr)
