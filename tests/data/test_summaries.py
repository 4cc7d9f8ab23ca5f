import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from helpers import dense

from gcl_core import as_graph
from gcl_core.data.summaries import PRIOR_WEIGHT, summarise
from gcl_core.graph.relation import Relation


@pytest.mark.parametrize("seed", range(4))
def test_summaries_are_what_a_loop_over_the_nodes_gives(seed):
    rng = np.random.default_rng(seed)
    source, target = rng.integers(5, 25, 120), rng.integers(4, size=120)
    time, channel = rng.uniform(0, 100, 120), rng.integers(3, size=120)
    amount = np.where(rng.random(120) < 0.2, np.nan, rng.normal(size=120)).astype(np.float32)
    relation = Relation(source, target, None, time, amount[:, None], sp.csr_array(np.eye(3)[channel]))
    now = rng.uniform(20, 100, 26) if seed % 2 else np.full(26, 100.0)
    found = np.hstack(summarise(relation, slice(5, 26), now if seed % 2 else 100.0, [10.0, 40.0]))

    for node, row in enumerate(found, 5):
        own = pd.DataFrame({"other": target, "age": now[node] - time, "amount": amount, "channel": channel})
        own = own[(source == node) & (own.age >= 0)]
        decays = [0.5 ** (own.age / half_life) for half_life in (10, 40)]
        sizes = [len(own), own.other.nunique(), own.age.min() / 10, own.age.max() / 10, *map(np.sum, decays)]
        values, mean = own.amount, own.amount.mean()
        recent = [((d * values).sum() + PRIOR_WEIGHT * mean) / (d[values.notna()].sum() + PRIOR_WEIGHT) for d in decays]
        shares = [(own.channel == value).sum() / max(1, len(own)) for value in range(3)]
        expected = [
            *np.log1p(sizes),
            mean,
            values.std(ddof=0),
            values.min(),
            values.max(),
            values.sum(),
            *recent,
            *shares,
        ]
        np.testing.assert_allclose(row, expected, atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_row_order_mirror_images_and_loops_change_no_summary(seed):
    rng = np.random.default_rng(seed)
    edges = pd.DataFrame(rng.integers(40, size=(200, 2)), columns=["source", "target"]).query("source != target")
    edges = edges.assign(amount=rng.lognormal(size=len(edges)), kind=rng.choice(["a", "b"], len(edges)))
    back = edges.sample(frac=0.6, random_state=seed).rename(columns={"source": "target", "target": "source"})
    messy = pd.concat([edges, back, edges[:5].assign(target=edges.source)]).sample(frac=1, random_state=seed)
    np.testing.assert_allclose(dense(as_graph(messy)), dense(as_graph(edges)), atol=1e-5)
