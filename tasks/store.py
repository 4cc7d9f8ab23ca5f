"""The content-addressed store: the only truth about what is cached.

An artifact is a folder `<stage>/<key>/` whose manifest lists its files. The manifest is written
last, and an artifact counts only while every listed file is intact.
"""

import json
import os
import re
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, TypedDict

from filelock import FileLock, Timeout

from gcl_core.buckets import Remote
from gcl_core.errors import GclError
from gcl_core.files import HASH_LENGTH, hash_of, home, remove, replacing, sha256, share_content
from gcl_core.pipeline.findings import SKIPPED, Findings

FORMAT = 1
MANIFEST = "manifest.json"
LOCKS, WORK = ".locks", ".work"
KEY = re.compile(rf"[0-9a-f]{{{HASH_LENGTH}}}")


@dataclass
class Cost:
    seconds: float = 0.0
    peak_bytes: int = 0
    device: str = "cpu"
    peak_device_bytes: int = 0


class FileEntry(TypedDict):
    bytes: int
    mtime_ns: int
    sha256: str


@dataclass(frozen=True)
class Artifact:
    """A small reference to a stage's result. `label` is its graph's name."""

    path: Path
    label: str
    created: float
    files: dict[str, FileEntry]
    findings: Findings
    cost: Cost

    @property
    def stage(self) -> str:
        return self.path.parent.name

    @property
    def key(self) -> str:
        return self.path.name

    @property
    def address(self) -> str:
        """Within the store, wherever that lies."""
        return f"{self.stage}/{self.key}"

    @property
    def digest(self) -> str:
        """Of the key and the content, so that a rerun with another result outdates what was built on this."""
        return hash_of([self.key, {name: file["sha256"] for name, file in self.files.items()}])

    @property
    def skipped(self) -> str | None:
        """Why the stage had nothing to work on, if so."""
        return self.findings.notes.get(SKIPPED)

    def has_intact(self, name: str) -> bool:
        """On this machine. A file is hashed again only if it has been touched."""
        entry, file = self.files[name], self.path / name
        try:
            status = file.stat()
            is_untouched = status.st_mtime_ns == entry["mtime_ns"]
            return status.st_size == entry["bytes"] and (is_untouched or sha256(file) == entry["sha256"])
        except OSError:
            return False

    def manifest(self) -> bytes:
        entries = {name: value for name, value in asdict(self).items() if name != "path"}
        return json.dumps({"format": FORMAT} | entries, indent=1).encode()


def open_store() -> Store:
    """The one that GCL_STORE names."""
    if bucket := Remote.of(os.environ.get("GCL_STORE")):
        from gcl_core.tasks.bucket_store import BucketStore  # it builds on this module

        return BucketStore(bucket)
    return Store()


class Store:
    """In a folder, which several machines may share if it has working locks."""

    def __init__(self) -> None:
        self.root = Path(os.environ.get("GCL_STORE") or home() / "store").expanduser().resolve()

    @property
    def address(self) -> str:
        return self.address_of(self.root)

    def address_of(self, path: Path) -> str:
        """Of a file or a folder, as users can find it."""
        return str(path)

    def get(self, stage: str, key: str) -> Artifact | None:
        artifact = self._manifest(f"{stage}/{key}")
        return artifact if artifact and self.is_whole(artifact) else None

    def _manifest(self, address: str) -> Artifact | None:
        return _read_manifest(self.root / address)

    def is_whole(self, artifact: Artifact) -> bool:
        return all(map(artifact.has_intact, artifact.files))

    def artifacts(self, stage: str = "*") -> list[Artifact]:
        """Damaged ones too, oldest first."""
        found = (_read_manifest(folder) for folder in self.root.glob(f"{stage}/*") if KEY.fullmatch(folder.name))
        return sorted(filter(None, found), key=lambda artifact: artifact.created)

    def at_hand(self, artifact: Artifact, names: Iterable[str] | None = None) -> AbstractContextManager[None]:
        """For the block, those of its files or all of them lie under its `path`."""
        return nullcontext()

    @contextmanager
    def reading(self, artifact: Artifact, names: Iterable[str] | None = None) -> Iterator[None]:
        """Readers take no lock, so this makes sure afterwards that no other process replaced or pruned the files."""
        with self.at_hand(artifact, names):
            try:
                yield
            finally:
                now = self.get(artifact.stage, artifact.key)
                if now is None or now.digest != artifact.digest:
                    raise GclError(f"The {artifact.stage} stage's result changed in the store. Run the command again.")

    def lock(self, key: str, wait: bool = True) -> AbstractContextManager[Any]:
        """An OS lock, which the kernel frees if its holder dies."""
        (self.root / LOCKS).mkdir(parents=True, exist_ok=True)
        return FileLock(self.root / LOCKS / key, blocking=wait)

    @contextmanager
    def checkpoint(self, key: str) -> Iterator[Path]:
        """A file for the holder of the key's lock. It outlives a crash, as do others of its kind beside it."""
        yield self.root / WORK / key / "checkpoint.safetensors"

    def checkpoint_files(self, key: str) -> list[Path]:
        """One that is still being written has a hidden name."""
        return list((self.root / WORK / key).glob("[!.]*.safetensors"))

    @contextmanager
    def draft(self, key: str) -> Iterator[Path]:
        """An empty folder for the holder of the key's lock."""
        folder = self.root / WORK / key / "draft"
        remove(folder)
        folder.mkdir(parents=True)
        try:
            yield folder
        finally:
            remove(folder)

    def commit(
        self,
        stage: str,
        key: str,
        draft: Path,
        label: str,
        findings: Findings,
        cost: Cost,
        inputs: Iterable[Artifact] = (),
    ) -> Artifact:
        """Moves the draft's files into place. Hashing them counts towards the stage's seconds.

        A file that one of the `inputs` has too, as a model has its encoder, takes no further room.
        """
        start = time.perf_counter()
        folder = self.root / stage / key
        twins = {entry["sha256"]: (a, name) for a in inputs for name, entry in a.files.items()}
        files: dict[str, FileEntry] = {}
        written = sorted(file for file in draft.rglob("*") if file.is_file())
        with ThreadPoolExecutor() as pool:
            digests = list(pool.map(sha256, written))
        for file, digest in zip(written, digests, strict=True):
            if digest in twins:
                owner, name = twins[digest]
                share_content(owner.path / name, file, owner.files[name]["mtime_ns"])
            status = file.stat()
            name = file.relative_to(draft).as_posix()
            files[name] = FileEntry(bytes=status.st_size, mtime_ns=status.st_mtime_ns, sha256=digest)
        cost = replace(cost, seconds=cost.seconds + time.perf_counter() - start)
        artifact = Artifact(folder, label, time.time(), files, findings, cost)
        self._publish(artifact, draft)
        remove(draft.parent)
        return artifact

    def _publish(self, artifact: Artifact, draft: Path) -> None:
        if previous := _read_manifest(artifact.path):
            _remove_files(previous)
        for name in artifact.files:
            (artifact.path / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).replace(artifact.path / name)
        with replacing(artifact.path / MANIFEST) as file:
            file.write_bytes(artifact.manifest())

    def delete(self, artifact: Artifact) -> bool:
        """False if the artifact is being written."""
        try:
            with self.lock(artifact.key, wait=False):
                self._unlink(artifact)
        except Timeout:
            return False
        return True

    def _unlink(self, artifact: Artifact) -> None:
        _remove_files(artifact)

    def delete_abandoned_work(self) -> None:
        for folder in self.root.glob(f"{WORK}/*"):
            if KEY.fullmatch(folder.name):
                with suppress(Timeout), self.lock(folder.name, wait=False):
                    remove(folder)


def distinct_bytes(artifacts: Iterable[Artifact]) -> int:
    """The size of their files, with equal ones counted once, as a folder links them."""
    return sum({file["sha256"]: file["bytes"] for artifact in artifacts for file in artifact.files.values()}.values())


def disk_usage(files: Iterable[Path]) -> int:
    statuses = (file.stat() for file in files if file.is_file())
    return sum({status.st_ino: status.st_size for status in statuses}.values())


def _remove_files(artifact: Artifact) -> None:
    """Those that the store wrote, and no others."""
    files = [artifact.path / name for name in (*artifact.files, MANIFEST)]
    for file in files:
        file.unlink(missing_ok=True)
    for folder in sorted({file.parent for file in files}, reverse=True):
        with suppress(OSError):
            folder.rmdir()


def _read_manifest(folder: Path) -> Artifact | None:
    try:
        return parsed_manifest(folder, (folder / MANIFEST).read_bytes())
    except OSError:
        return None


def parsed_manifest(folder: Path, content: bytes) -> Artifact | None:
    try:
        entries = json.loads(content)
        if entries["format"] != FORMAT or any(".." in name or name.startswith("/") for name in entries["files"]):
            return None
        findings, cost = Findings(**entries["findings"]), Cost(**entries["cost"])
        return Artifact(folder, entries["label"], entries["created"], entries["files"], findings, cost)
    except ValueError, KeyError, TypeError:
        return None
