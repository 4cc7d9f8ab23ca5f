"""What a stage is: a plain function from typed inputs and settings to a typed result."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Concatenate, Self, cast, get_type_hints

from gcl_core.compute.runtime import Runtime
from gcl_core.compute.threads import get_thread_count, limit_threads
from gcl_core.pipeline.findings import SKIPPED, Findings
from gcl_core.pipeline.memory import Need, Sizes
from gcl_core.settings import Section

# A list has a need for each phase of the work.
type Estimator = Callable[[Sizes], Need | list[Need]]


@dataclass(frozen=True, kw_only=True)
class Result:
    """What a stage returns. A subclass adds its values, and says how they become files and come back."""

    findings: Findings = field(default_factory=Findings)

    def write(self, folder: Path) -> None:
        """The findings are kept for it."""

    @classmethod
    def read(cls, folder: Path, runtime: Runtime) -> Self:
        """Only needed of a result that another stage takes."""
        raise NotImplementedError(f"{cls.__name__} is the input of a stage, and so needs a `read`.")


class Skip(Exception):
    """Raised, with the reason, by a stage that has nothing to work on. The steps that depend on it are left out."""


@dataclass(frozen=True)
class Stage[**P, R: Result]:
    """Made by the `stage` decorator. The function is handed nothing but a Runtime and its declared arguments."""

    name: str
    function: Callable[Concatenate[Runtime, P], R]
    memory: Estimator | None
    seeded: bool
    shared: bool

    @cached_property
    def result_type(self) -> type[R]:
        return get_type_hints(self.function)["return"]

    @cached_property
    def settings_type(self) -> type[Section]:
        return get_type_hints(self.function)["settings"]


def stage[**P, R: Result](
    *, name: str | None = None, memory: Estimator | None = None, seeded: bool = False, shared: bool = False
) -> Callable[[Callable[Concatenate[Runtime, P], R]], Stage[P, R]]:
    """Declares a stage.

    Args:
        name: what users call it. By default the function's name.
        memory: estimates what it needs beside the graph.
        seeded: whether the run's seed reaches it. Otherwise its runtime has seed 0, and all seeds share its result.
        shared: whether every process of a team calls it, if the method `works_in_team`. The leader's result counts.
    """
    return lambda function: Stage(name or function.__name__, function, memory, seeded, shared)


@dataclass(frozen=True, eq=False)
class Step:
    """A stage at its place in the graph.

    Attributes:
        arguments: each is an earlier step, settings, a method or a source.
        scope: the second training that it is part of, such as `holdout`; empty if none.
    """

    stage: Stage[..., Any]
    arguments: dict[str, Any]
    scope: str = ""

    @property
    def name(self) -> str:
        return f"{self.scope}.{self.stage.name}" if self.scope else self.stage.name

    @property
    def inputs(self) -> dict[str, Step]:
        return {name: value for name, value in self.arguments.items() if isinstance(value, Step)}

    def run(self, inputs: dict[str, Result], runtime: Runtime) -> Result:
        """`inputs` are the results of `self.inputs`."""
        runtime = runtime if self.stage.seeded else replace(runtime, seed=0)
        try:
            with limit_threads(get_thread_count()):
                return runtime.run(lambda runtime: self.stage.function(runtime, **(self.arguments | inputs)))
        except Skip as reason:
            notes = {SKIPPED: str(reason), f"{self.scope or self.name}_{SKIPPED}": str(reason)}
            return Result(findings=Findings(notes=notes))


@dataclass(frozen=True)
class StageGraph:
    """Steps, each after those that it depends on."""

    steps: list[Step] = field(default_factory=list)
    scope: str = ""

    def add[**P, R: Result](self, stage: Stage[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        """Returns the new step in the guise of its result, so that mypy checks where it is passed on."""
        bound = inspect.signature(stage.function).bind(None, *args, **kwargs)
        bound.apply_defaults()
        _runtime, *arguments = bound.arguments.items()
        step = Step(stage, dict(arguments), self.scope)
        self.steps.append(step)
        return cast(R, step)

    def within(self, scope: str) -> StageGraph:
        """The same graph, for adding the steps of a second training."""
        return StageGraph(self.steps, scope)

    @property
    def names(self) -> list[str]:
        return [step.name for step in self.steps]

    def leading_to(self, *last: str) -> StageGraph:
        wanted = set(last)
        for step in reversed(self.steps):
            if step.name in wanted:
                wanted.update(earlier.name for earlier in step.inputs.values())
        return StageGraph([step for step in self.steps if step.name in wanted])

    def following_from(self, first: str) -> set[str]:
        """The steps that `first` names, and all that depend on those.

        `train` names `links.train` too, and `links` every step of its second training.
        """
        found: set[str] = set()
        for step in self.steps:
            own = first in (step.name, step.scope, step.stage.name)
            if own or any(earlier.name in found for earlier in step.inputs.values()):
                found.add(step.name)
        return found
