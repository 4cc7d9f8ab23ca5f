"""One feature column as a block of numbers: what is learnt of it in training, and how that is applied again."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from gcl_core.compute import spill
from gcl_core.compute.memory import MEGABYTE
from gcl_core.compute.sparse import concat_sparse_columns
from gcl_core.errors import GclError
from gcl_core.graph.column_spec import Column, Notation
from gcl_core.spaces import check_one_space
from gcl_core.tables.arrow import as_text, distinct, is_list, mask, positions
from gcl_core.tables.budget import Budget
from gcl_core.tables.cells.kinds import MAX_CATEGORIES, sample_of
from gcl_core.tables.cells.lists import find_separator, read_tags, read_vectors
from gcl_core.tables.cells.numbers import read_moments, read_numbers
from gcl_core.tables.cells.terms import canonical, find_terms, read_words
from gcl_core.tables.layout import Kind
from gcl_core.tables.notes import Tally
from gcl_core.tables.table import CellError, Table

TERM_KINDS = ("category", "tags", "text")
NODE_TERMS = {"category": MAX_CATEGORIES, "tags": 4096, "text": 4096}
# A text then weighs as much as a few standardised numbers.
TEXT_LENGTH = 3
# Text is split in batches, which bounds the memory that its words take.
BATCH_BYTES = 32 * MEGABYTE
# With a larger share of new terms to be expected, unseen ones say nothing about the column.
MOSTLY_NEW = 0.5


class Learnt(NamedTuple):
    """`reading` says in words how the column was read."""

    column: Column
    block: Any
    reading: str

    @property
    def is_constant(self) -> bool:
        block = self.block
        if sp.issparse(block):
            return not block.shape[0] or (block.max(axis=0) - block.min(axis=0)).count_nonzero() == 0
        # The first rows settle it for nearly every column.
        return all(np.array_equal(part, np.broadcast_to(block[:1], part.shape), True) for part in (block[:100], block))


def learn_column(table: Table, name: str, kind: Kind, limits: dict[str, int] = NODE_TERMS) -> Learnt:
    """`limits` are the most terms that each kind keeps."""
    if kind in TERM_KINDS:
        return _learn_terms(table, name, kind, limits[kind])
    if kind == "vector":
        block = table.matrices[name] if name in table.matrices else read_vectors(table, name)
        column = Column(name=name, kind=kind, width=block.shape[1], space=table.space)
        return Learnt(column, block, f"vector of {block.shape[1]}")
    numbers = (read_moments if kind == "date" else read_numbers)(table, name)
    if kind == "date" and numbers.form != "date" and not np.isnan(numbers.values).all():
        raise table.error(name, np.flatnonzero(~np.isnan(numbers.values)), "is not a date.", CellError)
    gaps = np.isnan(numbers.values)
    column = Column(
        name=name,
        kind="date" if numbers.form == "date" else "number",
        notation=numbers.notation,
        form=None if gaps.all() else numbers.form,
        gaps=bool(gaps.any()),
    )
    unit = f" in {numbers.notation.unit}" if numbers.notation.unit else ""
    return Learnt(column, numbers.values[:, None], numbers.form + unit)


def encode_column(table: Table, column: Column, tally: Tally) -> Any:
    """Numbers stay as they are, with NaN in the gaps."""
    if column.kind in TERM_KINDS:
        return _encode_terms(table, column, tally)
    if column.kind in ("number", "date") and column.name not in table.matrices:
        return _encode_numbers(table, column, tally)[:, None]
    check_one_space({table.name: table.space, f"the model's column {column.name!r}": column.space})
    if column.name not in table.matrices:
        return read_vectors(table, column.name, column.width)
    if (width := table.matrices[column.name].shape[1]) != column.width:
        raise GclError(f"The model was trained on {column.width} features, but got {width}.")
    return table.matrices[column.name]


def _encode_numbers(table: Table, column: Column, tally: Tally) -> np.ndarray:
    numbers = (read_moments if column.kind == "date" else read_numbers)(table, column.name, column.notation)
    gaps = np.isnan(numbers.values)
    comparable = column.form in (None, numbers.form) or {column.form, numbers.form} == {"number", "flag"}
    if not comparable and not gaps.all():
        problem = f"is a {numbers.form}, but in training the column held {column.form}s."
        raise table.error(column.name, np.flatnonzero(~gaps), problem)
    if not column.gaps:
        tally.add(column.name, len(gaps), int(gaps.sum()), "which are empty", strict=True, cause="gaps")
    return numbers.values


def _count_terms(table: Table, column: Column) -> tuple[sp.csr_array, pa.Array]:
    """How often each row has each term, and the terms as they are written."""
    if (is_list(table[column.name]) and column.kind == "category") or pa.types.is_map(table[column.name].type):
        raise table.error(column.name, np.arange(1), "is not one value.", CellError)
    table = table.only(column.name)
    Budget().spend(f"the column {column.name!r} of {table.name}", table.data.nbytes, len(table))
    step = max(1, BATCH_BYTES * len(table) // max(1, table.data.nbytes))
    batches = [
        _count_batch(table.slice(slice(start, start + step)), column) for start in range(0, len(table) or 1, step)
    ]
    if len(batches) == 1:
        return batches[0]
    terms = pc.unique(pa.chunked_array([own for _, own in batches]))
    return sp.vstack([_renumbered(counts, positions(own, terms), len(terms)) for counts, own in batches]), terms


def _count_batch(table: Table, column: Column) -> tuple[sp.csr_array, pa.Array]:
    if column.kind == "text":
        rows, found = read_words(table[column.name], column.bigrams)
    elif column.kind == "tags":
        rows, found = read_tags(table, column.name, column.notation.separator)
    else:
        rows, found = np.arange(len(table)), table[column.name]
    terms, codes = distinct(found)
    filled = codes >= 0
    entries = np.ones(np.count_nonzero(filled), np.float32), (rows[filled], codes[filled])
    return sp.csr_array(entries, shape=(len(table), len(terms))), as_text(terms)


def _renumbered(counts: sp.csr_array, places: np.ndarray, width: int) -> sp.csr_array:
    """Each column moves to its place, or is dropped if that is −1. Those of one place add up."""
    kept = np.flatnonzero(places >= 0)
    moves = sp.csr_array((np.ones(len(kept), np.float32), (kept, places[kept])), shape=(len(places), width))
    moved = counts @ moves
    moved.sort_indices()
    return moved


def _learn_terms(table: Table, name: str, kind: Any, limit: int) -> Learnt:
    """Keeps the commonest terms, in alphabetical order. That order also breaks ties."""
    separator = find_separator(sample_of(table, name)[name]) if kind == "tags" else None
    column = Column(name=name, kind=kind, notation=Notation(separator=separator))
    counts, terms = _count_terms(table, column)
    if kind != "text":
        terms, merged = distinct(canonical(terms))
        counts = _renumbered(counts, merged, len(terms))
    holders = np.bincount(counts.indices, minlength=len(terms))
    ranking = pa.table({"rows": holders, "term": terms})
    order = pc.sort_indices(ranking, [("rows", "descending"), ("term", "ascending")]).to_numpy()
    kept = order if len(order) <= limit else order[: min(limit, np.count_nonzero(holders > 1))]
    kept = kept[pc.sort_indices(terms.take(kept)).to_numpy()]

    filled = int(np.count_nonzero(np.diff(counts.indptr)))
    # Good and Turing: a new cell is as likely to be unknown as a cell here is to share no term with any other.
    is_shared = np.isin(np.arange(len(terms)), kept) & (holders > 1)
    learnt = {
        # A column with no useful term keeps one that no cell can match.
        "terms": terms.take(kept).to_pylist() or [""],
        "width": max(1, len(kept)),
        "new_share": 1 - np.count_nonzero(counts @ is_shared) / max(1, filled),
    }
    if kind != "category":
        learnt["weights"] = (np.log((1 + len(table)) / (1 + holders[kept])) + 1).tolist() or [1.0]
    column = column.model_copy(update=learnt)

    what = {"category": "{:,} categories", "tags": "tags, TF-IDF of {:,}", "text": "text, TF-IDF of {:,} words"}
    reading = what[kind].format(len(kept))
    reading += f", {len(terms) - len(kept):,} rare ones left out" if len(kept) < len(terms) else ""
    reading += f", {len(table) - filled:,} gaps imputed as zeros" if filled < len(table) else ""
    return Learnt(
        column, _weighted(_renumbered(counts, positions(terms, column.term_array), column.width), column), reading
    )


def _encode_terms(table: Table, column: Column, tally: Tally) -> sp.csr_array:
    counts, terms = _count_terms(table, column)
    if column.kind == "text":
        places, is_gap = positions(terms, column.term_array), np.zeros(len(terms), bool)
    else:
        places, is_gap = find_terms(terms, column.term_array), mask(canonical(terms).is_null())
    known = _renumbered(counts, places, column.width)
    filled = counts @ ~is_gap > 0
    unseen = np.flatnonzero(filled & (np.diff(known.indptr) == 0))
    example = f"such as {table[column.name][int(unseen[0])].as_py()!r:.60}" if len(unseen) else ""
    tally.add(column.name, int(filled.sum()), len(unseen), example, strict=column.new_share < MOSTLY_NEW)
    return _weighted(known, column)


def _weighted(counts: sp.csr_array, column: Column) -> sp.csr_array:
    if column.weights:
        counts.data = (1 + np.log(counts.data)) * np.array(column.weights, np.float32)[counts.indices]
        counts.data *= TEXT_LENGTH / np.repeat(np.sqrt(counts.power(2).sum(axis=1)), np.diff(counts.indptr))
    return counts


def side_by_side(blocks: list[Any]) -> Any:
    if any(map(sp.issparse, blocks)):
        return concat_sparse_columns(blocks)
    if len(blocks) == 1:
        return blocks[0]
    shape = sum(block.shape[1] for block in blocks), len(blocks[0])
    out = spill.allocate_array(shape, np.result_type(*{block.dtype for block in blocks}))
    return np.concatenate([block.T for block in blocks], out=out).T
