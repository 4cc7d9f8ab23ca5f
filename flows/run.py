"""The flow that runs one graph."""

import os
from pathlib import Path
from typing import Any

from prefect import flow, get_client, task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import flow_run
from prefect.states import Completed, State

from gcl_core.flows import pages
from gcl_core.flows.liveness import watched
from gcl_core.pipeline.stage import Step
from gcl_core.tasks.execute import Execution
from gcl_core.tasks.plan import Plan
from gcl_core.tasks.request import RunRequest
from gcl_core.tasks.result import RunResult
from gcl_core.tasks.run import execute_plan
from gcl_core.tasks.tracking.runs import FLOW_RUN_TAG

# The key of the run's record in the store: how a parent gets its child's result.
RESULT_LABEL = "gcl.result"
# Nothing is written there. A flow that names none asks the server for its default, which takes 0.25 s.
UNUSED_RESULT_STORAGE = Path(os.devnull)


@flow(name="run", persist_result=False, result_storage=UNUSED_RESULT_STORAGE)
@watched
def run_graph(
    graph: str = "",
    method: str = "",
    preset: str | None = None,
    settings: dict[str, Any] | None = None,
    seed: int = 0,
    device: str = "auto",
    rerun: str | None = None,
    until: str | None = None,
    nodes: str | None = None,
    edges: str | None = None,
    columns: dict[str, Any] | None = None,
    start_from: str | None = None,
    variant: str | None = None,
    parent_run_id: str | None = None,
    method_path: list[str] | None = None,
    asked_by: str | None = None,
    out: str | None = None,
) -> RunResult:
    """Embeds and scores one graph, reusing every cached stage.

    Args:
        graph: A dataset's name, or the absolute path of a folder with a graph.yaml or with an edges table.
        method: A method's name, or package.module:Class. By default the preset file's, or dkgccl.
        preset: A preset's name, or the absolute path of a preset file. By default the dataset's own.
        settings: Values by stage.key, such as {"train.epochs": 2}.
        seed: The training seed. Splits do not move with it.
        device: auto, cpu, cuda or cuda:N.
        rerun: A stage to compute again, with the stages that depend on it.
        until: The last stage to run.
        nodes: The node table, if it is not in the folder.
        edges: The edge table, if it is not in the folder.
        columns: How to read the tables, such as {"label": "topic", "directed": true, "kinds": {"zip": "category"}}.
        start_from: A run to continue: the absolute path of its results, models:/NAME@ALIAS or runs:/ID.
        variant: Marks the run as a trial or an ablation of that name, which keeps it out of `gcl report`.
        parent_run_id: The MLflow run to nest this one under.
        method_path: Folders in which to look for a method that is not installed.
        asked_by: command or deployment, so that an error spells its advice for that.
        out: The absolute path of a directory to copy the results to.
    """
    request = RunRequest.checked(**{name: value for name, value in locals().items() if name != "out"})
    plan = Plan(request)
    pages.begin(plan.title)
    result, key, tracking = execute_plan(plan, Path(out) if out else None, _run_as_tasks, {FLOW_RUN_TAG: flow_run.id})
    pages.warn_if_not_logged(tracking)
    if flow_run.parent_flow_run_id:
        with get_client(sync_client=True) as client:
            client.update_flow_run_labels(flow_run.id, {RESULT_LABEL: key})
    return pages.show_result(result.record, result)


def _run_as_tasks(execution: Execution) -> None:
    """Run the steps one after another in this thread, where a signal can stop them."""
    states: dict[str, State[Any]] = {}
    for step in execution.iterate_steps():
        inputs = {name: states[earlier.name] for name, earlier in step.inputs.items()}
        states[step.name] = _make_task(execution, step)(inputs, return_state=True)
        states[step.name].result()


def _make_task(execution: Execution, step: Step) -> Any:
    """Prefect's own cache sees neither changed helpers nor deleted files, so the store decides.

    The task receives its `inputs` only so that Prefect records and draws what it depends on.
    """

    @task(name=step.name, task_run_name=step.name, cache_policy=NO_CACHE, persist_result=False)
    def run(inputs: dict[str, str]) -> State[str]:
        artifact = execution.run_step(step)
        name = "Skipped" if artifact.skipped else "Completed" if step.name in execution.computed else "Cached"
        return Completed(name=name, message=artifact.skipped or artifact.address, data=artifact.address)

    return run
