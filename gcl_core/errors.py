"""Faults that a user can mend. Their messages name the cause and the remedy."""

import errno
from collections.abc import Iterable
from difflib import get_close_matches


class GclError(Exception):
    """Shown as one short message, without a traceback."""


class GclWarning(UserWarning):
    """Some of the input was not used, or was new to the model. The command prints the same in its report."""


class UnavailableError(GclError):
    """A dataset's files could not be fetched."""


class ScratchSpaceError(GclError):
    """The disk cannot take what does not fit into memory."""


class TrainingError(GclError):
    """The loss diverged or the embeddings collapsed."""


def unknown(kind: str, name: str, known: Iterable[str]) -> GclError:
    known = list(known)
    close = get_close_matches(name, known, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return GclError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(known)}.")


def explain(error: BaseException) -> str | None:
    """The short message for a fault of the input or the machine; None for a fault of ours."""
    text = str(error)
    if isinstance(error, GclError):
        return text
    # SQLite and safetensors report a full disk in words only.
    full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
    if full or "No space left" in text or "disk is full" in text:
        return "The disk is full. Free some space (`gcl cache prune`), or point GCL_HOME at a larger disk."
    if isinstance(error, MemoryError) or "can't allocate memory" in text or "out of memory" in text:
        return "Out of memory. Lower train.dim, or use a machine or device with more memory."
    if isinstance(error, OSError):
        return f"{error}. Check the path and its permissions; gcl writes under GCL_HOME."
    return None
