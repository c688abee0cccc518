"""Only an addition can be recorded, and nothing else passes."""

import tempfile
import unittest
from pathlib import Path

from .record import review


class Review(unittest.TestCase):
    def setUp(self) -> None:
        self.record = Path(self.enterContext(tempfile.TemporaryDirectory()), "c.txt")
        self.record.write_text("one\ntwo\n")

    def test_an_addition_fails_until_it_is_recorded(self) -> None:
        found = {"one", "two", "three"}
        self.assertIn("--record", review(self.record, found, may_add=False))
        self.assertEqual(review(self.record, found, may_add=True), "")
        self.assertEqual(review(self.record, found, may_add=False), "")

    def test_a_removal_or_a_change_cannot_be_recorded(self) -> None:
        for found in ({"one"}, {"one", "2"}):
            self.assertIn("  - two\n", review(self.record, found, may_add=True))
            self.assertEqual(self.record.read_text(), "one\ntwo\n")
