"""The command line, and the steps from building to printing."""

import argparse
import os
import signal
import sys
import tempfile
from fnmatch import fnmatchcase
from pathlib import Path

from comparison import processes
from comparison.errors import BenchmarkError

from . import report, run, sources


def main() -> int:
    processes.unwind_on_signals()
    options = _parser().parse_args()
    try:
        with tempfile.TemporaryDirectory(prefix="selvedge-instructions-") as directory:
            _count(options, Path(directory))
    except BenchmarkError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # A reader such as `head` has all that it wants, and nothing more may be flushed to it.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


def _count(options: argparse.Namespace, directory: Path) -> None:
    patterns = options.rows.split(",")
    for pattern in patterns:
        if not any(fnmatchcase(row, pattern) for row in run.ROWS):
            raise BenchmarkError(f"no row matches {pattern!r}; the rows are {', '.join(run.ROWS)}")
    program = run.build(directory)
    in_lab = options.transport == "verbs" and not options.here
    arguments = [
        f"--{name}={getattr(options, name)}" for name in ("transport", "messages", "pause")
    ]
    passes = run.count(program, arguments, directory, in_lab)
    passes = [each for each in passes if any(fnmatchcase(each.name, p) for p in patterns)]
    places = sources.locate(program, {at for each in passes for at, _ in each.profile.ours})

    if options.by:
        for each in passes:
            print(report.breakdown(each, places, options.by == "line"), end="\n\n")
    print(report.summary(passes, places))
    where = "verbs, on emulated Soft-RoCE" if in_lab else options.transport
    print(f"\nInstructions for each 8-byte message, or piece of a list, over {where}.")
    if any(each.idle_polls for each in passes):
        print("warning: idle polls raised some counts; try a longer --pause", file=sys.stderr)


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description="Counts Selvedge's instructions to send and to receive an 8-byte message.\n"
        "Exits with 1 if the run fails, but not for a missed target.\n\n"
        "Each message is given time to arrive before the poll. Polls that still find nothing are\n"
        "counted and reported, and a longer --pause removes them. In a ping-pong, the receiving\n"
        "poll also reaps that side's sends.\n\n"
        "The library is inlined into the calling loop, so the line tables divide the two, and a\n"
        "few register saves may fall on either side. --by charges inlined standard-library code\n"
        "and calls to libc to the line of Selvedge that uses them. Function names are more exact\n"
        "if llvm-addr2line is installed.\n\n"
        "A worker does its housekeeping once in each kernel tick, so a preloaded clock ticks once\n"
        "in 1,000 reads, however slow the run is. Callgrind cannot run the vDSO, so a read of the\n"
        "coarse clock is charged the 62 instructions that it takes on x86-64 with glibc 2.36.",
        epilog="rows:\n  " + "\n  ".join(run.ROWS),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--transport", choices=("verbs", "shm"), default="verbs", help="(default: %(default)s)")
    add("--here", action="store_true", help="use this host's adapter, and not the emulated lab")
    add("--by", choices=("function", "line"), help="also show where the instructions are")
    add("--rows", default="*", help="names or patterns to show, as in 'single-*' (default: all)")
    add(
        "--messages",
        type=_positive,
        default=2048,
        metavar="N",
        help="for each row (default: %(default)s)",
    )
    add(
        "--pause",
        type=_positive,
        default=200,
        metavar="MICROSECONDS",
        help="the time for each message to arrive (default: %(default)s)",
    )
    return parser
