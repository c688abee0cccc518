"""Takes a row from its description to its summaries, showing progress on standard error."""

import sys
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from . import exchanges, java, provider, selvedge
from .contender import Contender
from .cores import Cores, Distance
from .options import Options
from .report import figure
from .rounds import Measurements, Round, run_rounds
from .rows import Caller, Row, Subject
from .summary import Summary, summarize


class Runner:
    def __init__(self, options: Options, program: Path, build_directory: Path) -> None:
        self._options = options
        self._program = program
        self._directory = build_directory
        self._peers = {peer.name: peer.build(build_directory) for peer in options.peers}
        self._cores = Cores(build_directory, options.cpus)

    def compare(self, row: Row) -> list[Summary]:
        rivals = self._rivals(row)
        subjects = row.subjects_for(self._peers)
        distinct = {subject.name: subject for subject in subjects}.values()
        contenders = [self._ours(row, subject) for subject in distinct]
        contenders += [variant for variants in rivals.values() for variant in variants]
        names = {rival: [v.name for v in variants] for rival, variants in rivals.items()}
        holds = row.workload.polls and not self._options.anywhere
        summaries = []
        with self._cores.awake() if holds else nullcontext():
            for distance in self._cores.distances() if holds else [None]:
                measured = self._measure(row, contenders, distance)
                summaries += [summarize(row, it, names, measured, distance) for it in subjects]
        exchanges.end_unused()
        return summaries

    def _measure(
        self, row: Row, contenders: list[Contender], distance: Distance | None
    ) -> Measurements:
        if distance is not None:
            held = partial(self._cores.at, distance)
            contenders = [replace(it, measure=partial(held, it.measure)) for it in contenders]
        name = f"{row.name}, {distance}" if distance else row.name
        show = partial(self._show_round, name, row.workload.test.unit)
        measurements = run_rounds(contenders, self._options.rounds, show)
        for contender, error in measurements.errors.items():
            print(f"error: {name}: {contender}: {error}", file=sys.stderr)
        return measurements

    def _ours(self, row: Row, subject: Subject) -> Contender:
        if subject.caller is None:
            return selvedge.contender(self._program, row.workload, subject)
        if subject.caller is Caller.JAVA:
            return java.contender(self._program, self._directory, row.workload, subject)
        if subject.caller is Caller.C:
            places = self._program, self._directory
            return selvedge.exchanging(*places, row.workload, subject, self._options.cpus)
        folders = self._program.parent, self._directory
        return provider.contender(*folders, row.workload, subject, self._options.cpus)

    def _rivals(self, row: Row) -> dict[str, list[Contender]]:
        if baseline := row.baseline:
            return {baseline.name: [self._ours(row, baseline)]}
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
