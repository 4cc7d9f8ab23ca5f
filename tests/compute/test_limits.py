"""What gcl takes the machine to have."""

import re

import pytest
import torch
from helpers import ROOT

from gcl_core import GclError
from gcl_core.compute import cgroups, memory
from gcl_core.compute.devices import choose_device
from gcl_core.flows.services import working_gpus

GB = 2**30


@pytest.mark.parametrize(
    ("own", "files"),
    [
        ("0::/slurm/job_7/step_0", {"slurm/job_7/memory.max": GB, "slurm/job_7/step_0/memory.max": "max"}),
        ("0::/user.slice/run.scope", {"user.slice/run.scope/memory.high": GB, "memory.max": 2 * GB}),
        ("5:cpu,cpuacct:/x\n4:memory:/slurm/job_7", {"memory/slurm/job_7/memory.limit_in_bytes": GB}),
        ("4:memory:/docker/unseen", {"memory/memory.limit_in_bytes": GB}),
    ],
)
def test_a_limit_on_any_control_group_above_the_process_counts(tmp_path, monkeypatch, own, files):
    for name, content in {"own": own, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(cgroups, "PROCESS_CGROUPS_FILE", tmp_path / "own")
    monkeypatch.setattr(cgroups, "CGROUP_ROOT", tmp_path)
    assert memory.get_memory_limit() == GB


@pytest.mark.parametrize("variables", [{"MEM_PER_NODE": "1024"}, {"MEM_PER_CPU": "256", "CPUS_ON_NODE": "4"}])
def test_slurms_limit_counts(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert memory.get_memory_limit() == GB


@pytest.mark.skipif(torch.cuda.is_available(), reason="CUDA starts here")
def test_a_gpu_that_is_counted_but_does_not_start_is_not_used(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert working_gpus() == []
    assert choose_device().type == "cpu"
    monkeypatch.setenv("GCL_DEVICE", "cuda")
    with pytest.raises(GclError, match="0 working CUDA devices"):
        choose_device()


def test_the_library_imports_nothing_that_only_unix_has():
    files = list((ROOT / "gcl_core").rglob("*.py"))
    unix_only = re.compile(r"^\s*(import|from) (resource|fcntl|pwd|grp|termios)\b", re.MULTILINE)
    assert len(files) > 100 and not [file for file in files if unix_only.search(file.read_text())]
