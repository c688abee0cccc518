"""Reduces a row's rounds to medians, ratios and a verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from statistics import median

from .cores import Distance
from .rounds import Measurements
from .rows import Row, Subject
from .workload import Test


class Verdict(StrEnum):
    MET = "met"
    MISSED = "missed"
    ERROR = "error"


@dataclass(frozen=True)
class Ratio:
    median: float
    min: float
    max: float


@dataclass(frozen=True)
class Rival:
    """A peer, or the row's baseline, in the variant that has the best median."""

    variant: str
    median: float


@dataclass(frozen=True)
class Race:
    """A second build's median, and the ratio to it. Each is None if a run that it needs failed."""

    median: float | None
    ratio: Ratio | None


@dataclass(frozen=True)
class Summary:
    row: Row
    subject: Subject
    median: float | None
    # None for a rival that failed in any variant, since its best is then unknown.
    rivals: dict[str, Rival | None]
    ratio: Ratio | None
    verdict: Verdict | None
    measurements: Measurements
    # None if the cores were not held.
    distance: Distance | None
    # None unless a second build ran.
    race: Race | None


def second_name(name: str) -> str:
    """What the second build's contender is called."""
    return f"second {name}"


def summarize(
    row: Row,
    subject: Subject,
    rivals: Mapping[str, Sequence[str]],
    measurements: Measurements,
    distance: Distance | None = None,
) -> Summary:
    """`rivals` gives, for each rival, the contenders that are its variants."""
    test, subject = row.workload.test, subject.at(distance)
    if row.baseline is None:
        rivals = {name: names for name, names in rivals.items() if subject.is_against(name)}
    variants = [variant for names in rivals.values() for variant in names]
    failed = measurements.errors.keys() & {subject.name, *variants}
    # A ratio to only the rivals that survived could flatter us, so there is none.
    has_ratio = bool(variants) and not failed
    ratio = _ratio_to_fastest(test, subject.name, variants, measurements) if has_ratio else None
    ours = None if subject.name in failed else median(measurements.figures_of(subject.name))
    judged = ratio.median if ratio else ours
    # A target for a ratio says nothing about the figure itself.
    target = None if row.has_peers and not variants else subject.target
    race = _race(test, subject.name, measurements)
    has_error = bool(failed) or (race is not None and race.median is None)
    return Summary(
        row=row,
        subject=replace(subject, target=target),
        median=ours,
        rivals={
            rival: None if failed & set(names) else _best_variant(test, names, measurements)
            for rival, names in rivals.items()
        },
        ratio=ratio,
        verdict=_judge(test, None if has_error else judged, target),
        measurements=measurements,
        distance=distance,
        race=race,
    )


def _race(test: Test, name: str, measurements: Measurements) -> Race | None:
    second = second_name(name)
    if second in measurements.errors:
        return Race(None, None)
    if not (figures := measurements.figures_of(second)):
        return None
    if name in measurements.errors:
        return Race(median(figures), None)
    return Race(median(figures), _ratio_to_fastest(test, name, [second], measurements))


def _ratio_to_fastest(
    test: Test, subject: str, variants: Sequence[str], measurements: Measurements
) -> Ratio:
    # Taken within each round, because the machine's speed drifts between rounds.
    fastest = min if test.less_is_better else max
    ratios = [
        figures[subject] / fastest(figures[variant] for variant in variants)
        for figures in measurements.rounds
    ]
    return Ratio(median(ratios), min(ratios), max(ratios))


def _best_variant(test: Test, variants: Sequence[str], measurements: Measurements) -> Rival:
    fastest = min if test.less_is_better else max
    candidates = (Rival(name, median(measurements.figures_of(name))) for name in variants)
    return fastest(candidates, key=lambda rival: rival.median)


def _judge(test: Test, figure: float | None, target: float | None) -> Verdict | None:
    if figure is None:
        return Verdict.ERROR
    if target is None:
        return None
    is_met = figure <= target if test.less_is_better else figure >= target
    return Verdict.MET if is_met else Verdict.MISSED
