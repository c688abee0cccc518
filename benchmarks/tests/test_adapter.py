"""The RDMA port is chosen from the kernel's table of devices."""

import tempfile
import unittest
from pathlib import Path

from comparison import adapter
from comparison.adapter import Adapter
from comparison.errors import BenchmarkError


class Choice(unittest.TestCase):
    def setUp(self):
        self.devices = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def add(self, name, *states, is_software=False):
        for number, state in enumerate(states, start=1):
            port = self.devices / name / "ports" / str(number)
            port.mkdir(parents=True)
            (port / "state").write_text(state + "\n")
        if is_software:
            (self.devices / name / "parent").write_text("eth0\n")

    def test_active_hardware_comes_first_unless_another_is_named(self):
        self.add("a_rxe", "4: ACTIVE", is_software=True)
        self.add("mlx4_0", "1: DOWN", "4: ACTIVE")
        self.assertEqual(adapter.find(None, self.devices), Adapter("mlx4_0", 2, False))
        self.assertIn("EMULATED", adapter.find("a_rxe", self.devices).caption)
        with self.assertRaisesRegex(BenchmarkError, "a_rxe, mlx4_0"):
            adapter.find("mlx5_0", self.devices)

    def test_a_host_with_no_active_port_is_pointed_to_the_lab(self):
        self.add("mlx5_0", "1: DOWN")
        with self.assertRaisesRegex(BenchmarkError, "--lab"):
            adapter.find(None, self.devices)
