"""Tests of the measuring tools. They need neither Selvedge nor the peers."""
