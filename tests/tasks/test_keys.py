"""Whatever changes a result changes its key, and little else does."""

import json
import os
import shutil
import subprocess
import sys
from typing import Literal, get_args, get_origin

import numpy as np
import pytest
from helpers import QUICK, QUICK_SETTINGS, ROOT, frames, read_embeddings, slow, write_frames

from gcl_core import GclError, Model, as_graph
from gcl_core.compute.runtime import Runtime
from gcl_core.pipeline.runner import run_in_memory
from gcl_core.tasks import snapshot
from gcl_core.tasks.execute import Execution
from gcl_core.tasks.plan import Plan
from gcl_core.tasks.request import RunRequest

SCORED = {"probe", "cluster", "plots"}
AFTER_TRAINING = {"propagate", "distill", *SCORED}
EVERYTHING = {"dataset", "partition", "train", "controls", "untrained", *AFTER_TRAINING}


def execute(request):
    """Without Prefect, which has no part in a key, and would triple the time of so many runs."""
    execution = Execution(Plan(request))
    for step in execution.plan.ready_steps(execution.done):
        if step.name != "plots" or request.graph == "digits":
            execution.run_step(step)
    return execution


def other_values(settings):
    """Every setting, with a value other than its own, but for those that only a text model or --from reads."""
    for stage, section in settings:
        for key, value in section if stage not in ("text", "refresh") else ():
            annotation = type(section).model_fields[key].annotation
            if get_origin(annotation) is Literal:
                other = next(choice for choice in reversed(get_args(annotation)) if choice != value)
            elif isinstance(value, bool):
                other = not value
            elif isinstance(value, str):
                other = "edges"
            else:
                other = value + 2 if isinstance(value, int) else 0.7 * value or 0.01
            yield f"{stage}.{key}", other


@pytest.mark.parametrize(
    ("method", "extras", "sample"),
    [
        ("dkgccl", {"partition.rate": 0.1}, 4),
        slow("dkgccl", {"partition.rate": 0.1}, 45),
        slow("dkgccl", {"holdout.share": 0.2, "links.when": "always"}, 8),
        slow("dkgccl:auto", {"train.axes": 4}, 8),
        slow("gtca", {"train.hidden": 8, "neighbours.k": 10}, 8),
        slow("gcn", {}, 8),
    ],
)
def test_after_any_change_the_store_gives_what_a_fresh_run_does(tmp_path, method, extras, sample):
    folder = write_frames(tmp_path / "graph", *frames(330))
    settings = {"train.dim": 8, "train.epochs": 3, "distill.epochs": 1, "distill.hidden": 8, "cluster.starts": 1}
    # One case covers the predictor, which would double the others' time.
    settings |= {"predict.when": "own" if "links.when" in extras else "never"}
    preset = None if ":" in method else "general"
    base = RunRequest.checked(graph=str(folder), method=method, preset=preset, settings=settings | extras)
    first = execute(base)
    changes = list(other_values(first.plan.settings(first.done)))
    # `auto` refuses it.
    changes = [change for change in changes if preset or change[0] != "distill.residual"]
    chosen = [changes[index] for index in np.random.default_rng(0).permutation(len(changes))[:sample]]
    requests = [base.changed(settings=base.settings | {name: value}) for name, value in chosen]
    nodes, edges = frames(330)
    other_data = write_frames(tmp_path / "other" / "graph", nodes, edges.assign(weight=edges.weight[::-1].to_numpy()))
    requests += [base.changed(seed=1), base.changed(graph=str(other_data))]

    differed = 0
    for request in requests:
        cached = execute(request)
        graph = as_graph(request.graph)
        fresh = run_in_memory(graph, cached.plan.recipe, Runtime.from_device("cpu", request.seed))
        for name, artifact in list(cached.done.items())[1:]:
            assert artifact.findings.metrics == pytest.approx(fresh[name].findings.metrics), (name, request.settings)
        stored = read_embeddings(cached.done["propagate"].path / "embeddings.parquet")[1]
        assert np.array_equal(stored, graph.to_input_order(fresh["propagate"].z.numpy())), request.settings
        model = Model.load(cached.done["distill"].path / "model")
        if model.embeds_features:
            assert model.student_rows(graph.x).equal(fresh["distill"].model.student_rows(graph.x)), request.settings
        differed += bool(cached.computed)
    assert differed >= len(requests) - 3


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GCL_HOME", str(folder := tmp_path_factory.mktemp("finished")))
        execute(RunRequest.checked(graph="digits", settings=QUICK_SETTINGS))
    return folder


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"cluster.starts": 2}, {"cluster"}),
        ({"probe.split": "20-per-class"}, {"probe", "controls", "untrained", "plots"}),
        ({"distill.lr": 0.1}, {"distill", *SCORED}),
        ({"propagate.hops": 3}, {"untrained", *AFTER_TRAINING}),
        ({"train.epochs": 3}, {"train", *AFTER_TRAINING}),
        ({"train.dim": 8}, {"train", "untrained", *AFTER_TRAINING}),
        ({"partition.rate": 0.1}, {"partition", "train", *AFTER_TRAINING}),
    ],
)
def test_a_setting_outdates_only_what_depends_on_it(finished, monkeypatch, change, expected):
    monkeypatch.setenv("GCL_HOME", str(finished))
    plan = Plan(RunRequest.checked(graph="digits", settings=QUICK_SETTINGS | change))
    assert {step.name for step in plan.pending(plan.cached())} == expected


@pytest.mark.parametrize(
    ("file", "old", "new", "expected"),
    [
        ("methods/dkgccl/kernels.py", "-45.0", "-44.0", {"train", "untrained", *AFTER_TRAINING}),
        slow("ops/partition/metis.py", "1_000_000", "16", {"partition", "train", "untrained", *AFTER_TRAINING}),
        slow("data/shape.py", "2 * array.nnz", "3 * array.nnz", EVERYTHING),
        slow("training/distillation.py", "RIDGE = 1e-4", "RIDGE = 1e-3", {"distill", *SCORED}),
        slow(
            "evaluation/linear.py",
            "HISTORY = 8",
            "HISTORY = 9",
            {"distill", "probe", "cluster", "controls", "untrained", "plots"},
        ),
        slow("methods/dkgccl/kernels.py", "# Both sums", "# The sums", set()),
    ],
)
def test_an_edit_to_the_code_outdates_only_what_depends_on_it(finished, tmp_path, file, old, new, expected):
    package = shutil.copytree(ROOT / "gcl_core", tmp_path / "gcl_core")
    text = (package / file).read_text()
    assert old in text
    (package / file).write_text(text.replace(old, new))
    command = [sys.executable, "-c", "from gcl_core.flows.cli import main; main()", "run", "digits", *QUICK]
    env = os.environ | {"GCL_HOME": str(finished)}
    plan = subprocess.run([*command, "--plan", "--json"], cwd=tmp_path, env=env, capture_output=True, check=True)
    assert {stage["name"] for stage in json.loads(plan.stdout)["stages"] if not stage["cached"]} == expected


def test_a_module_that_is_edited_between_its_hash_and_its_import_is_refused(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (file := tmp_path / "edited_in_time.py").write_text("X = 1")
    files = snapshot.read_package("edited_in_time")
    file.write_text("X = 22")
    snapshot.check_as_loaded(files)
    assert __import__("edited_in_time").X == 22
    with pytest.raises(GclError, match="changed while gcl was loading it"):
        snapshot.check_as_loaded(files)
