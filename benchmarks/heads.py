"""Predictions and recommendations beside LightGBM, ALS and others, as a script from outside gcl scores them.

python benchmarks/heads.py SCORER.py (predict | recommend) FOLDER...

The scorer is that of peers.py, and the peers' own scores come from running it. gcl gets no test label or hidden edge.
"""

import shutil
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd
from common import heading, row

from gcl_core import as_graph
from gcl_core.compute.runtime import Runtime
from gcl_core.evaluation.metrics import calibration_error
from gcl_core.pipeline import runner
from gcl_core.pipeline.recipe import Recipe


def run_changed(folder: Path, column: str, change: object, stage: str, settings: dict) -> tuple[pd.DataFrame, float]:
    """The stage's table and its seconds, after a `change` to the table that has the `column`."""
    seconds: dict[str, float] = {}
    runner.print_done = seconds.__setitem__
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(folder, Path(scratch, folder.name), copy_function=shutil.copyfile)
        for file in copy.glob("*.parquet"):
            if column in (table := pd.read_parquet(file)):
                change(table).to_parquet(file)
        graph = as_graph(copy)
    results = runner.run_in_memory(graph, Recipe.choose("dkgccl", None, settings), Runtime(), stage, verbose=True)
    (table,) = results[stage].tables.values()
    return table.to_pandas(), seconds[stage]


def predict(scorer: ModuleType, folder: Path) -> list[float]:
    """The score, the calibration error or the intervals' coverage, and the seconds: means over the splits."""
    theirs, found = scorer.read(folder), []
    for train, val, test in theirs.splits:
        split = np.full(len(theirs.nodes), None)
        split[train], split[val], split[test] = "train", "val", "test"

        def hiding(nodes: pd.DataFrame, split: np.ndarray = split) -> pd.DataFrame:
            labels = nodes.label.astype(object) if nodes.label.dtype.kind in "biu" else nodes.label
            return nodes.assign(label=labels.mask(split == "test", None), split=split)

        rows, seconds = run_changed(folder, "label", hiding, "predict", {})
        rows, truth = rows.set_index("node_id").loc[theirs.nodes.id.iloc[test]], theirs.y[test]
        if theirs.task == "regression":
            output, honesty = rows.label.to_numpy(), ((rows.low <= truth) & (truth <= rows.high)).mean()
        else:
            classes = sorted(set(theirs.nodes.label.dropna().explode().dropna()))
            output = rows.reindex(columns=[f"probability_{name}" for name in classes], fill_value=0).to_numpy()
            honesty = calibration_error(truth, output)
        found.append([scorer.grade(theirs, output, test), 100 * honesty, seconds])
    return np.mean(found, axis=0).tolist()


def recommend(scorer: ModuleType, folder: Path) -> list[float]:
    theirs = scorer.read(folder)
    kept, hidden = scorer.held_out_edges(theirs)
    is_typed = (folder / "graph.yaml").exists()
    source, target = ("user:", "movie:") if is_typed else ("", "")
    column = "user" if is_typed else "source"
    rows, seconds = run_changed(folder, column, lambda edges: edges.loc[kept.index], "recommend", {"recommend.k": 20})
    ids = theirs.ids.astype(str)
    candidates = pd.Series(ids.get_indexer(target + rows.candidate_id.astype(str)))
    lists = candidates.groupby(ids.get_indexer(source + rows.node_id.astype(str))).agg(list).to_dict()
    return [scorer.recall(theirs, hidden, lists), seconds]


if __name__ == "__main__":
    file, job, *folders = sys.argv[1:]
    # In front of this script's own folder, whose files may have the same name.
    sys.path.insert(0, str(Path(file).parent))
    scorer = import_module(Path(file).stem)
    heading(
        "Graph", *(["Score", "Calibration error or coverage, %"] if job == "predict" else ["Recall at 20"]), "Seconds"
    )
    for folder in map(Path, folders):
        row(folder.name, *(predict if job == "predict" else recommend)(scorer, folder))
