"""A lock in a bucket, where no kernel frees it when its holder dies.

The holder makes an object that nobody else can make, and a process beside it shows signs of life. One who waits, and
sees none for a while, makes the object with the next number. No clocks are compared.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

from filelock import Timeout

from gcl_core.buckets import BucketError, Remote
from gcl_core.tasks.processes import Sidecar

BEAT_SECONDS = 4
LOST_AFTER_SECONDS = 30
POLL_SECONDS = 0.5
BEAT = ".beat"
_held: set[Remote] = set()


@contextmanager
def lease(folder: Remote, wait: bool = True) -> Iterator[None]:
    """Raises Timeout if it is taken, and there is no `wait`."""
    own = _acquire(folder, wait)
    # A thread of this process would fall silent while METIS holds the interpreter.
    _keeper().submit(f"{__name__}:keep", own)
    try:
        yield
    finally:
        _keeper().submit(f"{__name__}:let_go", own)
        # If the bucket is away, the lease runs out by itself.
        with suppress(BucketError):
            for number in range(int(own.name) + 1):
                (folder / str(number)).delete()


def _acquire(folder: Remote, wait: bool) -> Remote:
    last_seen, since = None, time.monotonic()
    while True:
        seen = folder.objects()
        numbers = [int(name) for name in seen if name.isdigit()]
        if seen != last_seen:
            last_seen, since = seen, time.monotonic()
        if not numbers or time.monotonic() - since > LOST_AFTER_SECONDS:
            with suppress(FileExistsError):
                (own := folder / str(max(numbers, default=-1) + 1)).write(os.urandom(8), exclusive=True)
                return own
        if not wait:
            raise Timeout(str(folder))
        time.sleep(POLL_SECONDS)


@cache
def _keeper() -> Sidecar:
    return Sidecar("leases")


def keep(own: Remote) -> None:
    """In the process beside, as is `let_go`."""
    _held.add(own)
    threading.Thread(target=_beat, args=[own], daemon=True).start()


def let_go(own: Remote) -> None:
    _held.discard(own)


def _beat(own: Remote) -> None:
    beat, has_beaten = own / ".." / (own.name + BEAT), False
    time.sleep(BEAT_SECONDS)
    while own in _held:
        with suppress(BucketError):
            beat.write(os.urandom(8))
            has_beaten = True
        time.sleep(BEAT_SECONDS)
    if has_beaten:
        with suppress(BucketError):
            beat.delete()
