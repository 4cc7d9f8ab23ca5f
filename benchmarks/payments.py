"""Fraud on generated payments: gcl with its defaults, beside LightGBM on group-by columns made for the planted signs.

Both train on the earliest reviews, choose on the next, and are tested on the latest. Needs `pip install lightgbm`.

python benchmarks/payments.py [customers] [seed]...
"""

import sys

import lightgbm
import numpy as np
import pandas as pd
from common import heading, row, run, scratch_home
from sklearn.metrics import average_precision_score, roc_auc_score

from gcl_core import as_graph
from gcl_core.data.payments import SIGN_DAYS, Payments, generate_payments
from gcl_core.graph.graph import TEST, TRAIN, VAL


def group_by_columns(data: Payments) -> pd.DataFrame:
    """Over all that came before each review, and over the very window that the generator uses."""
    reviewed = data.customers.reviewed_at
    columns = pd.DataFrame(index=data.customers.customer_id)
    sides = {
        "paid": (data.payments, "customer_id", "paid_at"),
        "sent": (data.transfers, "sender", "sent_at"),
        "received": (data.transfers, "receiver", "sent_at"),
    }
    for side, (rows, who, when) in sides.items():
        age = (reviewed[rows[who]].to_numpy() - rows[when]).dt.total_seconds() / 86_400
        for window, days in (("ever", np.inf), ("lately", SIGN_DAYS)):
            amounts = rows[(age >= 0) & (age <= days)].groupby(who).amount
            columns = columns.join(amounts.agg(["count", "median", "mean", "max"]).add_prefix(f"{side}_{window}_"))
    columns = columns.fillna(dict.fromkeys(columns.filter(like="count"), 0))
    return columns.assign(
        larger=columns.paid_lately_max / columns.paid_ever_median,
        burst=columns.paid_lately_count / (1 + columns.paid_ever_count),
        inflow=columns.received_lately_count - columns.sent_lately_count,
    )


def boosted(data: Payments, parts: np.ndarray) -> tuple[float, float]:
    x, y = group_by_columns(data), data.customers.is_fraud
    train, val = (lightgbm.Dataset(x[parts == part], y[parts == part]) for part in (TRAIN, VAL))
    settings = {"objective": "binary", "learning_rate": 0.03, "num_leaves": 8, "verbose": -1}
    model = lightgbm.train(settings, train, 2000, [val], callbacks=[lightgbm.early_stopping(100, verbose=False)])
    truth, scores = y[parts == TEST], model.predict(x[parts == TEST])
    return roc_auc_score(truth, scores), average_precision_score(truth, scores)


def main() -> None:
    customers, *seeds = map(int, sys.argv[1:] or [20_000, 11, 12, 13])
    heading("Seed", "gcl ROC-AUC", "LightGBM ROC-AUC", "gcl AP", "LightGBM AP", "Probe ROC-AUC", "gcl, s")
    for seed in seeds:
        with scratch_home() as home:
            data = generate_payments(customers, seed)
            folder = data.write(home / "payments")
            result = run(folder)
            theirs = boosted(data, as_graph(folder).given_splits[0, :customers])
            ours = [
                result["metrics"][name] for name in ("predict/roc_auc", "predict/average_precision", "probe/roc_auc")
            ]
            scores = ours[0], theirs[0], ours[1], theirs[1], ours[2]
            row(seed, *(f"{score:.3f}" for score in scores), result["wall"])


if __name__ == "__main__":
    main()
