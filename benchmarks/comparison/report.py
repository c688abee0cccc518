"""Writes summaries as a Markdown table or as JSON."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict

from .peers import Peer
from .summary import Race, Ratio, Summary

FAILED = "failed"


def figure(value: float) -> str:
    """At least three significant digits, and never an exponent."""
    return f"{value:.{max(0, 2 - math.floor(math.log10(value)))}f}" if value else "0"


def markdown(summaries: Sequence[Summary], peers: Sequence[Peer]) -> str:
    titles = [peer.heading for peer in peers]
    ratio = "Ratio (min to max)"
    header = ["Row", "Transport", "Cores", "Unit", "Selvedge", *titles, ratio, "Target", "Result"]
    body = [_cells(summary, peers) for summary in summaries]
    if any(summary.race for summary in summaries):
        header += ["Second build", "Ratio to it"]
        for cells, summary in zip(body, summaries, strict=True):
            cells += _race_cells(summary.race)
    return table(header, body)


def table(header: Sequence[str], body: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *body, strict=True)]
    rule = ["-" * width for width in widths]
    return "\n".join(
        f"| {' | '.join(map(str.ljust, cells, widths))} |" for cells in (header, rule, *body)
    )


def json_line(summary: Summary) -> str:
    workload = summary.row.workload
    return json.dumps(
        {
            "row": summary.row.name,
            "test": workload.test,
            "transport": summary.subject.transport,
            "flags": summary.subject.flags,
            "cores": summary.distance,
            "size": workload.size,
            "unit": workload.test.unit,
            "median": summary.median,
            "against": {name: rival and asdict(rival) for name, rival in summary.rivals.items()},
            "ratio": summary.ratio and asdict(summary.ratio),
            "target": summary.subject.target,
            "result": summary.verdict,
            "second": summary.race and asdict(summary.race),
            "rounds": summary.measurements.rounds,
            "errors": summary.measurements.errors,
            **_verbs_fields(summary),
        }
    )


def _verbs_fields(summary: Summary) -> dict[str, object]:
    if (adapter := summary.row.workload.adapter) is None:
        return {}
    return {"device": adapter.name, "emulated": adapter.is_emulated}


def _cells(summary: Summary, peers: Sequence[Peer]) -> list[str]:
    return [
        summary.row.name,
        _transport_cell(summary),
        summary.distance or "",
        summary.row.workload.test.unit,
        _our_cell(summary),
        *(_rival_cell(summary, peer.name) for peer in peers),
        _ratio_cell(summary.ratio),
        _target_cell(summary),
        summary.verdict or "",
    ]


def _transport_cell(summary: Summary) -> str:
    subject = summary.subject
    # Flags are shown only where they tell a row's lines apart.
    flags_differ = len({each.flags for each in summary.row.subjects}) > 1
    return " ".join((subject.transport, *subject.flags)) if flags_differ else subject.transport


def _our_cell(summary: Summary) -> str:
    cell = FAILED if summary.median is None else figure(summary.median)
    if baseline := summary.row.baseline:
        return f"{cell} against {_rival_cell(summary, baseline.name)}"
    if summary.median is not None and not summary.rivals and not summary.race:
        # There is no ratio to show the spread.
        figures = summary.measurements.figures_of(summary.subject.name)
        return f"{cell} ({figure(min(figures))} to {figure(max(figures))})"
    return cell


def _rival_cell(summary: Summary, name: str) -> str:
    if name not in summary.rivals:
        return ""
    rival = summary.rivals[name]
    if rival is None:
        return FAILED
    # A peer that is one variant of another has it in its name already.
    variant = rival.variant.removeprefix(name).removeprefix(name.replace("-", " ")).strip()
    return f"{figure(rival.median)} ({variant})" if variant else figure(rival.median)


def _race_cells(race: Race | None) -> list[str]:
    if race is None:
        return ["", ""]
    return [FAILED if race.median is None else figure(race.median), _ratio_cell(race.ratio)]


def _ratio_cell(ratio: Ratio | None) -> str:
    return f"{figure(ratio.median)} ({figure(ratio.min)} to {figure(ratio.max)})" if ratio else ""


def _target_cell(summary: Summary) -> str:
    if summary.subject.target is None:
        return ""
    bound = "at most" if summary.row.workload.test.less_is_better else "at least"
    return f"{bound} {summary.subject.target:g}"
