"""Checks that the public interfaces still have every line of their records, and no other."""

import argparse
import sys

from . import c, java, record, rust
from .tools import ROOT

LISTERS = {"rust": rust.promises, "c": c.promises, "java": java.promises}


def main() -> int:
    parser = argparse.ArgumentParser(prog="interfaces/check", description=__doc__)
    parser.add_argument("--only", choices=LISTERS, help="check just this one")
    parser.add_argument("--record", action="store_true", help="add what is new to the records")
    options = parser.parse_args()
    has_failed = False
    for name in [options.only] if options.only else LISTERS:
        found = set(LISTERS[name]())
        complaint = record.review(ROOT / "interfaces" / f"{name}.txt", found, options.record)
        print(complaint or f"{name}: all {len(found)} promises are kept.", flush=True)
        has_failed |= bool(complaint)
    return int(has_failed)


sys.exit(main())
