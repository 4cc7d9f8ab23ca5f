"""The dataset, with its texts also as a pretrained model sees them."""

from dataclasses import dataclass, replace
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from gcl_core.compute.runtime import Runtime
from gcl_core.data.sentences import with_sentences
from gcl_core.errors import GclError
from gcl_core.files import hash_of
from gcl_core.graph.feature_spec import TextModel
from gcl_core.pipeline.stage import stage
from gcl_core.pipeline.stages.dataset import Dataset, described
from gcl_core.settings import Section
from gcl_core.tables.pretrained_files import EXTRA_MISSING, digest_of, model_folder

LIBRARIES = ("sentence-transformers", "transformers")


class Text(Section):
    # A name on the Hugging Face Hub, or a folder. Empty means none.
    model: str = ""


@dataclass(frozen=True)
class Pretrained:
    """A stage's argument that counts by its files, and not by its name."""

    name: str

    def found(self) -> TextModel:
        folder = model_folder(self.name)
        is_local = Path(self.name).is_dir()
        name = str(folder.resolve()) if is_local else self.name
        return TextModel(name=name, revision=None if is_local else folder.name, digest=digest_of(folder))

    def content(self) -> str:
        try:
            return hash_of([list(map(version, LIBRARIES)), self.found().model_dump()])
        except PackageNotFoundError:
            raise GclError(EXTRA_MISSING) from None


@stage()
def text(runtime: Runtime, data: Dataset, model: Pretrained) -> Dataset:
    if not data.graph.texts:
        raise GclError("There is no column of text for the text model to read. Give such a column the kind `text`.")
    found = model.found()
    names = ", ".join(name for texts in data.graph.texts.values() for name in texts.column_names)
    result = described(with_sentences(data.graph, found, runtime))
    notes = {name: value for name, value in result.findings.notes.items() if name not in ("columns", "target")}
    notes |= {"text_model": f"{names}: also read by {found.name}.", "text_model_digest": found.digest}
    return replace(result, findings=replace(result.findings, notes=notes))
