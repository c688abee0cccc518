"""Rounds become ratios and verdicts."""

import unittest

from comparison import report, workload
from comparison.cores import Distance
from comparison.rounds import Measurements
from comparison.rows import select_rows, shm_row, verbs_row
from comparison.summary import Race, Ratio, Rival, Verdict, summarize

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

    def test_the_shortest_latency_is_held_to_the_peers_near_and_to_a_line_far(self):
        [row] = select_rows(["shm-lat-8"])
        measurements = Measurements([{"selvedge shm": 120, "ucx": 150, "line": 100}])
        rivals = {"ucx": ["ucx"], "line": ["line"]}
        for distance, verdicts in (
            (Distance.NEAR, [Verdict.MET, None]),
            (None, [Verdict.MET, None]),
            (Distance.FAR, [None, Verdict.MISSED]),
        ):
            with self.subTest(distance):
                found = [summarize(row, it, rivals, measurements, distance) for it in row.subjects]
                self.assertEqual([summary.verdict for summary in found], verdicts)

    def test_memory_has_a_ceiling(self):
        [row] = select_rows(["memory-peak"])
        for megabytes, verdict in ((399, Verdict.MET), (401, Verdict.MISSED)):
            rounds = Measurements([{"selvedge shm": megabytes}])
            self.assertIs(summarize(row, row.subjects[0], {}, rounds).verdict, verdict)


class Races(unittest.TestCase):
    def summary(self, rivals, figures, errors=None):
        [row] = select_rows(["shm-rate-8"])
        rounds = Measurements([{"selvedge shm": 30, **figures}], errors or {})
        return summarize(row, row.subjects[0], rivals, rounds)

    def test_the_second_build_has_its_own_ratio_and_is_no_peer(self):
        summary = self.summary({"ucx": ["ucx"]}, {"ucx": 10, "second selvedge shm": 60})
        self.assertEqual(summary.race, Race(60, Ratio(0.5, 0.5, 0.5)))
        self.assertEqual((summary.ratio.median, summary.verdict), (3, Verdict.MET))
        self.assertIn("0.500 (0.500 to 0.500)", report.markdown([summary], []))

    def test_without_peers_a_target_for_a_ratio_is_not_judged(self):
        self.assertIsNone(self.summary({}, {"second selvedge shm": 60}).verdict)

    def test_a_second_build_that_fails_is_an_error(self):
        summary = self.summary({}, {}, {"second selvedge shm": "hung"})
        self.assertEqual((summary.race, summary.verdict), (Race(None, None), Verdict.ERROR))
