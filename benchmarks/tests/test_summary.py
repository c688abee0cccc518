"""Rounds become ratios and verdicts."""

import unittest

from comparison import report, workload
from comparison.rounds import Measurements
from comparison.rows import shm_row, verbs_row
from comparison.summary import Ratio, Rival, Verdict, summarize

LATENCY, RATE = workload.Test.LATENCY, workload.Test.RATE
NAMES = ("selvedge shm", "ucx", "mpi a", "mpi b")
RIVALS = {"ucx": ["ucx"], "mpich": ["mpi a", "mpi b"]}


def summary_of(test, target, rounds, errors=None):
    row = shm_row("row", test, 8, target)
    figures = [dict(zip(NAMES, values, strict=False)) for values in rounds]
    return summarize(row, row.subjects[0], RIVALS, Measurements(figures, errors or {}))


class Summaries(unittest.TestCase):
    def test_the_ratio_is_to_the_fastest_of_each_round(self):
        rounds = [(50, 100, 200, 300), (300, 800, 400, 900), (90, 500, 600, 100)]
        summary = summary_of(LATENCY, 0.85, rounds)
        self.assertEqual(summary.ratio, Ratio(median=0.75, min=0.5, max=0.9))
        self.assertEqual(summary.median, 90)
        self.assertEqual(summary.rivals["mpich"], Rival("mpi b", 300))

    def test_the_fastest_rate_is_the_highest(self):
        summary = summary_of(RATE, 3, [(40, 10, 20, 5)])
        self.assertEqual(summary.ratio.median, 2)
        self.assertEqual(summary.rivals["mpich"], Rival("mpi a", 20))

    def test_a_target_is_a_ceiling_for_latency_and_a_floor_for_rate(self):
        for test, target, verdict in (
            (LATENCY, 1.9, Verdict.MISSED),
            (LATENCY, 2, Verdict.MET),
            (RATE, 2, Verdict.MET),
            (RATE, 2.1, Verdict.MISSED),
        ):
            with self.subTest(test=test, target=target):
                self.assertIs(summary_of(test, target, [(2, 1, 1, 1)]).verdict, verdict)

    def test_a_test_without_peers_is_judged_by_its_own_median(self):
        row = shm_row("row", workload.Test.OVERLAP, 8, 90)
        for figures, verdict, cell in (
            ((0, 95, 99), Verdict.MET, "95.0 (0 to 99.0)"),
            ((80, 89, 100), Verdict.MISSED, "89.0 (80.0 to 100)"),
        ):
            with self.subTest(figures):
                rounds = Measurements([{"selvedge shm": figure} for figure in figures])
                summary = summarize(row, row.subjects[0], {}, rounds)
                self.assertEqual((summary.ratio, summary.verdict), (None, verdict))
                self.assertIn(cell, report.markdown([summary], []))

    def test_a_failed_peer_leaves_no_ratio(self):
        summary = summary_of(RATE, 3, [(100, 1, 1)], errors={"mpi b": "hung"})
        self.assertIs(summary.verdict, Verdict.ERROR)
        self.assertIsNone(summary.ratio)
        self.assertEqual(summary.rivals, {"ucx": Rival("ucx", 1), "mpich": None})

    def test_a_subject_that_names_a_peer_is_held_to_that_one_alone(self):
        row = verbs_row("row", LATENCY, 8, perftest=1.1, ucx=1)
        measurements = Measurements([{"selvedge verbs": 120, "perftest": 100, "ucx": 150}])
        rivals = {"perftest": ["perftest"], "ucx": ["ucx"]}
        summaries = [summarize(row, subject, rivals, measurements) for subject in row.subjects]
        self.assertEqual(
            [(summary.ratio.median, summary.verdict) for summary in summaries],
            [(1.2, Verdict.MISSED), (0.8, Verdict.MET)],
        )
