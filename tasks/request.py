"""What a user asks of one run."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from gcl_core.data.sources import Source, TableSource, find_source
from gcl_core.errors import GclError
from gcl_core.methods.registry import is_outside, method_and_preset, method_folders, search_in
from gcl_core.refresh.earlier import EarlierFolder
from gcl_core.tables.layout import Columns, checked_columns
from gcl_core.tasks.code import Code, code_of
from gcl_core.tasks.earlier import folder_of, pinned_address


def _current_interface() -> Literal["command", "deployment"]:
    """A worker tells each process that it starts which run it is for."""
    return "deployment" if "PREFECT__FLOW_RUN_ID" in os.environ else "command"


class RunRequest(BaseModel):
    """The parameters of the `run` flow, which says what each means."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    graph: str = ""
    nodes: str | None = None
    edges: str | None = None
    columns: Columns = Columns()
    method: str = ""
    preset: str | None = None
    settings: dict[str, Any] = Field(default_factory=dict)
    seed: Annotated[int, Field(ge=0, lt=2**31 - 1)] = 0
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    rerun: str | None = None
    until: str | None = None
    start_from: str | None = None
    variant: str | None = None
    parent_run_id: str | None = None
    method_path: list[str] = Field(default_factory=list)
    asked_by: Literal["command", "deployment"] = Field(default_factory=_current_interface)

    @classmethod
    def checked(cls, **values: Any) -> RunRequest:
        values["columns"] = checked_columns(dict(values.get("columns") or {}))
        try:
            request = cls(**{name: value for name, value in values.items() if value is not None})
        except ValidationError as error:
            problem = error.errors()[0]
            remedy = "Use auto, cpu, cuda or cuda:N" if problem["loc"] == ("device",) else problem["msg"]
            raise GclError(f"{'.'.join(map(str, problem['loc']))} cannot be {problem['input']!r}. {remedy}.") from None
        return request._in_one_spelling()

    def _in_one_spelling(self) -> RunRequest:
        """With the method and the preset apart, and with the folders in which a worker will find the method."""
        request = self.changed(start_from=pinned_address(self.start_from) if self.start_from else None)
        earlier = request.earlier()
        method, preset = method_and_preset(self.method, self.preset, earlier.method if earlier else None)
        method_path = (self.method_path or method_folders()) if is_outside(method) else []
        return request.changed(method=method, preset=preset, method_path=method_path)

    def changed(self, **values: Any) -> RunRequest:
        return self.model_copy(update=values)

    def preset_file(self) -> bytes | None:
        file = Path(self.preset or "")
        return file.read_bytes() if file.is_file() else None

    def source(self) -> Source:
        nodes, edges = (Path(file) if file else None for file in (self.nodes, self.edges))
        source = find_source(self.graph, nodes, edges, self.columns, self.asked_by)
        if (earlier := self.earlier()) is None:
            return source
        if not isinstance(source, TableSource):
            raise GclError(f"{source.name} is a dataset, which never changes. Only your own tables can continue a run.")
        return replace(source, columns=earlier.columns(self.columns))

    def earlier(self) -> EarlierFolder | None:
        return EarlierFolder(folder_of(self.start_from)) if self.start_from else None

    def code(self) -> Code:
        search_in(self.method_path)
        return code_of(self.method)
