import json
import os
import subprocess
import sys

import pytest

from gcl_core.compute import cgroups, threads

# Prints the thread count of every library, in a process whose container has a quota of one core.
COUNT_THREADS_SCRIPT = """
import json, os
os.process_cpu_count = lambda: 64
import gcl_core
from gcl_core.compute import threads
threads.read_cpu_limits = lambda: [1]
threads.get_cpu_limit.cache_clear()
threads.configure_threads()
import faiss, lightgbm, pyarrow, threadpoolctl, torch
counts = [library["num_threads"] for library in threadpoolctl.threadpool_info()]
print(json.dumps([*counts, torch.get_num_threads(), faiss.omp_get_max_threads(), pyarrow.cpu_count()]))
"""


@pytest.mark.parametrize(
    ("process_cgroups", "files", "expected"),
    [
        ("0::/pod/task", {"pod/cpu.max": "150000 100000", "pod/task/cpu.max": "max 100000"}, [2]),
        ("0::/", {"cpu.max": "50000 100000"}, [1]),
        ("5:cpu,cpuacct:/x", {"cpu,cpuacct/cpu.cfs_quota_us": 300000, "cpu,cpuacct/cpu.cfs_period_us": 100000}, [3]),
        ("5:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, []),
    ],
)
def test_cpu_quotas_are_read_as_whole_cores(tmp_path, monkeypatch, process_cgroups, files, expected):
    for name, content in {"cgroup": process_cgroups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(cgroups, "PROCESS_CGROUPS_FILE", tmp_path / "cgroup")
    monkeypatch.setattr(cgroups, "CGROUP_ROOT", tmp_path)
    assert list(cgroups.read_cpu_limits()) == expected


def test_every_library_keeps_to_the_cpu_quota():
    env = {name: value for name, value in os.environ.items() if name != threads.THREADS_VARIABLE}
    output = subprocess.check_output([sys.executable, "-c", COUNT_THREADS_SCRIPT], env=env)
    assert set(json.loads(output)) == {1}


def test_the_users_thread_settings_take_precedence(monkeypatch):
    users_settings = {threads.THREADS_VARIABLE: "7", "OMP_WAIT_POLICY": "active"}
    monkeypatch.setattr(os, "environ", dict(users_settings))
    monkeypatch.setattr(threads, "get_cpu_limit", lambda: 1)
    threads.configure_threads()
    assert os.environ == users_settings
