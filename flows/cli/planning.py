"""`gcl run --plan`"""

import json
import math
from itertools import accumulate, islice

from gcl_core.compute.memory import GIGABYTE, describe_memory_limit, get_memory_limit
from gcl_core.flows.cli.common import stdout, table
from gcl_core.pipeline.memory import Estimate, check_fits
from gcl_core.tasks.execute import Execution
from gcl_core.tasks.plan import Plan

COLUMNS = {"memory_gb": "memory, GB", "device_gb": "GPU, GB", "scratch_gb": "scratch, GB", "stored_gb": "stored, GB"}


def print_plan(plan: Plan, as_json: bool) -> None:
    done = plan.cached()
    if plan.dataset is None:
        # Only reading a user's tables tells their size. The run will find that work cached.
        execution = Execution(plan)
        for step in islice(plan.ready_steps(execution.done), len(plan.reading_steps)):
            execution.run_step(step)
        done = plan.cached(execution.done)
    estimates = plan.memory_estimates(done)
    pending = {step.name for step in plan.pending(done)}
    names = [name for name in plan.stage_graph(done).names if name in done or name in pending]
    sizes = {name: _gigabytes(estimates.get(name)) for name in names}
    disk = math.ceil(10 * _disk_needed(estimates) / GIGABYTE) / 10
    if as_json:
        stages = [{"name": name, "cached": name in done, **sizes[name]} for name in names]
        print(json.dumps({"stages": stages, "memory_limit_gb": get_memory_limit() / GIGABYTE, "disk_gb": disk}))
    else:
        shown = [key for key in COLUMNS if key == "memory_gb" or any(own[key] for own in sizes.values())]
        rows = [
            [name, "cached" if name in done else "to compute", *(sizes[name][key] or "" for key in shown)]
            for name in names
        ]
        stdout.print(plan.title, table(["stage", "state", *(COLUMNS[key] for key in shown)], rows, left=2))
        stdout.print(f"The limit here is {describe_memory_limit()}. The run needs up to {disk:.1f} GB of disk.")
    check_fits(estimates)


def _gigabytes(estimate: Estimate | None) -> dict[str, float | None]:
    if estimate is None:
        return dict.fromkeys(COLUMNS)
    amounts = estimate.bytes, estimate.device_bytes, estimate.scratch_bytes, estimate.stored_bytes
    return {key: round(amount / GIGABYTE, 1) for key, amount in zip(COLUMNS, amounts, strict=True)}


def _disk_needed(estimates: dict[str, Estimate]) -> int:
    """At its peak: the results so far, and the scratch files of one stage."""
    stored = accumulate(estimate.stored_bytes for estimate in estimates.values())
    return max(
        (sum(pair) for pair in zip(stored, (e.scratch_bytes for e in estimates.values()), strict=True)), default=0
    )
