"""The store in a bucket, with a bounded copy on each machine. The bucket alone says what is cached."""

import fcntl
import os
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from filelock import Timeout

from gcl_core.buckets import TRANSFERS_AT_ONCE, BucketError, Remote, for_each, local_bytes
from gcl_core.errors import GclError
from gcl_core.files import hash_of, home, remove, sha256
from gcl_core.tasks.leases import lease
from gcl_core.tasks.store import KEY, LOCKS, MANIFEST, WORK, Artifact, Store, disk_usage, parsed_manifest
from gcl_core.tasks.tracking.config import MLFLOW

CHECKPOINT_POLL_SECONDS = 5
USED = ".used"


class BucketStore(Store):
    def __init__(self, bucket: Remote) -> None:
        self.bucket = bucket
        self.root = home() / "store-copies" / hash_of(str(bucket))

    def address_of(self, path: Path) -> str:
        return str(self.bucket / path.relative_to(self.root)) if path.is_relative_to(self.root) else str(path)

    def _manifest(self, address: str) -> Artifact | None:
        content = (self.bucket / address / MANIFEST).read()
        return parsed_manifest(self.root / address, content) if content else None

    def is_whole(self, artifact: Artifact) -> bool:
        """By the sizes. The hashes are checked when the files are fetched."""
        objects = (self.bucket / artifact.address).objects()
        return all(name in objects and objects[name].size == file["bytes"] for name, file in artifact.files.items())

    def artifacts(self, stage: str = "*") -> list[Artifact]:
        stages = (
            [name for name in self.bucket.names() if name not in (MLFLOW, LOCKS, WORK)] if stage == "*" else [stage]
        )
        addresses = [f"{name}/{key}" for name in stages for key in (self.bucket / name).names() if KEY.fullmatch(key)]
        with ThreadPoolExecutor(TRANSFERS_AT_ONCE) as pool:
            return sorted(filter(None, pool.map(self._manifest, addresses)), key=lambda artifact: artifact.created)

    def lock(self, key: str, wait: bool = True) -> AbstractContextManager[Any]:
        return lease(self.bucket / LOCKS / key, wait)

    @contextmanager
    def at_hand(self, artifact: Artifact, names: Iterable[str] | None = None) -> Iterator[None]:
        with self._in_use(artifact.path):
            wanted = artifact.files if names is None else names
            absent = [name for name in wanted if not artifact.has_intact(name)]
            for_each(lambda name: self._fetch(artifact, name), absent)
            if absent:
                self._make_room()
            yield

    def _fetch(self, artifact: Artifact, name: str) -> None:
        entry, file = artifact.files[name], artifact.path / name
        with suppress(FileNotFoundError):
            (self.bucket / artifact.address / name).download(file)
            if sha256(file) == entry["sha256"]:
                return os.utime(file, ns=(entry["mtime_ns"], entry["mtime_ns"]))
        file.unlink(missing_ok=True)
        if (now := self._manifest(artifact.address)) and now.digest == artifact.digest:
            (self.bucket / artifact.address / MANIFEST).delete()
        raise GclError(
            f"The {artifact.stage} stage's result was damaged or changed in the store. Run the command again."
        )

    @contextmanager
    def _in_use(self, folder: Path) -> Iterator[None]:
        """No process on this machine removes the copy meanwhile."""
        with self._marker(folder) as marker:
            fcntl.flock(marker, fcntl.LOCK_SH)
            os.utime(marker.name)
            yield

    def _marker(self, folder: Path) -> IO[bytes]:
        folder.mkdir(parents=True, exist_ok=True)
        return (folder / USED).open("ab")

    def _make_room(self) -> None:
        """The copies that were used longest ago go first."""
        folders = [marker.parent for marker in self.root.glob(f"*/*/{USED}")]
        sizes = {folder: disk_usage(folder.rglob("*")) for folder in folders}
        excess = sum(sizes.values()) - local_bytes()
        for folder in sorted(folders, key=lambda folder: (folder / USED).stat().st_mtime):
            if excess > 0 and sizes[folder]:
                with suppress(BlockingIOError), self._marker(folder) as marker:
                    fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    for entry in folder.iterdir():
                        if entry.name != USED:
                            remove(entry)
                    excess -= sizes[folder]

    @contextmanager
    def checkpoint(self, key: str) -> Iterator[Path]:
        """It is fetched first, and sent whenever it has been written, so that any machine can resume."""
        remote, done = self.bucket / WORK / key, threading.Event()
        with super().checkpoint(key) as file:
            for name in remote.objects():
                (remote / name).download(file.with_name(name))
            sent = {own: own.stat().st_mtime_ns for own in self.checkpoint_files(key)}

            def send_changes() -> None:
                while not done.wait(CHECKPOINT_POLL_SECONDS):
                    for own in self.checkpoint_files(key):
                        with suppress(OSError, BucketError):
                            if sent.get(own) != (written := own.stat().st_mtime_ns):
                                (remote / own.name).upload(own)
                                sent[own] = written

            (sender := threading.Thread(target=send_changes, daemon=True)).start()
            try:
                yield file
            finally:
                done.set()
                sender.join()

    def _publish(self, artifact: Artifact, draft: Path) -> None:
        folder = self.bucket / artifact.address
        (folder / MANIFEST).delete()
        for_each(lambda name: (folder / name).upload(draft / name), list(artifact.files))
        (folder / MANIFEST).write(artifact.manifest())
        for name in (self.bucket / WORK / artifact.key).objects():
            (self.bucket / WORK / artifact.key / name).delete()
        with self._in_use(artifact.path):
            super()._publish(artifact, draft)
            self._make_room()

    def _unlink(self, artifact: Artifact) -> None:
        folder = self.bucket / artifact.address
        (folder / MANIFEST).delete()
        for_each(lambda name: (folder / name).delete(), list(artifact.files))
        super()._unlink(artifact)

    def delete_abandoned_work(self) -> None:
        """Also what a cut upload left: files without a manifest."""
        stages = [name for name in self.bucket.names() if name not in (MLFLOW, LOCKS)]
        for folder in (self.bucket / name / key for name in stages for key in (self.bucket / name).names()):
            if KEY.fullmatch(folder.name) and MANIFEST not in folder.objects():
                with suppress(Timeout), self.lock(folder.name, wait=False):
                    if MANIFEST not in (objects := folder.objects()):
                        for name in objects:
                            (folder / name).delete()
                    remove(self.root / WORK / folder.name)
