import os
import signal
import tempfile

import pytest

import gcl_core.tasks  # noqa: F401  (turns telemetry off)

for name in ("PREFECT_API_URL", "MLFLOW_TRACKING_URI", "GCL_MLFLOW_CONFIG", "GCL_METHOD_PATH", "GCL_STORE"):
    os.environ.pop(name, None)
# Nothing listens on this port, so no test can download by accident.
os.environ["GCL_MIRROR"] = "http://127.0.0.1:9"
os.environ |= {"AWS_ENDPOINT_URL": "http://127.0.0.1:9", "AWS_EC2_METADATA_DISABLED": "true"}
# A shell's background job ignores Ctrl-C, and passes that on to the commands under test.
signal.signal(signal.SIGINT, signal.default_int_handler)
prefect_home = tempfile.TemporaryDirectory()
os.environ["PREFECT_HOME"] = prefect_home.name


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("GCL_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "home" / "prefect"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    """One Prefect server and one MLflow database for the tests that need none of their own: making them is slow."""
    from servers import SharedServers

    with SharedServers(tmp_path_factory.mktemp("servers")) as running:
        yield running


@pytest.fixture
def shared_servers(servers, monkeypatch):
    """Commands started by the test use them."""
    for variable, value in servers.env.items():
        monkeypatch.setenv(variable, value)
    return servers


@pytest.fixture
def run_flow(shared_servers):
    """Calls the real flow in this process, over the test's own store."""
    return shared_servers.run_flow


@pytest.fixture
def postgresql():
    import postgres

    if postgres.PROGRAMS is None:
        pytest.skip("PostgreSQL is not installed")
    with postgres.running() as address:
        yield address


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    from s3 import PROGRAM, S3

    if PROGRAM is None:
        pytest.skip("SeaweedFS is not installed")
    with S3(tmp_path_factory.mktemp("s3")) as running:
        yield running


@pytest.fixture
def bucket(s3, monkeypatch):
    """The address of a new one, for this process and the commands that it starts."""
    for variable, value in s3.env.items():
        monkeypatch.setenv(variable, value)
    return s3.new_bucket()


@pytest.fixture
def simulated_gpu():
    from simulated_gpu import SimulatedGpu

    with SimulatedGpu().activate() as device:
        yield device


@pytest.fixture
def in_files(monkeypatch):
    """Call it, and a small graph is treated as one far larger than memory: in files, and in many pieces."""
    from gcl_core.compute import runtime, spill

    def start(piece=512):
        monkeypatch.setattr(spill, "SMALL_BYTES", 64)
        monkeypatch.setattr(spill, "CHUNK_ELEMENTS", piece)
        for module in (spill, runtime):
            monkeypatch.setattr(module, "get_memory_budget", lambda: 2**14)

    return start
