"""Arrow's many types, reduced to text, numbers, times and lists of those."""

import binascii
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcl_core.compute import spill

PARALLEL_FROM_ROWS = 200_000
UUID_BYTES = 16
UUID_DASHES = [8, 12, 16, 20]


def is_text(values: Any) -> bool:
    return pa.types.is_string(values.type) or pa.types.is_large_string(values.type)


def is_list(values: Any) -> bool:
    return isinstance(values.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and not pa.types.is_map(
        values.type
    )


def mask(values: Any) -> np.ndarray:
    return _filled(values, False).to_numpy(zero_copy_only=False)


def _filled(values: Any, filler: Any) -> Any:
    return values.fill_null(filler) if values.null_count else values


def matches(values: Any, pattern: str) -> np.ndarray:
    return mask(pc.match_substring_regex(values, pattern))


def positions(values: Any, known: Any) -> np.ndarray:
    """Of each value among the known ones; −1 where it is not."""
    return _filled(pc.index_in(values, known), -1).to_numpy()


def as_text(values: Any) -> Any:
    """In a type that may pass 2 GiB."""
    return values.cast(pa.large_string())


def cleaned(values: Any) -> Any:
    """Text without surrounding spaces, and null wherever a cell is empty."""
    if pa.types.is_floating(values.type):
        return pc.if_else(pc.is_nan(values), None, values)
    if not is_text(values):
        return values
    values = pc.utf8_trim_whitespace(values)
    empty = pc.equal(values, "")
    return pc.if_else(empty, None, values) if pc.any(empty).as_py() else values


def by_chunks(convert: Callable[[pa.Array], np.ndarray], values: Any) -> np.ndarray:
    """Arrow's functions use one core, and would keep each step's result for the whole column."""
    if not isinstance(values, pa.ChunkedArray) or len(values) < PARALLEL_FROM_ROWS:
        return convert(values)
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        parts = pool.map(convert, values.chunks, buffersize=2 * pa.cpu_count())
        return spill.concat_chunks(parts, len(values))


def distinct(values: Any) -> tuple[pa.Array, np.ndarray]:
    """The different values, and each cell's position among them: −1 for null."""
    coded = pc.dictionary_encode(as_text(values) if is_text(values) else values)
    chunks = coded.chunks if isinstance(coded, pa.ChunkedArray) else [coded]
    if not chunks:
        return pa.array([], coded.type.value_type), np.zeros(0, np.int32)
    codes = pa.chunked_array([chunk.indices for chunk in chunks]).fill_null(-1)
    return chunks[-1].dictionary, codes.to_numpy()


def simplified(values: pa.ChunkedArray) -> pa.ChunkedArray:
    kind = values.type
    if isinstance(kind, pa.BaseExtensionType):
        return simplified(pa.chunked_array([chunk.storage for chunk in values.chunks], kind.storage_type))
    if pa.types.is_dictionary(kind):
        return simplified(values.cast(pa.large_string() if pa.types.is_string(kind.value_type) else kind.value_type))
    if pa.types.is_string_view(kind) or pa.types.is_null(kind):
        return as_text(values)
    if pa.types.is_float16(kind):
        return values.cast(pa.float32())
    if kind == pa.binary(UUID_BYTES):
        return pa.chunked_array(map(_uuid_text, values.chunks), pa.large_string())
    if pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind):
        return as_text(values.cast(pa.large_binary()))
    return values


def _uuid_text(values: pa.FixedSizeBinaryArray) -> pa.Array:
    packed = values.buffers()[1].slice(values.offset * UUID_BYTES, len(values) * UUID_BYTES)
    digits = np.frombuffer(binascii.hexlify(packed), np.uint8).reshape(len(values), 2 * UUID_BYTES)
    spaced = np.insert(digits, UUID_DASHES, ord("-"), axis=1)
    text = pa.array(spaced.view(f"S{spaced.shape[1]}").ravel(), pa.large_binary(), mask(values.is_null()))
    return as_text(text)


def flattened(data: pa.Table) -> pa.Table:
    """A struct's fields become columns such as `address.city`."""
    while any(pa.types.is_struct(kind) for kind in data.schema.types):
        data = data.flatten()
    return data


def from_values(values: Any) -> pa.Array | pa.ChunkedArray:
    """From a pandas Series. Values of several types become text, which is read like a CSV file's."""
    if values.dtype == object:
        first: Any = next(iter(values.dropna()), None)
        if hasattr(first, "ndim") and (first.ndim > 1 or not isinstance(first, np.ndarray | np.generic)):
            values = values.map(_from_tensor, na_action="ignore")
    elif hasattr(values, "sparse"):
        values = values.sparse.to_dense()
    elif values.dtype.name.startswith("period"):
        values = values.dt.to_timestamp()
    elif values.dtype.name.startswith("interval") or (
        values.dtype == "category" and values.cat.categories.dtype == "interval"
    ):
        values = values.astype("string")
    try:
        return pa.array(values)
    except pa.ArrowException, OverflowError, TypeError:
        if values.dtype != object:
            raise
        return pa.array(values.map(_written, na_action="ignore").astype("string"))


def as_array(tensor: Any) -> np.ndarray:
    """A dense PyTorch tensor, or anything that NumPy takes. NumPy has no bfloat16."""
    if not hasattr(tensor, "detach"):
        return np.asarray(tensor)
    tensor = tensor.detach().cpu()
    return (tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor).numpy()


def _from_tensor(tensor: Any) -> Any:
    array = as_array(tensor)
    return array.ravel() if array.ndim else array.item()


def _written(value: Any) -> str:
    """NumPy would print a long array with an ellipsis."""
    return str(value.tolist() if hasattr(value, "tolist") else value)
