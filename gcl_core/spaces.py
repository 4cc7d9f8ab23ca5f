"""Vectors can be compared only within one space. Each file of them names its own."""

import json
from typing import TYPE_CHECKING

from gcl_core.errors import GclError

if TYPE_CHECKING:
    import pyarrow as pa

SPACE = "gcl.space"
# pandas drops all other metadata, but reads this into `DataFrame.attrs`, and writes it again.
PANDAS_ATTRS = "PANDAS_ATTRS"


def in_space(table: pa.Table, space: str) -> pa.Table:
    return table.replace_schema_metadata({SPACE: space, PANDAS_ATTRS: json.dumps({SPACE: space})})


def space_in(schema: pa.Schema) -> str | None:
    """None for a file that gcl did not write, or wrote in format 1."""
    metadata = schema.metadata or {}
    if space := metadata.get(SPACE.encode()):
        return space.decode()
    return json.loads(metadata.get(PANDAS_ATTRS.encode(), "{}")).get(SPACE)


def check_one_space(spaces: dict[str, str | None]) -> None:
    """They are by whatever holds the vectors. Those that name none are not judged."""
    holders = {space: holder for holder, space in reversed(spaces.items()) if space}
    if len(holders) > 1:
        found = " and ".join(f"{holder} in {space}" for space, holder in sorted(holders.items(), key=lambda h: h[1]))
        raise GclError(
            f"These vectors lie in different spaces, and cannot be compared or mixed: {found}. "
            "Make them with one model, or with runs that continue from each other by --from."
        )
