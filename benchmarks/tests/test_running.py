"""Runs are interleaved, and their failures are kept."""

import unittest

from comparison import processes
from comparison.contender import Contender
from comparison.cores import dividing_line
from comparison.errors import BenchmarkError
from comparison.rounds import Rounds


def run_rounds(contenders, count, counts=lambda: True):
    rounds = Rounds(contenders, count, lambda *_: None)
    while not rounds.is_done:
        rounds.step(counts)
    return rounds.measurements


class Interleaving(unittest.TestCase):
    def test_the_order_rotates(self):
        measurements = run_rounds([Contender(n, lambda: 1.0) for n in "abc"], 4)
        self.assertEqual(["".join(r) for r in measurements.rounds], ["abc", "bca", "cab", "abc"])

    def test_a_figure_that_does_not_count_is_taken_again(self):
        figures, verdicts = iter([1.0, 2.0, 3.0]), iter([True, False, True])
        measurements = run_rounds([Contender("a", figures.__next__)], 2, verdicts.__next__)
        self.assertEqual(measurements.figures_of("a"), [1.0, 3.0])

    def test_a_failure_is_kept_and_the_others_go_on(self):
        broken = Contender("broken", lambda: processes.run(["sh", "-c", "echo why >&2; exit 3"]))
        measurements = run_rounds([broken, Contender("sound", lambda: 1.0)], 2)
        self.assertEqual(measurements.rounds, [{"sound": 1.0}] * 2)
        self.assertRegex(measurements.errors["broken"], r"status 3\s+why")


class Distances(unittest.TestCase):
    def test_two_levels_are_divided_and_a_few_strays_are_not(self):
        self.assertEqual(dividing_line([40.0, 160.0] * 5), 80)
        self.assertIsNone(dividing_line([40.0] * 50 + [900.0] * 4))
        self.assertIsNone(dividing_line([40.0, 160.0]))
        self.assertIsNone(dividing_line([40.0, 70.0] * 50))


class Processes(unittest.TestCase):
    def test_a_program_that_hangs_is_reported_and_ended(self):
        with (
            self.assertRaisesRegex(BenchmarkError, "did not finish"),
            processes.start(["sleep", "60"]) as job,
        ):
            job.finish(timeout=0.01)
        self.assertLess(job.process.returncode, 0)
