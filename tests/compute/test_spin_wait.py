import os
import threading
from itertools import count

import psutil
import pytest
import torch  # noqa: F401  (loads OpenMP)
from helpers import eventually

from gcl_core.compute import spin_wait


@pytest.mark.skipif(spin_wait._find_gnu_openmp() is None, reason="needs Linux and GNU OpenMP")
def test_a_sleeping_team_exists_only_while_the_cores_are_busy(monkeypatch):
    is_busy, wait_seconds = threading.Event(), count()
    monkeypatch.setattr(spin_wait, "get_thread_count", lambda: 2)
    monkeypatch.setattr(spin_wait, "_read_wait_seconds", lambda: {"1": next(wait_seconds) if is_busy.is_set() else 0})

    def list_thread_ids():
        return {thread.id for thread in psutil.Process().threads()}

    with spin_wait.throttle_spinning_when_busy():
        initial_ids = list_thread_ids()
        is_busy.set()
        eventually(lambda: len(list_thread_ids() - initial_ids) > os.process_cpu_count())
        is_busy.clear()
        eventually(lambda: list_thread_ids() <= initial_ids)


@pytest.mark.skipif(not spin_wait.THREADS_DIRECTORY.exists(), reason="needs Linux")
def test_each_threads_wait_is_read():
    assert spin_wait._read_wait_seconds()[str(threading.get_native_id())] >= 0
