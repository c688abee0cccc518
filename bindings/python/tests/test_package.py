import importlib.metadata
import re
import subprocess
from pathlib import Path

import pytest
import selvedge

MANUAL = Path(__file__).parents[3] / "docs" / "python.md"
PROGRAMS = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)


@pytest.mark.parametrize("number", range(max(len(PROGRAMS), 1)))
def test_the_manuals_programs_run(script, number):
    process = script(PROGRAMS[number])
    assert (process.communicate(timeout=120), process.returncode) == (("", ""), 0)


def test_the_wheel_serves_every_cpython_and_links_only_the_c_runtime():
    assert "Tag: cp311-abi3-" in importlib.metadata.distribution("selvedge").read_text("WHEEL")
    dynamic = subprocess.check_output(["readelf", "-d", selvedge._native.__file__], text=True)
    needed = set(re.findall(r"\(NEEDED\).*\[(\w+)", dynamic))
    assert "libc" in needed and needed <= {"libc", "libm", "libgcc_s", "ld"}
