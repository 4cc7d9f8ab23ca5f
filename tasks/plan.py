"""A checked request, with its steps and their keys."""

from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path

from gcl_core.compute.devices import choose_device
from gcl_core.data.shape import Shape
from gcl_core.data.sources import DatasetSource
from gcl_core.errors import GclError, unknown
from gcl_core.files import hash_of
from gcl_core.methods.registry import AUTO, name_of
from gcl_core.pipeline.graph import READING, declare, estimate_memory
from gcl_core.pipeline.memory import Estimate
from gcl_core.pipeline.recipe import Recipe, Settings, default_preset
from gcl_core.pipeline.stage import StageGraph, Step
from gcl_core.reports.labels import method_label, run_title
from gcl_core.tasks.keys import step_key
from gcl_core.tasks.request import RunRequest
from gcl_core.tasks.store import Artifact, open_store

# The artifacts that a run has so far, by their steps' names.
Done = dict[str, Artifact]
DATASET = "dataset"
# The protocol and the further scores have their own places in reports.
UNNAMED_SECTIONS = ("probe", "holdout", "links")


class Plan:
    def __init__(self, request: RunRequest) -> None:
        self.request = request
        self.store = open_store()
        self.code = request.code()
        self.source = request.source()
        self.dataset = self.source.dataset if isinstance(self.source, DatasetSource) else None
        self.dataset_name = self.dataset.name if self.dataset else None
        self.earlier = request.earlier()
        if self.earlier:
            self.recipe = Recipe.continuing(self.earlier, request.method, request.preset, request.settings)
        else:
            self.recipe = Recipe.choose(request.method, request.preset, request.settings, self.dataset_name)
        self.code.follow_imports()
        self.code.check_as_loaded()
        # This also refuses a wrong --until or --rerun before any work.
        self.reading_steps = [name for name in self.stage_graph({}).names if name in READING]

    def shape(self, done: Done) -> Shape | None:
        """Exact once the graph has been read, and before that as far as it is known."""
        if read := [name for name in READING if name in done]:
            notes = done[read[-1]].findings.notes
            return Shape(**{field.name: notes[field.name] for field in fields(Shape)})
        return Shape.expected(self.dataset) if self.dataset else None

    def settings(self, done: Done) -> Settings:
        return self.recipe.settings(self.shape(done))

    def stage_graph(self, done: Done) -> StageGraph:
        """Final once the graph has been read."""
        graph = declare(self.source, self.recipe, self.shape(done))
        rerun, until = self.request.rerun, self.request.until
        for name in (rerun, until):
            if name is not None and name not in graph.names:
                raise unknown("stage", name, graph.names)
        if until is None:
            return graph
        graph = graph.leading_to(until)
        if rerun and rerun not in graph.names:
            raise GclError(f"{until} does not depend on {rerun}. Change --until or --rerun.")
        return graph

    def ready_steps(self, done: Done) -> Iterator[Step]:
        """Each step whose inputs are in `done`, which the caller fills meanwhile."""
        for name in self.reading_steps:
            yield from (step for step in self.stage_graph(done).steps if step.name == name)
            if name not in done:
                return
        for step in self.stage_graph(done).steps[len(self.reading_steps) :]:
            if all(earlier.name in done and not done[earlier.name].skipped for earlier in step.inputs.values()):
                yield step

    def pending(self, done: Done) -> list[Step]:
        graph = self.stage_graph(done)
        skipped = {name for first, artifact in done.items() if artifact.skipped for name in graph.following_from(first)}
        return [step for step in graph.steps if step.name not in done and step.name not in skipped]

    def key(self, step: Step, done: Done) -> str:
        return step_key(step, done, self.code, self.request.seed, self.request.device)

    def is_forced(self, step: Step, done: Done) -> bool:
        return self.request.rerun is not None and step.name in self.stage_graph(done).following_from(self.request.rerun)

    def cached(self, known: Done | None = None) -> Done:
        """The steps that need no work, beside those `known` to be done."""
        done = dict(known or {})
        for step in self.ready_steps(done):
            if step.name in done or self.is_forced(step, done):
                continue
            if artifact := self.store.get(step.stage.name, self.key(step, done)):
                done[step.name] = artifact
        return done

    def memory_estimates(self, done: Done) -> dict[str, Estimate]:
        """Of the pending steps; empty while the graph's size is unknown."""
        if (shape := self.shape(done)) is None:
            return {}
        return estimate_memory(self.pending(done), self.recipe, shape, choose_device(self.request.device))

    @property
    def code_identity(self) -> str:
        """Of all the code that makes and scores this method's embeddings."""
        method = self.recipe.method
        return hash_of([name_of(method), *map(self.code.reachable_from, (declare.__module__, method.__module__))])

    @property
    def variant(self) -> str:
        """How the settings differ from the method's own for this graph; empty if they do not."""
        recipe = self.recipe
        if self.earlier:
            return "continued"
        usual = default_preset(recipe.name, self.dataset_name)
        parts = [Path(recipe.preset).name] if recipe.preset != usual or recipe.preset == AUTO else []
        if self.request.variant is not None:
            return ", ".join([*parts, self.request.variant])
        parts += [
            f"{name}={value}" for name, value in recipe.changes().items() if not name.startswith(UNNAMED_SECTIONS)
        ]
        return ", ".join(parts)

    @property
    def label(self) -> str:
        return method_label(self.recipe.name, self.variant)

    @property
    def title(self) -> str:
        return run_title(self.source.name, self.label, self.request.seed)
