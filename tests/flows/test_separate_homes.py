"""Workers that share nothing but a bucket and the two servers."""

from contextlib import ExitStack

import pytest
from helpers import QUICK_SETTINGS as SETTINGS
from helpers import served_width
from servers import Cluster

import gcl_core


def test_workers_with_homes_of_their_own_share_a_benchmark(tmp_path, bucket, postgresql):
    def machine(name):
        (tmp_path / name).mkdir()
        own = Cluster(tmp_path / name)
        own.env |= {"GCL_STORE": f"{bucket}/store"}
        return own

    server, workers = machine("server"), [machine("one"), machine("two")]
    server.env["MLFLOW_TRACKING_URI"] = postgresql
    with server.up("--cpu-workers", "0"), ExitStack() as stack:
        for worker in workers:
            worker.env |= {"PREFECT_API_URL": server.api, "MLFLOW_TRACKING_URI": server.mlflow}
            stack.enter_context(worker.service("worker"))
        run_id = server.start("benchmark/all-datasets", datasets=["digits"], seeds=2, settings=SETTINGS)
        assert server.final_state(run_id)["type"] == "COMPLETED"
        runs = server.mlflow_runs("tags.dataset = 'digits'")
        assert served_width(server.mlflow, f"runs:/{runs[0].info.run_id}/model") == 32
    stages = [tag for run in runs for name, tag in run.data.tags.items() if name.startswith("stage.")]
    computed = [tag for tag in stages if tag.startswith("computed")]
    assert len(computed) == len(set(computed)) < len(stages)
    assert all(run.info.artifact_uri.startswith(f"{bucket}/store/mlflow") for run in runs)
    assert all(any(worker.home.glob("store-copies/*/train/*")) for worker in workers)
    alone = gcl_core.run("digits", settings=SETTINGS)
    (first_seed,) = (run for run in runs if run.data.tags["seed"] == "0")
    assert first_seed.data.metrics["probe/accuracy"] == pytest.approx(alone.metrics["probe/accuracy"], abs=1e-3)
