"""From a method's name, a preset and `--set` to the method and all its settings."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError, create_model

from gcl_core.data.datasets.catalog import catalog
from gcl_core.data.shape import Shape
from gcl_core.errors import GclError, unknown
from gcl_core.files import parse_yaml
from gcl_core.graph.splits import Probe
from gcl_core.methods.base import GENERAL, Method, Train
from gcl_core.methods.registry import AUTO, AUTOMATIC, find_method, split_preset
from gcl_core.migrations import upgraded
from gcl_core.pipeline.stages.cluster import Cluster
from gcl_core.pipeline.stages.continued import Refresh
from gcl_core.pipeline.stages.holdout import Holdout
from gcl_core.pipeline.stages.links import Links
from gcl_core.pipeline.stages.predict import Predict
from gcl_core.pipeline.stages.recommend import Recommend
from gcl_core.pipeline.stages.text import Text
from gcl_core.refresh.earlier import Earlier
from gcl_core.settings import Section, Values, flattened, section_of
from gcl_core.training.distillation import Distill

# A run that continues another may change these, which leave the space as it is.
CHANGEABLE_SECTIONS = ("probe", "cluster", "predict", "recommend", "refresh")


class Settings(Section):
    """A section per stage. Each method has its own `train` and `propagate`, and may add its preparing stage's."""

    text: Text
    train: Train
    propagate: Section
    distill: Distill
    probe: Probe
    cluster: Cluster
    holdout: Holdout
    links: Links
    predict: Predict
    recommend: Recommend
    refresh: Refresh

    def flat(self) -> dict[str, Any]:
        return flattened(self.model_dump(mode="json"))


@dataclass(frozen=True)
class Recipe:
    """A method with its settings, as far as they are known without the graph.

    Attributes:
        method: the class that runs.
        name: the method as users name it: `dkgccl` for `--preset auto` too.
        preset: a preset's name or file.
        preset_values: what the preset sets.
        overrides: what `--set` sets.
        preset_file: the file's content as it was read, if the preset is one.
        earlier: the run that is continued.
    """

    method: type[Method]
    name: str
    preset: str
    preset_values: Values
    overrides: Values
    preset_file: bytes | None = None
    earlier: Earlier | None = None

    @classmethod
    def choose(
        cls, name: str, preset: str | None = None, overrides: Values | None = None, dataset: str | None = None
    ) -> Recipe:
        """Checks the names and the values. The default preset is the dataset's own, or else `auto` or `general`."""
        known = _named_presets(name)
        preset = preset or default_preset(name, dataset)
        if preset not in known and Path(preset).is_file():
            recipe = cls._from_file(name, Path(preset), overrides or {})
        elif preset in known or preset in catalog():
            method = find_method(f"{name}:{AUTO}" if f"{name}:{preset}" in AUTOMATIC else name)
            recipe = cls(method, name, preset, known.get(preset, known[GENERAL]), overrides or {})
        else:
            raise unknown(f"{name} preset", preset, [*known, "or a YAML file"])
        recipe.settings(None)
        return recipe

    @classmethod
    def continuing(cls, earlier: Earlier, name: str, preset: str | None, overrides: Values) -> Recipe:
        """With the earlier run's method and settings. They may be named again, as a daily script would."""
        method, (family, own_preset) = find_method(earlier.method), split_preset(earlier.method)
        named = cls.choose(name, preset) if preset else None
        if find_method(name) is not find_method(family) or (named and named.method is not method):
            raise GclError(f"The earlier run's method is {earlier.method}. Leave out the method and the preset.")
        if method.uses_labels:
            raise GclError(f"{family} has trained on labels, which later splits would test on. Train it afresh.")
        # A method that is kept only to open old models no longer has its preparing stage.
        sections = (*Settings.model_fields, *([method.prepare.name] if method.prepare else []))
        values = {setting: value for setting, value in earlier.settings.items() if setting.startswith(sections)}
        kept = cls(method, family, own_preset or GENERAL, values, {}, earlier=earlier)
        recipe = replace(kept, overrides={**(named.preset_values if named else {}), **overrides})
        before, asked = kept.settings(None).flat(), recipe.settings(None).flat()
        for setting, value in before.items():
            if asked[setting] != value and not setting.startswith(CHANGEABLE_SECTIONS):
                raise GclError(f"A run that continues another keeps {setting}={value}. To change it, train afresh.")
        return recipe

    @classmethod
    def _from_file(cls, name: str, file: Path, overrides: Values) -> Recipe:
        """A file lists only what differs from its method's general preset."""
        content = file.read_bytes()
        sections = parse_yaml(content, file)
        sections.pop("published", None)
        written, values = upgraded(str(sections.pop("method", name)), flattened(sections))
        family = split_preset(written)[0]
        if find_method(name) is not find_method(family):
            raise GclError(f"{file} is a preset for {family}. Add --method {family}.")
        method = find_method(written)
        return cls(method, name, str(file), {**method.presets.get(GENERAL, {}), **values}, overrides, content)

    @cached_property
    def _settings_class(self) -> type[Settings]:
        method = self.method
        own: dict[str, Any] = {"train": method.train_settings, "propagate": method.propagate_settings}
        if method.prepare:
            own[method.prepare.name] = method.prepare.settings_type
        return create_model("Settings", __base__=Settings, **own)

    def settings(self, shape: Shape | None) -> Settings:
        """The defaults, then what follows from the graph's `shape`, then the preset, then the overrides."""
        derived = self.method.derived_settings(shape) if shape else {}
        values = {**self.method.always, **derived, **self.preset_values, **self.overrides}
        model = self._settings_class
        known = [
            f"{stage}.{key}"
            for stage, section in model.model_fields.items()
            for key in getattr(section.annotation, "model_fields", ())
        ]
        for name in values:
            if name not in known:
                stage = name.partition(".")[0]
                raise unknown("setting", name, [key for key in known if key.startswith(f"{stage}.")] or known)
        try:
            return model.model_validate({stage: section_of(values, stage) for stage in model.model_fields})
        except ValidationError as error:
            problem = error.errors()[0]
            name = ".".join(map(str, problem["loc"][:2]))
            if problem["type"] == "missing":
                raise GclError(f"{name} has no default. Give it with --set {name}=VALUE.") from None
            raise GclError(f"{name} cannot be {problem['input']!r}. {problem['msg']}.") from None

    def changes(self) -> dict[str, Any]:
        """The overrides as they were understood, less those that only repeat the preset."""
        values = self.settings(None).flat()
        preset = {**self.method.always, **self.preset_values}
        return {name: values[name] for name in values if name in self.overrides and values[name] != preset.get(name)}


def default_preset(name: str, dataset: str | None) -> str:
    known = _named_presets(name)
    return dataset if dataset in known else AUTO if AUTO in known else GENERAL


def _named_presets(name: str) -> dict[str, Values]:
    automatic: dict[str, Values] = {AUTO: {}} if f"{name}:{AUTO}" in AUTOMATIC else {}
    return {GENERAL: {}, **automatic, **find_method(name).presets}
