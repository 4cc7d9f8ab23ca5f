"""The student's speed through Python, the command line and HTTP; and against propagating, at products size.

python benchmarks/serving.py [cora | products]...
"""

import sys

import numpy as np
import pandas as pd
import torch
from common import endpoint, gcl, heading, row, run, scratch_home, timed

from gcl_core import Model, load_dataset
from gcl_core.compute.matmul import enable_onednn_matmul
from gcl_core.compute.runtime import Runtime
from gcl_core.data.generator import generate
from gcl_core.methods.dkgccl.method import DKGCCL
from gcl_core.methods.encoders import new_encoder
from gcl_core.pipeline.recipe import Recipe
from gcl_core.training.distillation import Student


def cora() -> None:
    with scratch_home() as home:
        result, x = run("cora", "--until", "distill"), load_dataset("cora").x.toarray()
        model, batch = Model.load(result["model"], "cpu"), np.tile(x, (4, 1))
        weights = [
            w.detach() for w in (model.encoder.weight, model.student.hidden.weight.T, model.student.output.weight.T)
        ]
        heading("Interface", "One node, ms", f"{len(batch):,} nodes, ms")

        def both(name: str, embed, repeats: int) -> None:
            row(
                name,
                *(
                    1000 * timed(lambda rows=rows: embed(rows), n)
                    for rows, n in ((x[:1], repeats), (batch, min(5, repeats)))
                ),
            )

        with enable_onednn_matmul():
            both(
                "Bare matrix products", lambda rows: torch.from_numpy(rows) @ weights[0] @ weights[1] @ weights[2], 200
            )
        both("Python", model.embed_features, 200)
        for count in (1, len(batch)):
            pd.DataFrame({"id": range(count), "x": list(batch[:count])}).to_parquet(home / f"{count}.parquet")
        both(
            "`gcl embed`",
            lambda rows: gcl("embed", result["model"], home / f"{len(rows)}.parquet", "--out", home / "z.parquet"),
            1,
        )

        with endpoint(home, f"runs:/{result['mlflow_run_id']}/model") as post:

            def embed(rows: np.ndarray) -> None:
                post({"inputs": rows.tolist()})

            row("HTTP, as JSON", 1000 * timed(lambda: embed(x[:1]), 50), 1000 * timed(lambda: embed(batch)))


def products() -> None:
    """Untrained weights, which cost the same."""
    graph, settings = generate(2_449_029, 76_000_000, 100, 47), Recipe.choose("dkgccl", "ogbn-products").settings(None)
    student = Student(settings.train.dim, settings.distill.hidden, settings.train.dim, False)
    model = Model(new_encoder(DKGCCL, 100, settings.train, Runtime()), settings.flat(), student)
    through_graph, alone = timed(lambda: model.embed_prepared(graph)), timed(lambda: model.embed_features(graph.x))
    heading("Products size", "Through the graph, s", "Student, s", "Speed-up")
    row("all nodes", through_graph, alone, through_graph / alone)


if __name__ == "__main__":
    parts = {"cora": cora, "products": products}
    for name in sys.argv[1:] or parts:
        parts[name]()
