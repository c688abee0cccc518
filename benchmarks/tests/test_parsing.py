"""Each program's output becomes a figure in the right unit, or an error."""

import json
import unittest

from comparison import jobs, perftest, selvedge, ucx, workload
from comparison.errors import BenchmarkError
from comparison.peers import PEERS
from comparison.rows import VERBS_ROWS, Caller, Subject, select_rows
from comparison.workload import Medium, Workload

LATENCY = Workload(Medium.TCP, workload.Test.LATENCY, 8)
RATE = Workload(Medium.SHM, workload.Test.RATE, 8)
BANDWIDTH = Workload(Medium.SHM, workload.Test.BANDWIDTH, 65536)

UCX_HEADER = (
    "iterations,50.0_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr\n"
)


class UcxOutput(unittest.TestCase):
    def test_latency_agrees_with_the_overall_mean_and_not_the_percentile(self):
        output = UCX_HEADER + "20000,0.115,0.123,0.123,61.95,61.95,8120234,8120234\n"
        self.assertAlmostEqual(LATENCY.value_at(ucx.parse_message_rate(output)), 123, delta=0.5)

    def test_bandwidth_agrees_with_its_binary_megabytes(self):
        output = UCX_HEADER + "20000,10.159,10.452,10.452,5979.57,5979.57,95673,95673\n"
        value = BANDWIDTH.value_at(ucx.parse_message_rate(output))
        self.assertAlmostEqual(value, 5979.57 * 2**20 / 1e9, places=3)

    def test_a_slow_rate_is_not_rounded_to_a_whole_number(self):
        output = UCX_HEADER + "   6,19.000,33788.999,33788.999,29.60,29.60,30,30\n"
        self.assertAlmostEqual(ucx.parse_message_rate(output), 29.60, places=2)

    def test_warnings_are_passed_over(self):
        output = "[1.5] UCX WARN slow, sorry\n" + UCX_HEADER + "9,1,1,1,1,1,1000000,2000000\n"
        self.assertEqual(RATE.value_at(ucx.parse_message_rate(output)), 2)

    def test_a_missing_or_cut_result_is_an_error(self):
        for output in ("", UCX_HEADER, UCX_HEADER + "20000,0.115\n"):
            with self.subTest(output), self.assertRaises(BenchmarkError):
                ucx.parse_message_rate(output)


class PerftestOutput(unittest.TestCase):
    PREAMBLE = "Device not recognized to implement inline feature. Disabling it\n" + "-" * 87 + "\n"

    def value(self, output, measured):
        return measured.value_at(perftest.parse_message_rate(self.PREAMBLE + output, measured))

    def test_latency_is_already_half_a_round_trip(self):
        self.assertAlmostEqual(self.value("312.589460\n", LATENCY), 312589.46)

    def test_bandwidth_is_in_decimal_gigabits(self):
        self.assertAlmostEqual(self.value("0.341325\n", BANDWIDTH), 0.341325 / 8)

    def test_anything_but_one_result_is_an_error(self):
        for output in ("", "1.0\n2.0\n", "Completion with error at client 12\n"):
            with self.subTest(output), self.assertRaisesRegex(BenchmarkError, "one result"):
                self.value(output, LATENCY)

    def test_a_figure_without_the_clocks_rate_is_told_apart(self):
        for output in ("inf\n", "-nan\n", "0.000000\n"):
            with self.subTest(output), self.assertRaises(perftest.NoFigureError):
                self.value(output, LATENCY)


class MpiOutput(unittest.TestCase):
    def test_counts_become_each_unit(self):
        rate = workload.parse_message_rate("a warning\nmessages=1000000 seconds=0.5\n")
        self.assertEqual(LATENCY.value_at(rate), 500)
        self.assertEqual(RATE.value_at(rate), 2)
        self.assertAlmostEqual(BANDWIDTH.value_at(rate), 131.072)

    def test_anything_but_one_positive_result_is_an_error(self):
        for output in ("", "messages=1 seconds=0\n", "messages=1 seconds=1\n" * 2):
            with self.subTest(output), self.assertRaises(BenchmarkError):
                workload.parse_message_rate(output)


class BarrierOutput(unittest.TestCase):
    RESULT = "messages=100 seconds=0.5\n"

    def test_one_job_of_the_right_size_gives_its_rate(self):
        self.assertEqual(jobs.parse_barrier_rate(f"ranks=2\n{self.RESULT}", 2), 200)

    def test_ranks_that_did_not_meet_are_an_error(self):
        with self.assertRaisesRegex(BenchmarkError, "one job of 2 ranks"):
            jobs.parse_barrier_rate(f"ranks=1\n{self.RESULT}", 2)


class SelvedgeOutput(unittest.TestCase):
    def parse(self, **changes):
        result = {"test": "tag-lat", "transport": "uring", "size": 8, "value": 7.5, "unit": "ns"}
        return selvedge.parse(json.dumps(result | changes) + "\n", LATENCY, Subject("uring"))

    def test_extra_fields_are_allowed(self):
        self.assertEqual(self.parse(p99=20), 7.5)

    def test_a_result_for_something_else_is_an_error(self):
        for key, other in {"transport": "epoll", "test": "tag-bw", "size": 9, "unit": "us"}.items():
            with self.subTest(key), self.assertRaisesRegex(BenchmarkError, key):
                self.parse(**{key: other})

    def test_a_meaningless_value_is_an_error(self):
        for value in (0, -1, None, float("nan"), float("inf")):
            with self.subTest(value), self.assertRaises(BenchmarkError):
                self.parse(value=value)

    def test_an_overlap_of_nothing_is_a_result(self):
        result = {"test": "overlap", "transport": "shm", "size": 8, "value": 0.0, "unit": "%"}
        overlap = Workload(Medium.SHM, workload.Test.OVERLAP, 8)
        self.assertEqual(selvedge.parse(json.dumps(result), overlap, Subject("shm")), 0)


class MemoryOutput(unittest.TestCase):
    def test_each_row_takes_its_own_size(self):
        output = "peak=400000000 left=5000000\n"
        self.assertEqual(selvedge.parse_megabytes(output, workload.Test.MEMORY_PEAK), 400)
        self.assertEqual(selvedge.parse_megabytes(output, workload.Test.MEMORY_LEFT), 5)

    def test_a_cut_result_is_an_error(self):
        with self.assertRaises(BenchmarkError):
            selvedge.parse_megabytes("peak=1\n", workload.Test.MEMORY_PEAK)


class RowPatterns(unittest.TestCase):
    def test_each_row_meets_only_the_peers_that_can_run_its_test(self):
        for name, peers in {
            "shm-lat-8": ["ucx", "openmpi", "mpich", "line"],
            "am-rate-8": ["ucx"],
            "stream-bw-1M": ["blocking-socket", "polling-socket"],
            "engine-lat-8": [],
            "overlap-shm-4M": [],
        }.items():
            with self.subTest(name):
                [row] = select_rows([name])
                self.assertEqual([peer.name for peer in PEERS if row.is_against(peer.name)], peers)
                self.assertEqual(row.subjects_for(peers), list(row.subjects))

    def test_rows_come_once_and_in_table_order(self):
        rows = select_rows(["tcp-lat-8", "???-lat-8"])
        self.assertEqual([row.name for row in rows], ["shm-lat-8", "tcp-lat-8"])

    def test_every_row_of_the_fast_path_runs_the_one_c_program(self):
        rows = select_rows(["fast-path"])
        self.assertIn("hard-shm-deep-rate-8", [row.name for row in rows])
        self.assertEqual({subject.caller for row in rows for subject in row.subjects}, {Caller.C})
        self.assertTrue(all(row.workload.pattern for row in rows))

    def test_a_pattern_that_matches_nothing_is_an_error(self):
        with self.assertRaisesRegex(BenchmarkError, "udp"):
            select_rows(["shm-*", "udp-*"])

    def test_verbs_rows_have_to_be_asked_for(self):
        self.assertEqual(select_rows(["*"], VERBS_ROWS), list(VERBS_ROWS))
        with self.assertRaisesRegex(BenchmarkError, "--lab"):
            select_rows(["verbs-lat-8"])
