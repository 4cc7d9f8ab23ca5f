"""`--out`: a folder that holds one run's results, and in which nothing of the user's is touched."""

import json
import shutil
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from gcl_core.buckets import Remote, absolute, written_to
from gcl_core.data.datasets.catalog import catalog
from gcl_core.data.sources import TableSource
from gcl_core.errors import GclError
from gcl_core.files import content_hash, hash_of, note_hash, remove, replacing
from gcl_core.progress import console
from gcl_core.serving.model_folder import MANIFEST, PARSED, check_replaceable, holds_model
from gcl_core.spaces import SPACE
from gcl_core.tasks.bucket_export import earlier_objects, finish_swap, upload_results
from gcl_core.tasks.request import RunRequest
from gcl_core.tasks.result import OUTPUTS, RunResult
from gcl_core.tasks.store import open_store

# The hashes of what gcl wrote in the folder.
LISTING = ".gcl-results.json"
SOURCE = ".gcl-source.json"
# Results of format 1 have no listing. They are known by the model among them, and by their first columns.
FORMAT_1_COLUMNS = {
    "embeddings.parquet": ["node_id", "embedding"],
    "clusters.parquet": ["node_id", "cluster"],
    "predictions.parquet": ["node_id", "label", "probability"],
    "holdout.parquet": ["node_id"],
    "links.parquet": ["source", "target", "score", "is_edge", "split"],
}


def earlier_outputs(out: Path) -> dict[str, str]:
    """The hash of each output that gcl left in the folder. Anything else under such a name is an error."""
    if out.exists() and not out.is_dir():
        raise GclError(f"--out must name a folder, but {out} is a file.")
    check_replaceable(out / "model")
    listing = json.loads((out / LISTING).read_bytes()) if (out / LISTING).is_file() else None
    found = {}
    for name in OUTPUTS:
        path = out / name
        if not path.exists():
            continue
        found[name] = _content(path)
        if name in ("model", PARSED):
            continue
        ours = _is_of_format_1(path) if listing is None else found[name] in listing
        if not ours:
            raise GclError(f"{path} is not as a gcl run left it, and would be lost. Move it, or choose another --out.")
    return found


def check_out_folder(out: Path) -> None:
    """Before any work."""
    if remote := Remote.of(out):
        finish_swap(remote)
        earlier_objects(remote, list(OUTPUTS))
    else:
        earlier_outputs(out)
        out.mkdir(parents=True, exist_ok=True)


def space_under(out: Path) -> str | None:
    """Of the results that are there, if they name one."""
    if remote := Remote.of(out):
        return json.loads((remote / "model" / MANIFEST).read() or "{}").get("space")
    return json.loads((out / "model" / MANIFEST).read_bytes()).get("space") if holds_model(out / "model") else None


def export(result: RunResult, request: RunRequest, out: Path) -> None:
    if remote := Remote.of(out):
        with _reading_outputs(result):
            files = {name: file for name, (file, _) in result.files_of(*OUTPUTS).items()}
            upload_results(files, remote, list(OUTPUTS))
    else:
        copy_results(result, out)
    _note_source(request, out)


def export_and_report(result: RunResult, request: RunRequest, out: Path) -> None:
    """Export the results, and say so at once: the run may still be interrupted before its summary."""
    if not any(result.output(name) for name in OUTPUTS if name != PARSED):
        raise GclError(f"--until {request.until} makes no results for --out. Leave out one of the two options.")
    replaced_space = space_under(out)
    export(result, request, out)
    console.print(f"The results are in {out}.", style="dim")
    if replaced_space and replaced_space != result.record.findings.notes.get(SPACE, replaced_space):
        console.print(
            f"These vectors cannot be compared with those that they replace, which lay in the space {replaced_space}. "
            "Rebuild what used those. To stay in one space from now on, add --from.",
            style="yellow",
        )


def copy_results(result: RunResult, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    with ExitStack() as cleanup:
        drafts = {}
        with _reading_outputs(result):
            for name in OUTPUTS:
                if (source := result.output(name)) and (artifact := result.artifact_of(name)):
                    drafts[name] = out / f".{name}.{artifact.key}.draft"
                    remove(drafts[name])
                    cleanup.callback(remove, drafts[name])
                    (shutil.copytree if source.is_dir() else shutil.copyfile)(source, drafts[name])
        # Two runs may end at once, with the same --out.
        with open_store().lock(hash_of(str(out))):
            _swap(drafts, out, {name: digest for name, (_, digest) in result.files_of(*OUTPUTS).items()})


@contextmanager
def _reading_outputs(result: RunResult) -> Iterator[None]:
    with ExitStack() as stack:
        for output in OUTPUTS:
            if (artifact := result.artifact_of(output)) and (names := list(result.files_of(output))):
                stack.enter_context(open_store().reading(artifact, names))
        yield


def _note_source(request: RunRequest, out: Path) -> None:
    """Where the results' tables lie, for `gcl nearest --show`."""
    places = {name: getattr(request, name) for name in ("graph", "nodes", "edges")}
    places |= {name: absolute(place) for name, place in places.items() if place and place not in catalog()}
    with written_to(out / SOURCE) as draft:
        draft.write_text(json.dumps(places | {"columns": request.columns.model_dump(exclude_defaults=True)}))


def source_of(out: Path, graph: str | None) -> TableSource:
    """The tables that the results are of, or another `graph` that is read in the same way."""
    noted = json.loads((out / SOURCE).read_bytes()) if (out / SOURCE).is_file() else {}
    request = RunRequest.checked(**noted | ({"graph": graph, "nodes": None, "edges": None} if graph else {}))
    if request.graph in catalog():
        raise GclError("A dataset has no columns to show.")
    if not (graph or noted) or not all(
        Remote.of(place) or Path(place).exists() for place in (request.graph, request.nodes) if place
    ):
        raise GclError("The tables of these embeddings were not found. Say where they are, with --graph PATH.")
    source = request.source()
    assert isinstance(source, TableSource)
    return source


def _swap(drafts: dict[str, Path], out: Path, hashes: dict[str, str]) -> None:
    """The old outputs go before the new ones come, so that not even a kill leaves two runs' files side by side."""
    earlier = earlier_outputs(out)
    new = [hashes.get(name, "") for name in drafts]
    with _uninterrupted(), ExitStack() as cleanup:
        _write_listing(out, [*earlier.values(), *new])
        for name in earlier:
            aside = out / f".{name}.old"
            remove(aside)
            (out / name).rename(aside)
            cleanup.callback(remove, aside)
        for name, draft in drafts.items():
            draft.rename(out / name)
        _write_listing(out, new)
    for name, digest in hashes.items():
        note_hash(out / name, digest)


def _write_listing(out: Path, hashes: list[str]) -> None:
    with replacing(out / LISTING) as draft:
        draft.write_text(json.dumps(hashes))


def _content(path: Path) -> str:
    return content_hash(path) if path.is_file() else ""


def _is_of_format_1(file: Path) -> bool:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        columns = [name for name in pq.read_schema(file).names if not name.startswith("probability_")]
    except pa.ArrowException, OSError:
        return False
    return columns == FORMAT_1_COLUMNS.get(file.name) and holds_model(file.with_name("model"))


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Ctrl-C and SIGTERM take effect after the block."""
    caught: list[int] = []
    handlers = {n: signal.signal(n, lambda number, _: caught.append(number)) for n in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if caught:
            signal.raise_signal(caught[0])
