"""What changed since the run that this one continues."""

from gcl_core.pipeline.findings import Findings
from gcl_core.reports.documents import Section
from gcl_core.reports.labels import METRICS, number, percent

SHOWN_COLUMNS = 12
# With fewer old vectors finding their node, an index that holds them is out of date.
LEAST_FOUND = 0.9
ODD_DRIFT = 0.5
NO_GRAPH = "The earlier model does not hold its graph, so the changes were not counted. The next run will count them."
NOT_COMPARED = (
    "The scores were not compared: that needs validation nodes that both runs have, for labels or --recommend."
)


def sections(findings: Findings, shown_columns: int | None = SHOWN_COLUMNS) -> list[Section]:
    """Empty unless the run continues another."""
    notes = findings.notes
    if "counted" not in notes:
        return []
    counts = [
        [f"{kind} ({name})" if name else kind, f"{before:,}", f"{new:,}", f"{gone:,}", f"{before + new - gone:,}"]
        for kind, name, before, new, gone in notes["counted"]
    ]
    found = [Section("Changes", ["", "before", "new", "removed", "now"], counts, remarks=[] if counts else [NO_GRAPH])]
    if drifts := sorted(notes.get("drifts", ()), key=lambda drift: -max(drift[1] or 0, drift[2] or 0)):
        rows = [[column, *(number(value, ".2f") for value in values)] for column, *values in drifts[:shown_columns]]
        found.append(Section("", ["drift, from 0 to 1", "all rows", "new rows"], rows))
    if "compared" not in notes:
        return found
    scores = [
        [f"{head}: {METRICS.get(metric, metric)} %", f"{nodes:,}", *map(percent, values)]
        for head, metric, nodes, *values in notes["compared"]
    ]
    found.append(Section("", ["on validation", "nodes", "before", "now", "noise"], scores))
    return [*found, Section("", remarks=_remarks(findings))]


def worse(findings: Findings) -> str:
    return (
        f"On validation this is worse than the earlier run: {'; '.join(findings.notes['worse'])}. Check today's tables."
    )


def _remarks(findings: Findings) -> list[str]:
    notes, remarks = findings.notes, []
    if notes["movement"]:
        nodes, median, low, found = notes["movement"]
        remarks.append(
            f"Of {nodes:,} sampled old vectors, {found:.1%} find their node among their ten nearest. "
            f"Their cosine to its new vector is {median:.3f} at the median, and above {low:.3f} for 95%."
            + (" Rebuild any index of the old ones." if found < LEAST_FOUND else "")
        )
    if changed := findings.metrics.get("changes/changed_labels"):
        remarks.append(f"Labels that have another class now: {changed:,.0f}.")
    odd = [column for column, _, new_rows in notes.get("drifts", ()) if (new_rows or 0) > ODD_DRIFT]
    if odd:
        remarks.append(
            f"The new rows are unlike the earlier ones in {', '.join(odd[:SHOWN_COLUMNS])}. Check the export."
        )
    if not notes["compared"]:
        remarks.append(NOT_COMPARED)
    if notes["worse"]:
        remarks.append(worse(findings))
    elif reasons := notes["afresh"]:
        remarks.append(f"A fresh start would likely be better: {'; '.join(reasons)}. It would begin a new space.")
    else:
        step = findings.metrics["changes/steps"]
        remarks.append(f"This is step {step:.0f} in this space, with no sign that a fresh start would be better.")
    return remarks
