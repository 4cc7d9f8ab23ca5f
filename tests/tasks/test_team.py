"""One graph on several processes."""

import json
import os
import subprocess

import numpy as np
import psutil
import pytest
from helpers import BIN, QUICK, ROOT, computed, eventually, read_embeddings
from safetensors.torch import load_file, save_file
from servers import Cluster, is_alive

from gcl_core.flows.servers import LOOPBACK, free_port


def torchrun(processes, *arguments, **env):
    rendezvous = ["--master-addr", LOOPBACK, "--master-port", str(free_port())]
    command = [BIN / "torchrun", "--nproc-per-node", str(processes), *rendezvous, *map(str, arguments)]
    return psutil.Popen(command, env=os.environ | env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_a_team_computes_what_one_process_does(tmp_path):
    _, errors = torchrun(3, ROOT / "tests" / "team_cases.py", tmp_path).communicate(timeout=240)
    assert len(list(tmp_path.glob("*/passed"))) == 3, errors


@pytest.mark.slow
def test_the_command_gives_what_it_gives_alone(tmp_path, shared_servers, run_flow):
    output, errors = torchrun(2, "-m", "gcl_core", "run", "digits", *QUICK, "--json").communicate(timeout=240)
    assert output and "Traceback" not in errors, errors
    together = read_embeddings((result := json.loads(output))["embeddings"])[1]
    assert {"train", "propagate", "untrained"} <= computed(result)
    assert not run_flow().computed
    np.testing.assert_allclose(
        read_embeddings(run_flow(rerun="train").output("embeddings.parquet"))[1], together, atol=1e-3
    )


@pytest.mark.slow
def test_another_method_is_refused(shared_servers):
    process = torchrun(2, "-m", "gcl_core", "run", "digits", "--method", "gtca")
    assert "gtca cannot share a graph" in process.communicate(timeout=240)[1] and process.returncode


@pytest.mark.slow
def test_another_command_is_refused_unless_a_job_of_the_users_calls_it(tmp_path):
    process = torchrun(2, "-m", "gcl_core", "datasets")
    assert process.communicate(timeout=120)[1].count("Only `gcl run`") == 1 and process.returncode
    (job := tmp_path / "job.py").write_text(f"import subprocess; subprocess.run(['{BIN / 'gcl'}', 'run', '--help'])")
    assert torchrun(2, job).communicate(timeout=120)[0].count("Usage") == 2


def follower_under(process):
    """The second process, once it is there."""
    for child in process.children(recursive=True):
        if "follower:follow" in " ".join(child.cmdline()) or child.environ().get("RANK") == "1":
            return child
    return None


LONG = {"train.epochs": 6000, "train.dim": 32, "distill.epochs": 0}


@pytest.mark.slow
def test_one_dead_process_ends_the_others_and_the_command_resumes(home, shared_servers):
    arguments = "digits", "--until", "train", *(f"--set={name}={value}" for name, value in LONG.items())
    process = torchrun(2, "-m", "gcl_core", "run", *arguments)
    eventually(lambda: list(home.glob("store/.work/*/checkpoint.safetensors")))
    team = process.children(recursive=True)
    follower_under(process).kill()
    process.communicate(timeout=60)
    eventually(lambda: not any(map(is_alive, team)), 30)
    assert process.returncode
    # A mark on the first loss shows that the training goes on from this file.
    (file,) = home.glob("store/.work/*/checkpoint.safetensors")
    state = load_file(file)
    state[str(len(state) - 1)][0] = -7
    save_file({name: tensor.clone() for name, tensor in state.items()}, file.with_name("marked"))
    file.with_name("marked").replace(file)
    output, errors = torchrun(2, "-m", "gcl_core", "run", *arguments, "--json").communicate(timeout=600)
    assert computed(json.loads(output)) == {"train"} and "goes on from its last checkpoint" in errors, errors
    (manifest,) = home.glob("store/train/*/manifest.json")
    losses = json.loads(manifest.read_text())["findings"]["series"]["train/loss"]
    assert losses[0] == -7 and len(losses) == LONG["train.epochs"]


@pytest.mark.slow
@pytest.mark.parametrize("has_joined", [False, True])
def test_a_worker_gives_all_its_processes_to_a_run_and_outlives_their_death(tmp_path, has_joined):
    with Cluster(tmp_path).up("--cpu-workers", "2", "--together") as cluster:
        run_id = cluster.start("embed/one-graph", settings=LONG | {"train.epochs": 600})
        follower = eventually(lambda: follower_under(cluster.process))
        if has_joined:
            eventually(lambda: list(tmp_path.glob("store/partition/*")))
        follower.kill()
        assert cluster.final_state(run_id)["type"] == "COMPLETED"
        assert [child["state_type"] for child in cluster.children(run_id)] == ["CRASHED", "COMPLETED"]
        other = cluster.start("embed/one-graph", method="prone")
        assert cluster.final_state(other)["type"] == "COMPLETED"
