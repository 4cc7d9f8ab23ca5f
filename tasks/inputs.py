"""The results that later steps still need, so that those do not read them back."""

from dataclasses import replace

from gcl_core.compute.runtime import Runtime
from gcl_core.pipeline.stage import Result, Step
from gcl_core.tasks.plan import Done
from gcl_core.tasks.store import Artifact, Store


class Inputs:
    def __init__(self, store: Store) -> None:
        self.store = store
        # By their steps' names, with the digests of their artifacts.
        self.results: dict[str, tuple[str, Result]] = {}

    def add(self, step: Step, artifact: Artifact, result: Result) -> None:
        self.results[step.name] = artifact.digest, result

    def of(self, step: Step, done: Done, runtime: Runtime) -> dict[str, Result]:
        return {name: self.load(earlier, done[earlier.name], runtime) for name, earlier in step.inputs.items()}

    def load(self, step: Step, artifact: Artifact, runtime: Runtime) -> Result:
        if step.name not in self.results or self.results[step.name][0] != artifact.digest:
            with self.store.reading(artifact):
                result = step.stage.result_type.read(artifact.path, runtime)
            self.add(step, artifact, replace(result, findings=artifact.findings))
        return self.results[step.name][1]

    def keep_only(self, names: set[str]) -> None:
        self.results = {name: entry for name, entry in self.results.items() if name in names}
