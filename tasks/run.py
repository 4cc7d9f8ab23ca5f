"""One run from its plan to its stored and logged result, with or without Prefect."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from gcl_core.pipeline.memory import check_fits
from gcl_core.tasks.execute import Execution
from gcl_core.tasks.export import export_and_report
from gcl_core.tasks.leader import leading
from gcl_core.tasks.plan import Plan
from gcl_core.tasks.recording import files_at_hand, result_identity, result_of, run_entry, run_tags
from gcl_core.tasks.result import RunResult, request_key
from gcl_core.tasks.tracking.runs import TrackedRun, tracked


class FinishedRun(NamedTuple):
    """`key` is that of the result's record in the store."""

    result: RunResult
    key: str
    tracking: TrackedRun


def execute_plan(
    plan: Plan,
    output_directory: Path | None = None,
    run_steps: Callable[[Execution], None] = Execution.run_steps,
    tags: dict[str, str] | None = None,
) -> FinishedRun:
    """Run the steps that are not cached, log the run to MLflow with `tags`, and store its record.

    The results are exported to `output_directory` before the scores and the baselines are computed. A run that
    continues another exports last: it may replace its own starting point, so an interrupted one could not be repeated.
    """
    execution = Execution(plan)
    if output_directory and not plan.earlier:
        execution.on_outputs = lambda: export_and_report(result_of(execution), plan.request, output_directory)
    # `tracked` logs when its block ends, so `files` must be the outer one: it keeps the logged files available.
    with ExitStack() as files, tracked(plan.title, run_tags(plan) | (tags or {})) as tracking:
        try:
            cached = plan.cached()
            if plan.pending(cached):
                tracking.start()
            with leading(plan, cached) as leader:
                execution.leader = leader
                check_fits(plan.memory_estimates(cached))
                run_steps(execution)
        finally:
            result = result_of(execution)
            tracking.entry = run_entry(result, plan)
            files.enter_context(files_at_hand(tracking.entry, result, plan.store))
        tracking.entry.result = result_identity(result)
        tracking.entry.is_repeat = not result.computed

    if logged := tracking.logged:
        record = replace(result.record, mlflow_experiment_id=logged.experiment_id, mlflow_run_id=logged.run_id)
        result = replace(result, record=record)
    key = request_key(plan.request, plan.source, execution.data, plan.recipe.preset_file, plan.earlier)
    result.save(key)
    if output_directory and plan.earlier:
        export_and_report(result, plan.request, output_directory)
    return FinishedRun(result, key, tracking)
