"""Where gcl writes, and writing without leaving half a file."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from gcl_core.errors import GclError

HASH_LENGTH = 32
NOTED_FROM_BYTES = 2**25


def home() -> Path:
    return Path(os.environ.get("GCL_HOME") or "data").expanduser().resolve()


def gigabytes_in(variable: str, default: int) -> int:
    """In bytes."""
    if not (given := os.environ.get(variable)):
        return default
    try:
        return int(float(given) * 2**30)
    except ValueError, OverflowError:
        raise GclError(f"{variable} must be a number, not {given!r}.") from None


def sha256(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def content_hash(file: Path) -> str:
    """Reads the file only if it has changed: no program can write to one and keep its time of change."""
    return _hash_once(file, _version(file))


def note_hash(file: Path, digest: str, version: str | None = None) -> None:
    """Spares later processes the reading of a large file. Nothing is written where no command has run."""
    if file.stat().st_size >= NOTED_FROM_BYTES and (home() / "logs").is_dir():
        with suppress(OSError), replacing(_note_on(file)) as draft:
            draft.write_text(f"{version or _version(file)} {digest}")


def _version(file: Path) -> str:
    status = file.stat()
    return f"{status.st_dev}:{status.st_ino}:{status.st_size}:{status.st_ctime_ns}"


def _note_on(file: Path) -> Path:
    return home() / "hashes" / hash_of(str(file.absolute()))


@lru_cache(maxsize=16_384)
def _hash_once(file: Path, version: str) -> str:
    with suppress(OSError):
        noted, _, digest = _note_on(file).read_text().partition(" ")
        if noted == version:
            return digest
    note_hash(file, digest := sha256(file), version)
    return digest


def hash_of(value: object) -> str:
    """Of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:HASH_LENGTH]


class _UniqueKeyLoader(yaml.CSafeLoader):
    """PyYAML would keep the last of two entries of one name, and say nothing."""

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value if key.value != "<<"]
        for index, key in enumerate(keys):
            if key in keys[:index]:
                raise yaml.YAMLError(f"It has {key!r} twice, in the part from line {node.start_mark.line + 1}.")
        return super().construct_mapping(node, deep)


def parse_yaml(content: bytes, file: Path) -> dict[str, Any]:
    try:
        entries = yaml.load(content, _UniqueKeyLoader) or {}
    except yaml.YAMLError as error:
        raise GclError(f"{file} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(entries, dict):
        raise GclError(f"{file} must hold `name: value` lines.")
    return entries


def read_yaml(file: Path) -> dict[str, Any]:
    return parse_yaml(file.read_bytes(), file)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """A free path beside `target`. The file or folder written there replaces `target` if the block succeeds."""
    target = target.absolute()
    target.parent.mkdir(parents=True, exist_ok=True)
    stem = f".{target.name}.{uuid.uuid4().hex[:8]}"
    draft = target.with_name(f"{stem}.draft")
    old = target.with_name(f"{stem}.old")
    try:
        yield draft
        # A folder cannot be renamed onto another, so the old one steps aside first.
        if draft.is_dir() and target.is_dir():
            target.rename(old)
        draft.replace(target)
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
        remove(draft)
        remove(old)


def share_content(original: Path, copy: Path, mtime_ns: int) -> None:
    """Makes `copy` a hard link to `original`, if links are possible. They were equal when it had that time."""
    with suppress(OSError), replacing(copy) as link:
        link.hardlink_to(original)
        if link.stat().st_mtime_ns != mtime_ns:
            raise FileExistsError(f"{original} has changed")


def link_or_copy(original: str | Path, copy: str | Path) -> None:
    """For files that nobody edits."""
    try:
        Path(copy).hardlink_to(original)
    except OSError:
        shutil.copyfile(original, copy)
