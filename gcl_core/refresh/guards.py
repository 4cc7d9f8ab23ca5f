"""Signs that today's export is faulty, rather than that the graph has changed. Each is an error."""

import numpy as np

from gcl_core.errors import GclError
from gcl_core.graph.graph import Graph
from gcl_core.refresh.counts import Count
from gcl_core.tables.ids import whole_numbers
from gcl_core.tables.layout import tidy
from gcl_core.tables.timing import Times

# With a larger share of its labels in classes that it never had, a column holds something else now.
MOSTLY = 0.5
# A sliding window replaces rows without shrinking, so it may replace so many times the share that may be lost.
REPLACED_PER_LOST = 3
# Today's times may lie so many times the earlier ones' span beyond them. Ages count from the latest.
MAX_TIME_SPANS = 10


def check_same_target(before: Graph, now: Graph) -> None:
    if not (before.labelled.any() and now.target):
        return
    if tidy(before.target) != tidy(now.target) or before.task != now.task:
        raise GclError(f"The earlier run's labels were {before.target!r}, as {before.task}. For others, train afresh.")
    known = {tidy(name) for name in before.classes}
    is_new = np.array([tidy(name) not in known for name in now.classes], bool)
    if is_new.any():
        labels = now.labels[now.labelled]
        share = (labels[:, is_new].any(1) if now.task == "tags" else is_new[labels]).mean()
        if share > MOSTLY:
            raise GclError(
                f"{share:.0%} of the labels in {now.target!r} are new to the model, such as "
                f"{now.classes[int(is_new.argmax())]!r}. Check that the column holds what it did, or train afresh."
            )


def check_same_kind_of_ids(before: Graph, now: Graph) -> None:
    """Without a node table, `C7` or `007` for 7 would quietly be a new node."""
    for node_type in before.effective_types:
        old, new = before.node_ids[node_type.rows], now.node_ids[now.get_type_rows(node_type.name)]
        if len(old) and whole_numbers(old) is not None and whole_numbers(new) is None:
            example = next(own for own in reversed(new.to_pylist()) if not own.isdigit() or own[0] == "0")
            raise GclError(
                f"The {node_type.name or 'node'} ids were all whole numbers, but now there is {example!r}. "
                "Mend the export, or train afresh."
            )


def check_times_go_on(before: Graph, now: Graph) -> None:
    """One mistyped year would make every other edge look old."""
    assert before.spec is not None
    for name, rows in now.relations.items():
        old = before.relations[name].time
        if rows.time is None or old is None or not (len(rows) and len(old) and np.ptp(old)):
            continue
        reach = MAX_TIME_SPANS * np.ptp(old)
        if len(odd := rows.time[(rows.time > old.max() + reach) | (rows.time < old.min() - reach)]):
            features = before.spec.edges[name]
            shown = Times(features.time or "", old, features.dated).shown
            raise GclError(
                f"The column {features.time!r} now has the time {shown(odd[0])}, far from the earlier run's, which "
                f"ended at {shown(old.max())}. Mend the export, or train afresh."
            )


def check_little_is_lost(counts: list[Count], max_loss: float) -> None:
    for count in counts:
        allowed = max_loss * count.before
        if count.gone - count.new > allowed or count.gone > REPLACED_PER_LOST * allowed:
            raise GclError(
                f"{count.gone:,} of the earlier run's {count.before:,} {count.name} are missing, so this export looks "
                "cut short. Give the whole graph: a day's rows go beside the earlier ones, as one more part file. "
                "If so many are meant to go, set refresh.max_loss=1."
            )
