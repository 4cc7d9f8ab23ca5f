"""What a model stores about one feature column: how it is parsed, encoded and scaled. The fields are JSON keys."""

from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
from pydantic import Field

from gcl_core.graph.conventions import DateOrder, Decimal
from gcl_core.settings import Section

Form = Literal["number", "flag", "date", "duration"]


class Notation(Section):
    """A column's number and date format. A model stores it, since a few new cells may be ambiguous."""

    decimal: Decimal | None = None
    unit: str | None = None
    dates: DateOrder | None = None
    separator: str | None = None


class Column(Section):
    """The encoder of one column.

    Attributes:
        kind: as in `Columns.kinds`; `matrix` for features that came without a name; or `sentences`, for a text
            as a pretrained model sees it.
        form, gaps: for a number or a date, its type and whether any value was missing.
        terms: the vocabulary of categories, tags or words.
        weights: their inverse document frequencies.
        new_share: the expected fraction of cells with no known term.
        bigrams: whether text without spaces is split into characters and their pairs.
        space: the embedding space of a vector that gcl made.
    """

    name: str
    kind: Literal["number", "date", "vector", "matrix", "category", "tags", "text", "sentences"]
    width: int = 1
    notation: Notation = Notation()
    form: Form | None = None
    gaps: bool = True
    terms: list[str] = Field(default_factory=list)
    weights: list[float] = Field(default_factory=list)
    new_share: float = 1.0
    bigrams: bool = True
    space: str | None = None

    @cached_property
    def term_array(self) -> pa.Array:
        return pa.array(self.terms, pa.large_string())


class Scale(NamedTuple):
    """A value v becomes (asinh(v / knee) − centre) / spread, within ±limit. A knee or a limit of 0 is none."""

    centre: float = 0.0
    spread: float = 1.0
    knee: float = 0.0
    limit: float = 0.0


class Scaler(Section):
    """Each field of `Scale`, per column."""

    centre: list[float]
    spread: list[float]
    knee: list[float]
    limit: list[float]

    @classmethod
    def from_scales(cls, scales: list[Scale]) -> Scaler:
        return cls(**{name: [getattr(scale, name) for scale in scales] for name in Scale._fields})

    @property
    def scales(self) -> list[Scale]:
        return list(map(Scale, self.centre, self.spread, self.knee, self.limit, strict=True))

    def __eq__(self, other: object) -> bool:
        """pydantic would also compare the cached arrays."""
        return isinstance(other, Scaler) and self.scales == other.scales

    @cached_property
    def arrays(self) -> Scale:
        """Each field as an array, with an infinite limit where there is none."""
        centre, spread, knee, limit = (np.array(getattr(self, name), dtype=float) for name in Scale._fields)
        return Scale(centre, spread, knee, np.where(limit > 0, limit, np.inf))  # type: ignore[arg-type]
