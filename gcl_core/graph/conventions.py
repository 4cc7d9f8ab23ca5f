"""Names and option types that a graph and its table readers share. The command line imports them, so they are light."""

from typing import Literal

# The names of the only node type and the only edge type of a graph that declares none.
UNTYPED = ""
EDGES = "edges"

Decimal = Literal["point", "comma"]
DateOrder = Literal["day-first", "month-first"]
# How the weights of a repeated edge are merged.
Repeats = Literal["sum", "max"]
# How each column was read: a line of text, by table and by column.
Report = dict[str, dict[str, str]]
