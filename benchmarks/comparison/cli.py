"""The program's two stages: prepare with the network, then measure without it."""

import os
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from . import (
    adapter,
    curves,
    exchanges,
    installation,
    java,
    jobs,
    lab,
    namespace,
    processes,
    provider,
    report,
    selvedge,
)
from .adapter import Adapter
from .cores import Distance
from .errors import BenchmarkError
from .options import Options, parse_options
from .product import Product
from .rows import Caller
from .runner import Runner
from .summary import Summary, Verdict


def main() -> int:
    processes.unwind_on_signals()
    try:
        options = parse_options()
        if options.lab and not lab.is_entered():
            return _run_in_lab(_same_command(options, _prepare(options)), max(options.cpus) + 1)
        if options.verbs:
            # Not in a namespace, since a RoCE port needs its network interface.
            port = adapter.find(options.device)
            product = _prepare(options)
        elif namespace.is_entered():
            namespace.bring_loopback_up()
            if options.congestion:
                namespace.choose_congestion_control(options.congestion)
            port, product = None, _product(options)
        else:
            namespace.exec_inside(_same_command(options, _prepare(options)))
        summaries = _measure(options, product, port)
    except BenchmarkError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 1 if any(summary.verdict is Verdict.ERROR for summary in summaries) else 0


def _product(options: Options) -> Product:
    return options.product or Product.beside(selvedge.build())


def _prepare(options: Options) -> Product:
    """Does all that needs the network."""
    product = _product(options)
    if options.product is None and any(row.workload.test.is_job for row in options.rows):
        jobs.build()
    callers = {subject.caller for row in options.rows for subject in row.subjects}
    if callers - {None, Caller.JAVA, Caller.C}:
        provider.prepare()
    if Caller.JAVA in callers and not options.is_installed and not namespace.is_entered():
        java.pack_jar(product.lib)
    if options.svg:
        curves.prepare()
    if not lab.is_entered():
        for peer in options.peers:
            peer.install_if_missing()
    return product


def _same_command(options: Options, product: Product) -> list[str]:
    built = [] if options.product else ["--selvedge", str(product.command)]
    return [sys.executable, *sys.argv, *built]


def _run_in_lab(same_command: list[str], cpus: int) -> int:
    command = ["env", f"XDG_CACHE_HOME={installation.cache()}", *same_command]
    with tempfile.TemporaryDirectory(prefix="selvedge-compare-") as out:
        # The lab has one console, so the results come back apart from the progress.
        status = lab.run(f"{lab.quote(command)} >{lab.OUT}/results", Path(out), cpus)
        with suppress(FileNotFoundError):
            print(Path(out, "results").read_text(), end="")
    return status


def _measure(options: Options, product: Product, port: Adapter | None) -> list[Summary]:
    # Selvedge pins itself within the set that it inherits, so it gets the same CPUs as the peers.
    os.sched_setaffinity(0, options.cpus)
    summaries: list[Summary] = []
    rows = [row.on(port) for row in options.rows]
    with (
        tempfile.TemporaryDirectory(prefix="selvedge-compare-") as build_directory,
        exchanges.serving(),
    ):
        runner = Runner(options, product, Path(build_directory))
        try:
            for summary in runner.compare(rows):
                summaries.append(summary)
                if options.json:
                    print(report.json_line(summary), flush=True)
        finally:
            summaries.sort(key=lambda it: (rows.index(it.row), it.distance is Distance.FAR))
            # An interrupted run still shows the rows that it finished.
            if summaries and not options.json:
                print(report.markdown(summaries, options.peers))
                if port:
                    print(f"\n{port.caption}")
        if options.svg:
            curves.draw(summaries, options.svg, Path(build_directory))
    return summaries
