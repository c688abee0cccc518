"""Tests of the comparison harness. They need neither Selvedge nor the peers."""
