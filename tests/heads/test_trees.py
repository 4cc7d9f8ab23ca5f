"""How many rounds the predictor's trees get."""

import numpy as np

from gcl_core.heads.predict import trees
from gcl_core.heads.predict.blend import measure_blend_loss
from gcl_core.heads.predict.folds import Folds
from gcl_core.heads.predict.target import Target

CLASS_COUNT = 25
ROW_COUNT = 4000
INITIAL_ROUNDS = trees.INITIAL_TREES_PER_FOLD // CLASS_COUNT


def fit_trees(other_member_knows_labels):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROW_COUNT, 8)).astype(np.float32)
    labels = (x @ rng.normal(size=(8, CLASS_COUNT))).argmax(1)
    target = Target(task="classes", metric="accuracy", classes=[*range(CLASS_COUNT)], prior=[0.04] * CLASS_COUNT)
    truth = target.matrix(labels)
    train, val = np.split(np.arange(ROW_COUNT), [3000])
    other_members = {"other": truth[val]} if other_member_knows_labels else {}

    def compute_blend_loss(logits):
        return measure_blend_loss(other_members | {"trees": target.floored(logits)}, truth[val], target)

    return trees.Trees.fit(x, truth, Folds(np.arange(ROW_COUNT), [(train, val)]), target, compute_blend_loss, seed=0)


def test_trees_get_more_rounds_while_the_blend_gains():
    assert fit_trees(other_member_knows_labels=False).round_count > 2 * INITIAL_ROUNDS


def test_trees_that_add_nothing_get_no_more_rounds():
    assert fit_trees(other_member_knows_labels=True).round_count == INITIAL_ROUNDS
