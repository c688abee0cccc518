"""Takes a row from its description to its summaries, showing progress on standard error."""

import sys
from pathlib import Path

from . import java, provider, selvedge
from .contender import Contender
from .options import Options
from .report import figure
from .rounds import Round, run_rounds
from .rows import Caller, Row, Subject
from .summary import Summary, summarize


class Runner:
    def __init__(self, options: Options, program: Path, build_directory: Path) -> None:
        self._options = options
        self._program = program
        self._directory = build_directory
        self._peers = {peer.name: peer.build(build_directory) for peer in options.peers}

    def compare(self, row: Row) -> list[Summary]:
        rivals = self._rivals(row)
        subjects = row.subjects_for(self._peers)
        distinct = {subject.name: subject for subject in subjects}.values()
        contenders = [self._ours(row, subject) for subject in distinct]
        contenders += [variant for variants in rivals.values() for variant in variants]
        measurements = run_rounds(
            contenders,
            self._options.rounds,
            lambda number, figures: self._show_round(row, number, figures),
        )
        for name, error in measurements.errors.items():
            print(f"error: {row.name}: {name}: {error}", file=sys.stderr)
        names = {rival: [v.name for v in variants] for rival, variants in rivals.items()}
        return [summarize(row, subject, names, measurements) for subject in subjects]

    def _ours(self, row: Row, subject: Subject) -> Contender:
        if subject.caller is None:
            return selvedge.contender(self._program, row.workload, subject)
        if subject.caller is Caller.JAVA:
            return java.contender(self._program, self._directory, row.workload, subject)
        folders = self._program.parent, self._directory
        return provider.contender(*folders, row.workload, subject, self._options.cpus)

    def _rivals(self, row: Row) -> dict[str, list[Contender]]:
        if baseline := row.baseline:
            return {baseline.name: [self._ours(row, baseline)]}
        return {
            name: make(row.workload, self._options.cpus)
            for name, make in self._peers.items()
            if row.is_against(name)
        }

    def _show_round(self, row: Row, number: int, figures: Round) -> None:
        line = f"{row.name}: round {number} of {self._options.rounds}"
        if self._options.verbose:
            values = ", ".join(f"{name} {figure(value)}" for name, value in figures.items())
            line += f" ({row.workload.test.unit}): {values}"
        print(line, file=sys.stderr)
