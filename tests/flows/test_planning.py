import json
import resource
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from helpers import BIN, blobs, frames, gcl, run_json, write_frames


@pytest.mark.slow
def test_under_a_memory_cap_a_large_graph_is_refused_before_any_work(home):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (4 * 2**30, 4 * 2**30))

    done = subprocess.run([BIN / "gcl", "run", "ogbn-products"], preexec_fn=cap, capture_output=True, text=True)
    assert done.returncode == 1
    assert "the limit here is 2.0 GB" in done.stderr
    assert not (home / "store").exists()


@pytest.mark.slow
def test_plan_shows_what_is_cached_and_what_memory_is_needed(tmp_path):
    stages = json.loads(gcl("run", write_frames(tmp_path / "graph", *frames()), "--plan", "--json").stdout)["stages"]
    assert [stage["name"] for stage in stages if stage["cached"]] == ["dataset"]
    assert 0.5 < stages[2]["memory_gb"] < 1.2


@pytest.mark.slow
def test_the_estimate_covers_a_probe_with_many_classes(tmp_path, shared_servers):
    graph = blobs(4500, 8, classes=900)
    source, target = graph.adjacency.nonzero()
    nodes = pd.DataFrame(graph.x).assign(id=range(4500), label=graph.labels)
    folder = write_frames(tmp_path / "graph", nodes, pd.DataFrame({"source": source, "target": target}))
    arguments = folder, "--until", "probe", "--set", "train.epochs=1", "--set", "distill.epochs=0"
    estimate = json.loads(gcl("run", *arguments, "--plan", "--json").stdout)["stages"][-1]["memory_gb"]
    manifest = Path(run_json(*arguments)["stages"][-1]["path"], "manifest.json")
    assert 0.6 < json.loads(manifest.read_text())["cost"]["peak_bytes"] / 2**30 / estimate < 1.15
