"""Anything that takes a turn in a round."""

from collections.abc import Callable
from dataclasses import dataclass


def _nothing() -> None:
    pass


@dataclass(frozen=True)
class Contender:
    name: str
    # Does one short run and returns its figure, in the unit of the workload's test.
    measure: Callable[[], float]
    # Called once before the first round, so that it does not separate that round's runs.
    calibrate: Callable[[], None] = _nothing
