"""A step's key: a hash of its code, of every argument that it is handed, and of the seed.

The rest of its Runtime, the device and the size of blocks, may change a result only by rounding.
"""

from gcl_core.compute.devices import choose_device
from gcl_core.data.sources import DatasetSource, TableSource
from gcl_core.files import hash_of
from gcl_core.methods.base import Method
from gcl_core.methods.registry import name_of
from gcl_core.pipeline.stage import Step
from gcl_core.pipeline.stages.text import Pretrained
from gcl_core.refresh.earlier import EarlierFolder
from gcl_core.settings import Section
from gcl_core.tasks.code import Code
from gcl_core.tasks.store import FORMAT, Artifact


def step_key(step: Step, done: dict[str, Artifact], code: Code, seed: int, device: str) -> str:
    """`done` has the artifacts of the step's inputs, by their steps' names."""

    def identity(argument: object) -> object:
        if isinstance(argument, Step):
            return done[argument.name].digest
        if isinstance(argument, Section):
            return argument.model_dump(mode="json")
        if isinstance(argument, DatasetSource | TableSource | Pretrained | EarlierFolder):
            return argument.content()
        if isinstance(argument, type) and issubclass(argument, Method):
            random_numbers = "cpu" if argument.same_on_every_device else choose_device(device).type
            return [name_of(argument), code.reachable_from(argument.__module__), random_numbers]
        return argument

    function = step.stage.function
    return hash_of(
        {
            "format": FORMAT,
            "function": [function.__module__, function.__qualname__, code.reachable_from(function.__module__)],
            "arguments": {name: identity(argument) for name, argument in step.arguments.items()},
            "seed": seed if step.stage.seeded else None,
        }
    )
