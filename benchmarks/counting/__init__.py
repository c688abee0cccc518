"""Counts the instructions that a message takes."""
