"""The figures of native/collectives.c are read only from one whole job."""

import unittest

from comparison.collectives import parse_times
from comparison.errors import BenchmarkError

OUTPUT = "ranks=2 length=8 calls=1000 seconds=0.5\nranks=2 length=64 calls=10 seconds=0.25\n"


class ParseTimes(unittest.TestCase):
    def test_gives_microseconds_for_each_length(self) -> None:
        self.assertEqual(parse_times(OUTPUT, 2, [8, 64]), [500, 25_000])

    def test_refuses_another_size_of_job_or_a_missing_length(self) -> None:
        for ranks, lengths in ((4, [8, 64]), (2, [8, 64, 512])):
            with self.assertRaises(BenchmarkError):
                parse_times(OUTPUT, ranks, lengths)
