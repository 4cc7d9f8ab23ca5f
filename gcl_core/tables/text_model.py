"""Text as a pretrained sentence-transformers model sees it."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcl_core.compute.devices import choose_device
from gcl_core.compute.runtime import Runtime
from gcl_core.compute.spill import make_slices
from gcl_core.errors import GclError
from gcl_core.graph.feature_spec import TextModel
from gcl_core.tables.arrow import as_text, cleaned, distinct, is_list
from gcl_core.tables.encoding import TEXT_LENGTH
from gcl_core.tables.pretrained_files import EXTRA_MISSING, digest_of, model_folder

TEXTS_AT_ONCE = 4096
# No model reads further, and the tokeniser would split all of it first.
MAX_CHARACTERS = 50_000


@cache
def _loaded(folder: Path, digest: str, device: str) -> Any:
    """The `digest` keeps a changed folder from being answered out of this cache."""
    try:
        from sentence_transformers import SentenceTransformer
        from transformers.utils import logging
    except ImportError:
        raise GclError(EXTRA_MISSING) from None
    logging.disable_progress_bar()
    try:
        return SentenceTransformer(str(folder), device=device, model_kwargs={"use_safetensors": True})
    except (OSError, ValueError) as error:
        raise GclError(f"The text model in {folder} cannot be loaded: {str(error)[:200]}") from None


def embed_texts(values: pa.ChunkedArray, model: TextModel, runtime: Runtime | None = None) -> np.ndarray:
    """A row per text, as long as its TF-IDF; zeros for a gap. Equal texts are embedded once."""
    runtime = runtime or Runtime(device=choose_device())
    folder = model_folder(model.name, model.revision)
    if digest_of(folder) != model.digest:
        raise GclError(f"The files of the text model {model.name} are not those that it had in training. Restore them.")
    encoder = _loaded(folder, model.digest, str(runtime.device))
    values = pc.binary_join(values.cast(pa.list_(pa.string())), " ") if is_list(values) else as_text(values)
    texts, codes = distinct(cleaned(pc.utf8_slice_codeunits(values, 0, MAX_CHARACTERS)))
    # In one order, since a text's neighbours in its batch change its rounding.
    order = pc.sort_indices(texts).to_numpy()
    vectors = np.zeros((len(texts) + 1, encoder.get_embedding_dimension()), np.float32)
    for batch in make_slices(len(texts), TEXTS_AT_ONCE):
        rows = order[batch]
        vectors[rows] = encoder.encode(texts.take(rows).to_pylist(), normalize_embeddings=True, show_progress_bar=False)
        runtime.progress(batch.stop, len(texts))
    return TEXT_LENGTH * vectors[codes]
