"""What runs, and where: Prefect flows, their deployments, and the `gcl` command."""

import gcl_core.tasks  # noqa: F401  (turns telemetry off before anything imports Prefect)
