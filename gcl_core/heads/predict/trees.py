"""The member that reads columns and their aggregates: LightGBM's boosted trees."""

import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import batched, product
from typing import Any, NamedTuple

import lightgbm
import numpy as np
import torch
from torch import Tensor

from gcl_core.compute.threads import get_thread_count
from gcl_core.heads.predict.folds import Folds
from gcl_core.heads.predict.target import Target

PARAMETERS = {
    "num_leaves": 15,
    "min_data_in_leaf": 10,
    "lambda_l2": 5,
    "feature_fraction": 0.3,
    # Random thresholds did better on validation, and blend better with the other members.
    "extra_trees": True,
    "max_bin": 63,
    "bin_construct_sample_cnt": 20_000,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}
# A round adds a tree per class or tag. With many of those, each round takes a larger step.
LEARNING_RATE = 0.15
MANY_OUTPUTS = 10
MANY_OUTPUTS_LEARNING_RATE = 0.3
MAX_OUTPUTS = 160
EARLY_STOPPING_ROUNDS = 12
MIN_ROUNDS = 8
MAX_ROUNDS = 400
INITIAL_TREES_PER_FOLD = 400
ROUND_GROWTH_FACTOR = 4
# More rounds are tried if the later half lowered the blend's mean loss by both this fraction and this amount.
MIN_RELATIVE_GAIN = 0.005
MIN_ABSOLUTE_GAIN = 0.001
MIN_ROWS_FOR_THREADS = 100


class BoostingTask(NamedTuple):
    objective: dict[str, Any]
    labels: np.ndarray


@dataclass(frozen=True)
class Trees:
    """For each fold, one booster; or one for each tag."""

    folds: list[list[lightgbm.Booster]]

    @classmethod
    def fit(
        cls,
        x: np.ndarray,
        truth: Tensor,
        folds: Folds,
        target: Target,
        compute_blend_loss: Callable[[Tensor], float],
        seed: int,
    ) -> Trees | None:
        """Boost for as long as the blend gains from it. Return None above `MAX_OUTPUTS` classes or tags.

        `compute_blend_loss` takes the trees' logits of the validated nodes.
        """
        tasks = _list_tasks(truth.numpy(), target)
        output_count = sum(task.objective.get("num_class", 1) for task in tasks)
        if output_count > MAX_OUTPUTS:
            return None
        learning_rate = LEARNING_RATE if output_count < MANY_OUTPUTS else MANY_OUTPUTS_LEARNING_RATE
        parameters = PARAMETERS | {"learning_rate": learning_rate, "seed": seed}
        data = lightgbm.Dataset(x, params=parameters | {"num_threads": get_thread_count()}).construct()
        validated_x = x[folds.validated]
        max_rounds = max(MIN_ROUNDS, INITIAL_TREES_PER_FOLD // output_count)
        while True:
            trees = cls(_train_boosters(data, tasks, folds, parameters, max_rounds))
            has_converged = trees.round_count + EARLY_STOPPING_ROUNDS <= max_rounds
            if has_converged or max_rounds >= MAX_ROUNDS:
                return trees
            loss = compute_blend_loss(trees.predict_out_of_fold(validated_x, folds, target))
            halfway_loss = compute_blend_loss(trees.predict_out_of_fold(validated_x, folds, target, max_rounds // 2))
            if halfway_loss - loss < max(MIN_RELATIVE_GAIN * loss, MIN_ABSOLUTE_GAIN):
                return trees
            # Restarting repeats a quarter of the work, but only the running boosters then hold training data.
            max_rounds = min(MAX_ROUNDS, ROUND_GROWTH_FACTOR * max_rounds)

    @property
    def round_count(self) -> int:
        return max(booster.current_iteration() for boosters in self.folds for booster in boosters)

    def predict_logits(self, x: np.ndarray, target: Target) -> Tensor:
        return torch.stack([self._predict_fold(fold, x, target) for fold in range(len(self.folds))]).mean(0)

    def predict_out_of_fold(
        self, x: np.ndarray, folds: Folds, target: Target, round_count: int | None = None
    ) -> Tensor:
        """`x` has the rows of the validated nodes. By default all rounds count."""
        parts = np.split(x, np.cumsum([len(val) for _, val in folds.splits[:-1]], dtype=int))
        return torch.cat([self._predict_fold(fold, part, target, round_count) for fold, part in enumerate(parts)])

    def _predict_fold(self, fold: int, x: np.ndarray, target: Target, round_count: int | None = None) -> Tensor:
        thread_count = 1 if len(x) < MIN_ROWS_FOR_THREADS else get_thread_count()
        scores = [
            booster.predict(x, num_iteration=round_count, raw_score=True, num_threads=thread_count)
            for booster in self.folds[fold]
        ]
        logits = torch.from_numpy(np.column_stack(scores)).float()
        return torch.cat([-logits, logits], 1) / 2 if target.task == "classes" and logits.shape[1] == 1 else logits

    def get_split_gains(self) -> np.ndarray:
        """Return the total gain of the splits on each column."""
        return np.sum([booster.feature_importance("gain") for boosters in self.folds for booster in boosters], axis=0)

    def as_text(self) -> list[list[str]]:
        return [[booster.model_to_string() for booster in boosters] for boosters in self.folds]

    @classmethod
    def from_text(cls, texts: list[list[str]]) -> Trees:
        return cls([[lightgbm.Booster(model_str=text) for text in fold] for fold in texts])


def _list_tasks(truth: np.ndarray, target: Target) -> list[BoostingTask]:
    if target.task == "number":
        return [BoostingTask({"objective": "l2"}, truth[:, 0])]
    if target.task == "tags":
        return [BoostingTask({"objective": "binary"}, flags) for flags in truth.T]
    if truth.shape[1] == 2:
        return [BoostingTask({"objective": "binary"}, truth.argmax(1))]
    return [BoostingTask({"objective": "multiclass", "num_class": truth.shape[1]}, truth.argmax(1))]


def _train_boosters(
    data: lightgbm.Dataset, tasks: list[BoostingTask], folds: Folds, parameters: dict[str, Any], max_rounds: int
) -> list[list[lightgbm.Booster]]:
    """Return a booster per fold and task. They train concurrently: one small tree cannot keep two cores busy."""
    jobs = list(product(tasks, folds.splits))
    threads_per_job = max(1, get_thread_count() // len(jobs))

    def train_booster(task: BoostingTask, split: tuple[np.ndarray, np.ndarray]) -> tuple[str, int]:
        """Return the model with all its rounds, and the best round."""
        job_parameters = parameters | task.objective | {"num_threads": threads_per_job}
        train, val = (
            data.subset(rows.tolist(), job_parameters).construct().set_label(task.labels[rows]) for rows in split
        )
        early_stopping = lightgbm.early_stopping(EARLY_STOPPING_ROUNDS, verbose=False)
        booster = lightgbm.train(
            job_parameters, train, max_rounds, [val], callbacks=[early_stopping], keep_training_booster=True
        )
        return booster.model_to_string(num_iteration=-1), booster.best_iteration

    with ThreadPoolExecutor(get_thread_count()) as pool:
        results = pool.map(train_booster, *zip(*jobs, strict=True))
        by_task = [_truncate_boosters(own) for own in batched(results, len(folds.splits), strict=True)]
    return [list(boosters) for boosters in zip(*by_task, strict=True)]


def _truncate_boosters(results: tuple[tuple[str, int], ...]) -> list[lightgbm.Booster]:
    """Cut all folds at their median best round. Each fold's own best round would inflate its validation score."""
    round_count = statistics.median_high(best_round for _, best_round in results)
    boosters = [lightgbm.Booster(model_str=text) for text, _ in results]
    return [lightgbm.Booster(model_str=booster.model_to_string(round_count)) for booster in boosters]
