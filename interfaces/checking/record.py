"""The committed list of what an interface has promised."""

from pathlib import Path


def review(record: Path, found: set[str], may_add: bool) -> str:
    """Says what is wrong, if anything. It never takes a line out of the record."""
    promised = set(record.read_text().splitlines())
    lost = [f"  - {line}" for line in sorted(promised - found)]
    new = [f"  + {line}" for line in sorted(found - promised)]
    if lost:
        heading = f"interfaces/{record.name} has promises that were removed or changed:"
        remedy = "Programs may rely on them. Put them back, and add what is new beside them."
        return "\n".join([heading, *lost, *new, remedy])
    if new and not may_add:
        heading = f"interfaces/{record.name} lacks these additions:"
        remedy = "To promise them, run `interfaces/check --record` and commit the result."
        return "\n".join([heading, *new, remedy])
    if new:
        record.write_text("".join(f"{line}\n" for line in sorted(found)))
    return ""
