"""`--out` in a bucket, where objects cannot be replaced together.

The new results are first stored whole, as a draft. A plan then says what is to be replaced, and whoever finds a plan
carries it out. So a kill leaves the old results, or all that is needed to put the new ones in place.
"""

import json
from pathlib import Path

from gcl_core.buckets import Remote, for_each
from gcl_core.errors import GclError
from gcl_core.files import hash_of
from gcl_core.serving.model_folder import MANIFEST
from gcl_core.tasks.store import open_store

# The version of each object that gcl wrote.
LISTING = ".gcl-objects.json"
DRAFT, PLAN = ".gcl-draft", ".gcl-plan.json"
LAST = f"model/{MANIFEST}"


def earlier_objects(out: Remote, outputs: list[str]) -> list[str]:
    """Those that gcl left under the outputs' names. Anything else there is an error."""
    listing = json.loads((out / LISTING).read() or "{}")
    found = {name: entry for name, entry in out.objects().items() if name.partition("/")[0] in outputs}
    for name, entry in found.items():
        if listing.get(name) != entry.version:
            raise GclError(
                f"{out / name} is not as a gcl run left it, and would be lost. Move it, or choose another --out."
            )
    return list(found)


def upload_results(files: dict[str, Path], out: Remote, outputs: list[str]) -> None:
    with open_store().lock(hash_of(str(out))):
        _carry_out_plan(out)
        old = earlier_objects(out, outputs)
        for_each(lambda name: (out / DRAFT / name).upload(files[name]), list(files))
        (out / PLAN).write(json.dumps({"old": old, "new": list(files)}).encode())
        _carry_out_plan(out)


def finish_swap(out: Remote) -> None:
    if (out / PLAN).read():
        with open_store().lock(hash_of(str(out))):
            _carry_out_plan(out)


def _carry_out_plan(out: Remote) -> None:
    """A model's manifest goes first and comes last, so that no reader takes two halves for one model."""
    if plan := json.loads((out / PLAN).read() or "{}"):
        (out / LAST).delete()
        for_each(lambda name: (out / name).delete(), plan["old"])
        for_each(lambda name: (out / DRAFT / name).copy_to(out / name), [name for name in plan["new"] if name != LAST])
        if LAST in plan["new"]:
            (out / DRAFT / LAST).copy_to(out / LAST)
        objects = out.objects()
        (out / LISTING).write(json.dumps({name: objects[name].version for name in plan["new"]}).encode())
        (out / PLAN).delete()
    for_each(lambda name: (out / DRAFT / name).delete(), list((out / DRAFT).objects()))
