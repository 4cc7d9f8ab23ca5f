"""A table's feature columns together.

There are two steps. `encode` turns columns into a matrix and leaves numbers as they are, and `scale` standardises that
matrix. Arrays given to a model, and its ONNX export, start at the second.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from gcl_core.compute.sparse import select_rows
from gcl_core.compute.spill import split_into_chunks
from gcl_core.errors import GclError
from gcl_core.graph.column_spec import Column, Scale, Scaler
from gcl_core.graph.feature_spec import MATRIX, NodeFeatures, TextModel
from gcl_core.graph.graph import Features, validate_features
from gcl_core.tables.cells.kinds import guess_kind
from gcl_core.tables.cells.lists import read_vectors
from gcl_core.tables.cells.numbers import read_numbers
from gcl_core.tables.encoding import NODE_TERMS, Learnt, encode_column, learn_column, side_by_side
from gcl_core.tables.layout import Kind, tidy
from gcl_core.tables.notes import UNUSED, Tally
from gcl_core.tables.scaling import apply_scaler, learn_scales
from gcl_core.tables.table import CellError, Table

# These never become features, even when other columns have those roles.
RESERVED = ("label", "split", "label_time")
MAX_NAMED = 10
# A column of 0 and 1 stays as it is. Its limit makes a later 2 count as new.
FLAG = Scale(limit=1.0)


def learn_columns(
    table: Table,
    roles: list[str],
    kinds: dict[str, Kind],
    lines: dict[str, str],
    limits: dict[str, int] = NODE_TERMS,
    known_by: np.ndarray | None = None,
) -> Iterator[Learnt]:
    """Every column that has none of the `roles`. Those that are left out get a line in the report.

    A date after its row's `known_by`, such as that of a chargeback, was most likely filled in later.
    """
    given = {tidy(name): kind for name, kind in kinds.items()}
    for name in table.columns:
        if tidy(name) in map(tidy, roles):
            continue
        if given.get(tidy(name)) == "ignore" or tidy(name) in RESERVED:
            lines[name] = "ignored"
            continue
        try:
            kind = given.get(tidy(name)) or guess_kind(table, name)
            if kind == "identifier":
                lines[name] = f"{UNUSED}, since it is an identifier: no two rows are alike"
                continue
            learnt = learn_column(table, name, kind, limits)
        except CellError as error:
            other = "tags" if "numbers" in str(error) else "category"
            choices = (table.option(kinds={name: kind}) for kind in (other, "ignore"))
            raise GclError(f"{error} Mend it, or read the column otherwise, with {' or '.join(choices)}.") from None
        is_guessed_date = kind == "date" and tidy(name) not in given
        if is_guessed_date and known_by is not None and (learnt.block[:, 0] > known_by).any():
            remedy = f"if they were known in advance, give {table.option(kinds={name: 'number'})}"
            lines[name] = f"{UNUSED}, since its dates lie in the future of their rows; {remedy}"
        else:
            yield learnt


def learn_node_features(
    table: Table, learnt: list[Learnt], order: np.ndarray | None, lines: dict[str, str]
) -> tuple[NodeFeatures, Features | None]:
    """The preparation, and the features of the rows in that `order`."""
    if all(column.is_constant for column in learnt):
        lines.update({column.name: f"{UNUSED}, since all rows have the same" for column, _, _ in learnt})
        return NodeFeatures(unused=table.columns), None
    columns, blocks, scales = [], [], []
    for column, block, reading in learnt:
        own_scales = learn_scales(block, order=order)
        if column.kind == "number" and own_scales == [Scale()]:
            own_scales = [FLAG]
        lines[column.name] = reading + ("" if sp.issparse(block) else _described(block, own_scales))
        columns.append(column)
        blocks.append(block)
        scales += own_scales
    used = {column.name for column in columns}
    unused = [name for name in table.columns if name not in used]
    if [column.name for column in columns] == [MATRIX] == list(table.matrices):
        features = NodeFeatures.from_scaler(Scaler.from_scales(scales))
    else:
        features = NodeFeatures(columns=columns, scaler=Scaler.from_scales(scales), unused=unused)
    x, clipped = apply_scaler(features.scaler, side_by_side(blocks))
    for column, count in _per_column(features, clipped):
        lines[column.name] += f", {count:,} outliers clipped" if count else ""
    return features, validate_features(x if order is None else select_rows(x, order))


def _described(block: np.ndarray, scales: list[Scale]) -> str:
    how = ", on a log scale" if any(scale.knee for scale in scales) else ""
    if any(scale.centre for scale in scales):
        how += ", standardised"
    elif any(scale.limit and scale != FLAG for scale in scales):
        how += ", scaled"
    gaps = sum(np.count_nonzero(np.isnan(block[rows])) for rows in split_into_chunks(len(block), block.size))
    return (how or ", as it is") + (f", {gaps:,} gaps imputed" if gaps else "")


def _per_column(features: NodeFeatures, counts: np.ndarray) -> Iterator[tuple[Column, int]]:
    ends = np.cumsum([column.width for column in features.columns])
    return zip(features.columns, (int(part.sum()) for part in np.split(counts, ends[:-1])), strict=True)


def require_columns(table: Table, columns: list[Column]) -> None:
    if missing := list(dict.fromkeys(column.name for column in columns if column.name not in table)):
        raise GclError(f"{table.name} lacks {len(missing)} of the model's columns: {', '.join(missing[:MAX_NAMED])}.")


def unknown_columns(table: Table, known: Iterable[str | None]) -> dict[str, str]:
    """Lines for the report on those that the model has not met."""
    names = {*map(tidy, filter(None, known)), *RESERVED}
    return {
        name: f"{UNUSED}, since the model was trained without it" for name in table.columns if tidy(name) not in names
    }


def encode(table: Table, features: NodeFeatures, text_model: TextModel | None, tally: Tally) -> Any:
    if table.matrices.keys() == {MATRIX} and not any(column.name in table for column in features.columns):
        return table.matrices[MATRIX]
    if features.is_matrix and MATRIX not in table.matrices:
        return _unnamed_features(table)
    require_columns(table, features.columns)
    blocks = []
    for column in features.columns:
        if column.kind == "sentences":
            from gcl_core.tables.text_model import embed_texts  # loads PyTorch

            assert text_model is not None
            blocks.append(embed_texts(table[column.name], text_model))
        else:
            blocks.append(encode_column(table, column, tally))
    return side_by_side(blocks)


def scale(x: Any, features: NodeFeatures, tally: Tally) -> Features:
    x = x if sp.issparse(x) else np.atleast_2d(np.asarray(x))
    if x.ndim != 2 or x.shape[1] != features.width:
        raise GclError(f"The model was trained on {features.width} features, but got {x.shape[-1]}.")
    scaled, clipped = apply_scaler(features.scaler, x)
    for column, count in _per_column(features, clipped):
        if not column.terms:
            # Dates move on by themselves.
            tally.add(column.name, x.shape[0] * column.width, count, "far outside its range", column.kind != "date")
    return validate_features(scaled)


def _unnamed_features(table: Table) -> np.ndarray:
    """For a model trained on a matrix, whose columns have no names: all but the id, label and split, in order."""
    names = [name for name in table.columns if tidy(name) not in ("id", *RESERVED)]
    if not names:
        raise GclError(f"{table.name} has no feature columns.")
    return side_by_side(
        [
            read_vectors(table, name)
            if guess_kind(table, name) == "vector"
            else read_numbers(table, name).values[:, None]
            for name in names
        ]
    )
