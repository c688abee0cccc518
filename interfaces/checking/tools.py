"""Runs the compilers that describe an interface."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def output_of(*command: str | Path, given: str = "") -> str:
    ran = subprocess.run(command, cwd=ROOT, input=given, stdout=subprocess.PIPE, text=True)
    if ran.returncode != 0:
        sys.exit(f"interfaces/check: {command[0]} failed, so nothing was compared.")
    return ran.stdout
