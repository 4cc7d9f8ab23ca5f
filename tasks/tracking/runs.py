"""MLflow runs, logged from a second process.

MLflow's import and its database then cost no waiting, its logs stay off the terminal, and a run whose
process is killed is still closed. A fault of MLflow never fails a run: the results are in the store.
"""

import os
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from gcl_core.errors import GclError, explain
from gcl_core.tasks.processes import Sidecar, SidecarError
from gcl_core.tasks.tracking.config import TrackingConfig

WRITER = "gcl_core.tasks.tracking.writer"
REGISTRY = "gcl_core.tasks.tracking.registry"
CHAMPION = "champion"
VERDICT_TAG = "gcl.verdict"
# The folder among a run's artifacts with what a later run needs to continue from it.
RESULTS = "results"
FLOW_RUN_TAG = "prefect.flow_run_id"
MAX_CAUSE_LENGTH = 160
WRITER_NICENESS = 6


class LoggedRun(NamedTuple):
    experiment_id: str
    run_id: str


class Version(NamedTuple):
    """Of a registered model. `data` is the hash of its run's input, and `verdict` what a refresh made of it."""

    number: int
    run_id: str
    data: str
    verdict: str | None


class DatasetEntry(NamedTuple):
    name: str
    digest: str
    source: str
    sizes: dict[str, int]


class ModelEntry(NamedTuple):
    """`code` is the source that made the model, by path. `requirements` are those of a method from outside."""

    folder: Path
    code: dict[str, bytes]
    requirements: list[str]


@dataclass
class Entry:
    """What is logged when a run ends.

    Attributes:
        files: each with the folder that it gets among the run's artifacts.
        texts: further artifacts, by their names.
        results: files of the store, by their names under RESULTS.
        result: identifies a finished result, so that it is found again.
        is_repeat: whether nothing was computed. Then an earlier run of the same result stands for this one.
    """

    params: dict[str, object] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    series: dict[str, list[float]] = field(default_factory=dict)
    files: list[tuple[Path, str | None]] = field(default_factory=list)
    texts: dict[str, str] = field(default_factory=dict)
    results: dict[str, Path] = field(default_factory=dict)
    dataset: DatasetEntry | None = None
    model: ModelEntry | None = None
    predictor: ModelEntry | None = None
    result: str | None = None
    is_repeat: bool = False


@cache
def writer() -> Sidecar:
    sidecar = Sidecar("mlflow-client")
    # Nothing waits for it until the run ends, so the other processes' imports go first.
    os.setpriority(os.PRIO_PROCESS, sidecar.child.process.pid, WRITER_NICENESS)
    sidecar.submit(f"{WRITER}:prepare", TrackingConfig.read())
    return sidecar


def call_writer(function: str, *arguments: object) -> Future[Any]:
    return writer().submit(f"{WRITER}:{function}", TrackingConfig.read(), *arguments)


def ask_registry(function: str, *arguments: object) -> Any:
    """Unlike logging, this cannot be put off, so a fault is an error."""
    try:
        return writer().submit(f"{REGISTRY}:{function}", TrackingConfig.read(), *arguments).result()
    except SidecarError as error:
        raise GclError(f"MLflow: {str(error).partition('\n')[0]}") from None


class TrackedRun:
    """After `finish`, either `logged` is its run or `problem` says why there is none."""

    def __init__(self, name: str, tags: dict[str, str]) -> None:
        self.name = name
        self.tags = tags
        self.entry = Entry()
        self.logged: LoggedRun | None = None
        self.problem: str | None = None
        self._started: Future[LoggedRun] | None = None

    def start(self) -> None:
        """Shows the run in MLflow while it works. Otherwise it appears when it ends."""
        self._started = call_writer("start", self.name, self.tags)

    @property
    def started(self) -> LoggedRun | None:
        return self._started.result() if self._started and not self._started.exception() else None

    def finish(self, status: str) -> None:
        try:
            self.logged = call_writer("finish", self.started, self.name, self.tags, self.entry, status).result()
        except SidecarError as error:
            cause = str(error).partition("\n")[0][:MAX_CAUSE_LENGTH].rstrip(".")
            self.problem = f"Not logged to MLflow: {cause}. Nothing is lost; run this again to log it."


@contextmanager
def tracked(name: str, tags: dict[str, str]) -> Iterator[TrackedRun]:
    """A run that ends as the block does. Fill its `entry` meanwhile."""
    run = TrackedRun(name, tags)
    try:
        yield run
    except BaseException as error:
        run.entry.tags["error"] = explain(error) or repr(error)
        run.finish("FAILED" if isinstance(error, Exception) else "KILLED")
        raise
    run.finish("FINISHED")
