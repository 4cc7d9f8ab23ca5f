"""`--out`"""

import os
import signal
from pathlib import Path

import pytest
from helpers import QUICK_SETTINGS, frames, write_frames

from gcl_core import GclError
from gcl_core.tasks.export import copy_results
from gcl_core.tasks.plan import Plan
from gcl_core.tasks.request import RunRequest
from gcl_core.tasks.run import execute_plan


@pytest.fixture(scope="module")
def runs(servers, tmp_path_factory):
    home = tmp_path_factory.mktemp("export")
    folder = write_frames(home / "graph", *frames())
    with pytest.MonkeyPatch.context() as patch:
        for variable, value in (servers.env | {"GCL_HOME": str(home)}).items():
            patch.setenv(variable, value)
        whole = servers.run_flow(folder, {"holdout.share": 0.2})
        return home, (whole, servers.run_flow(folder, seed=1, until="propagate"))


@pytest.fixture
def results(runs, monkeypatch):
    """A whole run's and a partial run's."""
    monkeypatch.setenv("GCL_HOME", str(runs[0]))
    return runs[1]


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("[!.]*") if file.is_file()}


def test_a_second_run_leaves_nothing_of_the_first_and_all_of_the_users(results, tmp_path):
    whole, partial = results
    copy_results(whole, out := tmp_path / "out")
    assert {"holdout.parquet", "predictions.parquet", "model/model.json"} < contents(out).keys()
    (out / "notes.txt").write_bytes(b"mine")
    copy_results(partial, out)
    assert contents(out) == {
        "notes.txt": b"mine",
        "embeddings.parquet": partial.output("embeddings.parquet").read_bytes(),
    }
    assert len(list(out.iterdir())) == 3


@pytest.mark.parametrize("name", ["model/model.json", "predictions.parquet"])
@pytest.mark.parametrize("after_a_run", [False, True])
def test_a_users_file_under_one_of_our_names_is_never_lost(results, tmp_path, name, after_a_run):
    out = tmp_path / "out"
    if after_a_run:
        copy_results(results[0], out)
    (out / name).parent.mkdir(parents=True, exist_ok=True)
    (out / name).write_text("{}")
    before = contents(out)
    with pytest.raises(GclError, match="Move"):
        copy_results(results[1], out)
    assert contents(out) == before


def test_ctrl_c_among_the_renames_waits_for_them(results, tmp_path, monkeypatch):
    whole, partial = results
    copy_results(whole, tmp_path / "expected")
    copy_results(partial, out := tmp_path / "out")
    rename = Path.rename

    def interrupted(path, target):
        os.kill(os.getpid(), signal.SIGINT)
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        copy_results(whole, out)
    assert contents(out) == contents(tmp_path / "expected")


def test_a_run_without_results_leaves_the_earlier_ones(results, tmp_path):
    copy_results(results[0], output_directory := tmp_path / "out")
    expected = contents(output_directory)
    with pytest.raises(GclError, match="makes no results for --out"):
        execute_plan(Plan(RunRequest.checked(graph="digits", until="partition")), output_directory)
    assert contents(output_directory) == expected


def test_a_continued_run_exports_only_after_its_last_stage(results, tmp_path):
    copy_results(results[0], output_directory := tmp_path / "out")
    expected = contents(output_directory)
    graph_directory = write_frames(tmp_path / "graph", *frames())
    request = RunRequest.checked(graph=str(graph_directory), start_from=str(output_directory))

    def run_steps_and_interrupt(execution):
        execution.run_steps()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        execute_plan(Plan(request), output_directory, run_steps_and_interrupt)
    assert contents(output_directory) == expected


def test_results_are_exported_before_the_baselines_run(tmp_path):
    request = RunRequest.checked(graph=str(write_frames(tmp_path / "graph", *frames())), settings=QUICK_SETTINGS)
    output_directory = tmp_path / "out"
    exported_before_step = {}

    def run_steps(execution):
        for step in execution.iterate_steps():
            exported_before_step[step.name] = contents(output_directory)
            execution.run_step(step)

    execute_plan(Plan(request), output_directory, run_steps)
    exported = contents(output_directory)
    assert {"embeddings.parquet", "predictions.parquet", "model/model.json"} < exported.keys()
    assert exported_before_step["predict"] == {}
    assert all(exported_before_step[name] == exported for name in ("probe", "controls", "untrained", "plots"))
