"""Running a plan's steps over the store, which caches them."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property

from gcl_core.compute.runtime import Runtime
from gcl_core.data.datasets.download import fetch
from gcl_core.errors import GclError
from gcl_core.pipeline.graph import READING
from gcl_core.pipeline.memory import check_fits
from gcl_core.pipeline.stage import Step
from gcl_core.progress import console, print_done, progress_bar
from gcl_core.tasks.allocator import release_memory, reuse_memory_if_plentiful
from gcl_core.tasks.inputs import Inputs
from gcl_core.tasks.leader import Leader, has_shared_work
from gcl_core.tasks.meter import measured
from gcl_core.tasks.plan import DATASET, Done, Plan
from gcl_core.tasks.result import OUTPUT_STEPS
from gcl_core.tasks.store import Artifact, Cost


@dataclass
class Execution:
    """One run of a plan over the store.

    Attributes:
        computed: the names of the steps that were not cached.
        data: the hash of the input files as they were read.
        leader: has other processes join in, if there are any.
        is_tight: whether what a step has freed must go back to the system.
        on_outputs: called once the user's results are stored, before the scores and the baselines.
    """

    plan: Plan
    done: Done = field(default_factory=dict)
    computed: set[str] = field(default_factory=set)
    data: str | None = None
    leader: Leader | None = None
    is_tight: bool = False
    on_outputs: Callable[[], None] | None = None

    @cached_property
    def inputs(self) -> Inputs:
        return Inputs(self.plan.store)

    @cached_property
    def runtime(self) -> Runtime:
        """All steps share it, so that the graph moves to the device once."""
        return Runtime.from_device(self.plan.request.device, self.plan.request.seed)

    def iterate_steps(self) -> Iterator[Step]:
        """Yield each step that the caller must now pass to `run_step`, and call `on_outputs` as early as possible."""
        on_outputs = self.on_outputs
        for step in self.plan.ready_steps(self.done):
            yield step
            if on_outputs and not any(later.name in OUTPUT_STEPS for later in self.plan.pending(self.done)):
                on_outputs()
                on_outputs = None

    def run_steps(self) -> None:
        for step in self.iterate_steps():
            self.run_step(step)

    def run_step(self, step: Step) -> Artifact:
        plan, store = self.plan, self.plan.store
        with progress_bar(step.name) as progress:
            if step.name == DATASET:
                if plan.dataset:
                    fetch(plan.dataset, progress)
                self.data = plan.source.content()
            key = plan.key(step, self.done)
            artifact = None if plan.is_forced(step, self.done) else store.get(step.stage.name, key)
            artifact = artifact or self._compute_once(step, key, progress)
        if step.name in self.computed:
            print_done(step.name, artifact.cost.seconds)
        self.done[step.name] = artifact
        if step.name == DATASET:
            self._check_data_unchanged()
        if step.name in READING:
            self._plan_memory()
        if self.leader and step.name == plan.reading_steps[-1] and has_shared_work(plan, plan.cached(self.done)):
            self.leader.announce(plan, self.done)
        self._forget_used_results()
        return artifact

    def _compute_once(self, step: Step, key: str, progress: Callable[[int, int], None]) -> Artifact:
        plan, store = self.plan, self.plan.store
        with store.lock(key):
            # Whoever held the lock may have done this very work.
            if not plan.is_forced(step, self.done) and (artifact := store.get(step.stage.name, key)):
                return artifact
            with store.checkpoint(key) as checkpoint:
                if store.checkpoint_files(key):
                    console.print(f"{step.name} goes on from its last checkpoint.", style="dim")
                artifact = self._compute(step, key, replace(self.runtime, progress=progress, checkpoint=checkpoint))
        self.computed.add(step.name)
        return artifact

    def _plan_memory(self) -> None:
        """Once the graph's size is known."""
        estimates = self.plan.memory_estimates(self.plan.cached(self.done))
        check_fits(estimates)
        self.is_tight = not reuse_memory_if_plentiful(max((own.bytes for own in estimates.values()), default=0))

    def _forget_used_results(self) -> None:
        needed = {earlier.name for later in self.plan.pending(self.done) for earlier in later.inputs.values()}
        self.inputs.keep_only(needed)
        if self.is_tight:
            release_memory()

    def _compute(self, step: Step, key: str, runtime: Runtime) -> Artifact:
        store = self.plan.store
        with store.draft(key) as folder:
            cost = Cost()
            with measured(cost, runtime.device):
                inputs = self.inputs.of(step, self.done, runtime)
                try:
                    with self._sharing(step, runtime) as shared:
                        result = step.run(inputs, shared)
                finally:
                    # A result made from other bytes than its key names must never be stored.
                    if step.name == DATASET:
                        self._check_data_unchanged()
                    self.plan.code.check_as_loaded()
                result.write(folder)
            earlier = [self.done[earlier.name] for earlier in step.inputs.values()]
            artifact = store.commit(step.stage.name, key, folder, self.plan.source.name, result.findings, cost, earlier)
        self.inputs.add(step, artifact, result)
        return artifact

    def _sharing(self, step: Step, runtime: Runtime) -> AbstractContextManager[Runtime]:
        if self.leader is None or not step.stage.shared:
            return nullcontext(runtime)
        return self.leader.sharing(self.plan, self.done, step, runtime)

    def _check_data_unchanged(self) -> None:
        if self.plan.source.content() != self.data:
            raise GclError(f"The files of {self.plan.source.name} changed while they were read. Run the command again.")
