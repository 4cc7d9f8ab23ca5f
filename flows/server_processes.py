"""The Prefect and MLflow servers. Each runs in a process of its own, which imports only its own library."""

import asyncio
import gc
import os
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock

from gcl_core.files import home
from gcl_core.tasks.tracking.config import TrackingConfig, sqlite_address

# Longer than the client's 25, or it would send on a closed connection and wait 2 s to try again.
KEEP_ALIVE_SECONDS = 60
DATABASE_VARIABLES = ("PREFECT_SERVER_DATABASE_CONNECTION_URL", "PREFECT_API_DATABASE_CONNECTION_URL")


def serve_prefect(host: str, port: str, mode: str) -> None:
    """`mode` is `ui`, or `embedded` for a server that lasts for one command."""
    folder = home() / "prefect"
    folder.mkdir(parents=True, exist_ok=True)
    os.environ |= {
        "PREFECT_SERVER_UI_ENABLED": str(mode != "embedded"),
        "PREFECT_SERVER_UI_API_URL": "/api",
        # By default any web page open in a browser here could submit work.
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": f"http://{host}:{port}",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(folder / "ui"),
        "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",
        "PREFECT_API_BLOCKS_REGISTER_ON_START": "false",
    }
    if mode == "embedded":
        # No UI shows its events, and no worker can be lost. These would take a fifth of its time.
        os.environ |= {f"PREFECT_SERVER_SERVICES_{name}_ENABLED": "false" for name in ("TRIGGERS", "EVENT_PERSISTER")}
    sqlite_file = None
    if not any(map(os.environ.get, DATABASE_VARIABLES)):
        sqlite_file = Path(os.environ["PREFECT_HOME"]).expanduser().resolve() / "prefect.db"
        sqlite_file.parent.mkdir(parents=True, exist_ok=True)
        os.environ[DATABASE_VARIABLES[0]] = sqlite_address(sqlite_file, "sqlite+aiosqlite")
    gc.disable()
    import uvicorn
    from prefect.server.api.server import create_app

    # Migrations are slow to check, and two at once would corrupt a new database.
    marker = folder / "migrated"
    state = f"{version('prefect')} {sqlite_file}"
    with FileLock(folder / "migrate.lock"):
        if not (sqlite_file and sqlite_file.exists() and marker.exists() and marker.read_text() == state):
            asyncio.run(_migrate())
            marker.write_text(state)
    gc.freeze()
    app = create_app(ephemeral=mode == "embedded")
    gc.enable()
    uvicorn.run(app, host=host, port=int(port), log_level="warning", timeout_keep_alive=KEEP_ALIVE_SECONDS)


async def _migrate() -> None:
    from prefect.server.database import provide_database_interface

    database = provide_database_interface()
    await database.create_db()
    await (await database.engine()).dispose()


def serve_mlflow(host: str, port: str) -> None:
    """Serves the configured database. Artifacts stay plain files, so runs logged with or without a server mix."""
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    from mlflow.cli import cli

    from gcl_core.tasks.tracking.writer import connect

    config = TrackingConfig.read()
    connect(config)
    arguments = ["server", "--host", host, "--port", port, "--workers", "1", "--no-serve-artifacts"]
    arguments += ["--default-artifact-root", config.artifact_root]
    # In the environment, because any user can read a command line and the address may hold a password.
    os.environ["MLFLOW_BACKEND_STORE_URI"] = config.tracking_uri
    if (password := os.environ.get("MLFLOW_TRACKING_PASSWORD")) or os.environ.get("MLFLOW_TRACKING_TOKEN"):
        _require_login(password or os.urandom(24).hex())
        arguments += ["--app-name", "basic-auth"]
    cli(arguments)


def _require_login(password: str) -> None:
    """A new list of users each time, so that the credentials given now are the only valid ones."""
    users = home() / "mlflow-users.db"
    users.unlink(missing_ok=True)
    users.touch(0o600)
    settings = home() / "mlflow-auth.ini"
    address = sqlite_address(users).replace("%", "%%")  # as an INI file writes it
    lines = ["[mlflow]", "default_permission = NO_PERMISSIONS", f"database_uri = {address}"]
    if os.environ.get("MLFLOW_TRACKING_TOKEN"):
        lines.append("authorization_function = gcl_core.flows.mlflow_login:by_token_or_password")
    settings.write_text("\n".join(lines))
    os.environ |= {
        "MLFLOW_AUTH_CONFIG_PATH": str(settings),
        "MLFLOW_AUTH_ADMIN_USERNAME": os.environ.get("MLFLOW_TRACKING_USERNAME", "admin"),
        "MLFLOW_AUTH_ADMIN_PASSWORD": password,
        "MLFLOW_FLASK_SERVER_SECRET_KEY": os.urandom(24).hex(),
    }
