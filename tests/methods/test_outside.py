"""A method from outside the package."""

import os
import re
import subprocess

import pandas as pd
import pytest
from helpers import BIN, ROOT, blobs, computed, documented_method, fit, gcl, run_json, served_width

from gcl_core import GclError

TRAINED = {"train", "untrained", "propagate", "distill", "probe", "cluster", "plots"}


@pytest.mark.slow
def test_its_page_works_and_editing_or_removing_it_does_what_the_page_says(shared_servers, tmp_path, home, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (source := tmp_path / "my_method.py").write_text(documented_method())
    script = re.search(r"```bash\n(.*?)```", (ROOT / "docs" / "own-method.md").read_text(), re.DOTALL)[1]
    subprocess.run(["bash", "-ec", script], env=os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}, check=True)
    board = pd.read_parquet(max(home.glob("reports/benchmark-*")) / "leaderboard.parquet").set_index("method")
    assert board.score["my_method:EdgeContrast"] > board.raw["my_method:EdgeContrast"]
    gcl("embed", "results/model", "digits", "--out", "again.parquet")
    assert (tmp_path / "again.parquet").read_bytes() == (tmp_path / "results" / "embeddings.parquet").read_bytes()

    source.write_text(documented_method().replace("F.softplus", "F.relu"))
    edited = run_json("digits", "--method", "my_method:EdgeContrast")
    assert computed(edited) == TRAINED
    gcl("tune", "digits", "--method", "my_method:EdgeContrast", "--trials", 1)
    assert len(list(home.glob("tuning/*/study.db"))) == 2

    source.unlink()
    assert "my_method:EdgeContrast" in gcl("report", COLUMNS="200").stdout
    assert "cannot be loaded" in gcl("embed", "results/model", "digits", "--out", "z.parquet", check=False).stderr
    assert served_width(shared_servers.mlflow, f"runs:/{edited['mlflow_run_id']}/model") == 64


EDITS_ITS_HELPER = """
from pathlib import Path
import torch
from gcl_core import Method, Training
from . import helper

class Scaled(Method):
    def fit(self, graph, structure, settings, runtime):
        Path(helper.__file__).write_text("from shared_by_many import BASE\\nFACTOR = 20 * BASE")
        return Training([])

    def embed(self, graph, structure, settings, runtime):
        return helper.FACTOR * torch.from_numpy(graph.x)
"""


@pytest.mark.slow
def test_an_edit_during_a_run_and_behind_imports_reaches_the_next_run(shared_servers, tmp_path):
    """The method is found through an entry point."""
    for path, text in {
        "plugin/__init__.py": "",
        "plugin/method.py": EDITS_ITS_HELPER,
        "plugin/helper.py": "from shared_by_many import BASE\nFACTOR = BASE",
        "shared_by_many.py": "BASE = 1",
        "plugin-1.dist-info/METADATA": "Name: plugin\nVersion: 1",
        "plugin-1.dist-info/entry_points.txt": "[gcl.methods]\nscaled = plugin.method:Scaled",
    }.items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(text)

    def largest():
        result = run_json("digits", "--method", "scaled", "--until", "propagate", PYTHONPATH=str(tmp_path))
        assert result["method"] == "scaled"
        return pd.read_parquet(result["embeddings"]).embedding.explode().max()

    first = largest()
    assert largest() == 20 * first
    (tmp_path / "shared_by_many.py").write_text("BASE = 10")
    assert largest() == 200 * first


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("(Method):", ":", "is not a subclass of gcl_core.Method"),
        ("def embed", "def embedding", "has no embed"),
        ("import torch\n", "import missing_library\n", "cannot be loaded: ModuleNotFoundError"),
        ("return Training(optimize(self, loss, settings, runtime))", "pass", "must return a gcl_core.Training"),
        (
            "        source, target =",
            "        self.mean = x.mean(0)\n        source, target =",
            "made or replaced `mean`",
        ),
        ("return walk @ self.layer(self.inputs(graph.x).to_dense())", "return graph.x", "returned a ndarray"),
        ("tau: float = 0.3", "tau: float", "Give it with --set train.tau=VALUE"),
    ],
)
def test_a_mistake_in_it_gets_a_short_error(tmp_path, monkeypatch, old, new, message):
    assert old in documented_method()
    module = re.sub(r"\W", "_", tmp_path.name)
    (tmp_path / f"{module}.py").write_text(documented_method().replace(old, new))
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(GclError, match=re.escape(message)):
        fit(f"{module}:EdgeContrast", blobs())


def test_it_is_never_shown_a_label(tmp_path, monkeypatch):
    peeking = "        assert graph.labels.max() == -1\n        "
    source = documented_method().replace("        walk =", f"{peeking}walk =").replace("        x =", f"{peeking}x =")
    (tmp_path / "peeking.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    assert fit("peeking:EdgeContrast", blobs(), until="probe")["probe"].findings.metrics["probe/accuracy"] > 0.8
