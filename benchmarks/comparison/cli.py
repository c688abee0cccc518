"""The program's two stages: prepare with the network, then measure without it."""

import os
import signal
import sys
import tempfile
from pathlib import Path
from typing import NoReturn

from . import namespace, report, selvedge
from .errors import BenchmarkError
from .options import Options, parse_options
from .runner import Runner
from .summary import Summary, Verdict


def main() -> int:
    # Each run has its own process group, so these would not reach it unless we unwind.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    try:
        options = parse_options()
        program = options.selvedge or selvedge.build()
        if not namespace.is_entered():
            _install_and_enter_namespace(options, program)
        summaries = _measure(options, program)
    except BenchmarkError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 1 if any(summary.verdict is Verdict.ERROR for summary in summaries) else 0


def _install_and_enter_namespace(options: Options, program: Path) -> NoReturn:
    for peer in options.peers:
        peer.environment.install_if_missing()
    namespace.exec_inside([sys.executable, *sys.argv, "--selvedge", str(program)])


def _measure(options: Options, program: Path) -> list[Summary]:
    namespace.bring_loopback_up()
    # Selvedge pins itself within the set that it inherits, so it gets the same CPUs as the peers.
    os.sched_setaffinity(0, options.cpus)
    summaries: list[Summary] = []
    with tempfile.TemporaryDirectory(prefix="selvedge-compare-") as build_directory:
        runner = Runner(options, program, Path(build_directory))
        for row in options.rows:
            for summary in runner.compare(row):
                summaries.append(summary)
                if options.json:
                    print(report.json_line(summary), flush=True)
    if not options.json:
        print(report.markdown(summaries, options.peers))
    return summaries
