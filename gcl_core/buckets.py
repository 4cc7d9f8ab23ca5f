"""Object storage, through fsspec. Credentials and endpoints come from each service's usual variables and files."""

import errno
import json
import posixpath
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from gcl_core.errors import GclError
from gcl_core.files import gigabytes_in, hash_of, home, remove, replacing

# A Path keeps only one of the two slashes.
ADDRESS = re.compile(r"(s3|gs|az)://?(.+)")
TRANSFERS_AT_ONCE = 8
# By default a server that is away is tried for several minutes.
S3_OPTIONS = {"config_kwargs": {"connect_timeout": 5, "read_timeout": 30, "retries": {"max_attempts": 2}}}
LOST_RACE = ("PreconditionFailed", "ConditionalRequestConflict")
COPIES = "copies"
COPY_INDEX, ORIGIN = ".objects.json", ".origin"
DEFAULT_LOCAL_BYTES = 20 * 2**30
# A copy that was brought up to date so lately may still be read.
IN_USE_SECONDS = 3600


class BucketError(GclError):
    """The storage did not answer, or refused."""


class Stored(NamedTuple):
    """`version` changes whenever the object is written."""

    size: int
    version: str


@dataclass(frozen=True)
class Remote:
    """An object, or all objects under a prefix. `path` starts with the bucket."""

    scheme: str
    path: str

    @classmethod
    def of(cls, address: str | Path | None) -> Remote | None:
        """None for a local path."""
        if not (found := ADDRESS.fullmatch(str(address or ""))):
            return None
        if "@" in found[2].partition("/")[0] or re.match(r"[^/]*:.*@", found[2]):
            raise GclError("An address must not hold credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.")
        return cls(found[1], posixpath.normpath(found[2]))

    def __str__(self) -> str:
        return f"{self.scheme}://{self.path}"

    def __truediv__(self, name: str | Path) -> Remote:
        return Remote(self.scheme, posixpath.normpath(f"{self.path}/{name}"))

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @contextmanager
    def _asking(self) -> Iterator[Any]:
        """Only an absent object and an existing one pass as they are, and a full disk, which is this machine's."""
        system = _file_system(self.scheme)
        try:
            yield system
        except FileNotFoundError, FileExistsError:
            raise
        except Exception as error:  # each service's library has its own
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                raise
            # s3fs knows only Amazon's own wording of these.
            if _s3_code(error.__cause__) in LOST_RACE:
                raise FileExistsError(str(self)) from None
            remedy = "Check the credentials and the endpoint, and run the command again."
            raise BucketError(f"{self}: {str(error).partition('\n')[0].rstrip('.')}. {remedy}") from None

    def read(self) -> bytes | None:
        with suppress(FileNotFoundError), self._asking() as system:
            return system.cat_file(self.path)
        return None

    def write(self, content: bytes, exclusive: bool = False) -> None:
        """Raises FileExistsError if it is `exclusive`, and the object is there."""
        with self._in_its_bucket(), self._asking() as system:
            system.pipe_file(self.path, content, mode="create" if exclusive else "overwrite")

    def upload(self, file: Path) -> None:
        """The object appears whole or not at all."""
        with self._in_its_bucket(), self._asking() as system:
            system.put_file(str(file), self.path)

    @contextmanager
    def _in_its_bucket(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError as error:
            raise BucketError(f"{self} cannot be written: {error}. Create its bucket first.") from None

    def download(self, file: Path) -> None:
        with replacing(file) as draft, self._asking() as system:
            system.get_file(self.path, str(draft))

    def copy_to(self, other: Remote) -> None:
        with self._asking() as system:
            system.cp_file(self.path, other.path)

    def delete(self) -> None:
        with suppress(FileNotFoundError), self._asking() as system:
            system.rm_file(self.path)

    def objects(self) -> dict[str, Stored]:
        """By their paths from here. If this is an object itself, its path is empty."""
        found = {}
        with suppress(FileNotFoundError), self._asking() as system:
            found = system.find(self.path, detail=True)
        stored = {
            path.removeprefix(self.path).lstrip("/"): Stored(info["size"], _version(info))
            for path, info in found.items()
            if info["type"] == "file" and not path.endswith("/")
        }
        # An object's name may be anything, and must not lead a copy out of its folder.
        return {name: entry for name, entry in stored.items() if ".." not in name.split("/")}

    def names(self) -> list[str]:
        """Of what lies directly under it."""
        with suppress(FileNotFoundError), self._asking() as system:
            paths = (path.rstrip("/") for path in system.ls(self.path, detail=False))
            return [posixpath.basename(path) for path in paths if path != self.path]
        return []

    def local_copy(self, wanted: list[str] | None = None) -> Path:
        """Up to date, and under its own name. Of a prefix, only the files and folders that are `wanted`, if any are."""
        root = home() / COPIES / hash_of([str(self), wanted])
        root.mkdir(parents=True, exist_ok=True)
        if wanted is None:
            objects = self.objects()
        else:
            parts = ((name, (self / name).objects()) for name in wanted)
            objects = {f"{name}/{rest}".rstrip("/"): entry for name, own in parts for rest, entry in own.items()}
        if not objects and wanted is None:
            raise GclError(f"There is nothing at {self}.")
        copy, index = root / self.name, root / COPY_INDEX
        with FileLock(root / ".lock"):
            with replacing(root / ORIGIN) as draft:
                draft.write_text(str(self))
            have = json.loads(index.read_bytes()) if index.exists() else {}
            current = {name for name in objects if have.get(name) == list(objects[name]) and (copy / name).is_file()}
            kept = {copy / name for name in current}
            for file in [file for file in (copy, *copy.rglob("*")) if file.is_file() and file not in kept]:
                file.unlink()
            for_each(lambda name: (self / name).download(copy / name), [n for n in objects if n not in current])
            with replacing(index) as draft:
                draft.write_text(json.dumps(objects))
        if wanted is not None:
            copy.mkdir(exist_ok=True)
        _remove_old_copies()
        return copy


def origin_of(path: Path) -> Remote | None:
    """Of a file or a folder that is a `local_copy`, or lies in one."""
    if not path.is_relative_to(copies := home() / COPIES) or len(parts := path.relative_to(copies).parts) < 1:
        return None
    origin = Remote.of((copies / parts[0] / ORIGIN).read_text())
    return origin and origin / ".." / Path(*parts[1:])


def local_bytes() -> int:
    """The room for copies of the store, and as much again for those of users' files."""
    return gigabytes_in("GCL_LOCAL_GB", DEFAULT_LOCAL_BYTES)


def _remove_old_copies() -> None:
    room = local_bytes()
    # Another process may be doing the same.
    with suppress(FileNotFoundError):
        for index in sorted(home().glob(f"{COPIES}/*/{COPY_INDEX}"), key=lambda file: -file.stat().st_mtime):
            room -= sum(size for size, _ in json.loads(index.read_bytes()).values())
            if room < 0 and time.time() - index.stat().st_mtime > IN_USE_SECONDS:
                remove(index.parent)


def for_each[T](transfer: Callable[[T], None], items: list[T]) -> None:
    with ThreadPoolExecutor(TRANSFERS_AT_ONCE) as pool:
        list(pool.map(transfer, items))


def local(address: str | Path) -> Path:
    """The path itself, or a copy of what is at an address."""
    remote = Remote.of(address)
    return remote.local_copy() if remote else Path(address)


@contextmanager
def written_to(address: Path) -> Iterator[Path]:
    """As `replacing`, for one file that may be in a bucket."""
    if (remote := Remote.of(address)) is None:
        with replacing(address) as draft:
            yield draft
        return
    with tempfile.TemporaryDirectory() as folder:
        yield (draft := Path(folder, remote.name))
        remote.upload(draft)


def absolute(address: str | Path) -> str:
    """As a process in another folder or on another machine needs it."""
    return str(Remote.of(address) or origin_of(path := Path(address).resolve()) or path)


def _s3_code(error: BaseException | None) -> str | None:
    response = getattr(error, "response", None)
    return response.get("Error", {}).get("Code") if isinstance(response, dict) else None


def _version(info: dict[str, Any]) -> str:
    return " ".join(str(info[key]) for key in ("ETag", "etag", "LastModified", "generation") if key in info)


@cache
def _file_system(scheme: str) -> Any:
    import fsspec  # half a second, which a local run is spared

    try:
        return fsspec.filesystem(scheme, use_listings_cache=False, **(S3_OPTIONS if scheme == "s3" else {}))
    except ImportError as error:
        raise GclError(f"{scheme}:// needs a further package. {error}.") from None
