"""A real PostgreSQL server on loopback."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from gcl_core.flows.servers import free_port

PROGRAMS = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)


@contextmanager
def running():
    """Yields its address. Every user but `gcl` needs a password."""
    with tempfile.TemporaryDirectory() as folder:
        # It refuses to run as root.
        user = "postgres" if os.geteuid() == 0 else None
        if user:
            shutil.chown(folder, user)
        port = free_port()
        run = partial(subprocess.run, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        run([PROGRAMS / "initdb", "-D", "data", "-U", "gcl", "--auth", "trust", "--no-sync"])
        Path(folder, "data", "pg_hba.conf").write_text("host all gcl all trust\nhost all all all scram-sha-256\n")
        run([PROGRAMS / "pg_ctl", "-D", "data", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k ''", "start"])
        try:
            yield f"postgresql+psycopg2://gcl@127.0.0.1:{port}/postgres"
        finally:
            run([PROGRAMS / "pg_ctl", "-D", "data", "-m", "immediate", "stop"])
