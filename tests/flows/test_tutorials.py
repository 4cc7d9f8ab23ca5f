"""Both tutorials as they are written, and the models that they log."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, packages_distributions, requires

import numpy as np
import pandas as pd
import pytest
from helpers import BIN, ROOT, frames, gcl, read_embeddings, write_frames
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gcl_core.flows.servers import free_port

# Loads a logged model as if the modules in its second argument were not installed, and prints an answer.
ALONE = """
import json, sys
sys.meta_path[:] = [finder for finder in sys.meta_path if "editable" not in repr(finder).lower()]
sys.modules.update(dict.fromkeys(set(json.loads(sys.argv[2])) - set(sys.modules)))
import mlflow, pandas
answer = mlflow.pyfunc.load_model(sys.argv[1]).predict(pandas.DataFrame(json.loads(sys.argv[3])))
assert sys.modules["gcl_core"].__file__.startswith(sys.argv[1])
print(pandas.DataFrame(answer).to_json(orient="values"))
"""


def follow(page, folder):
    script = "\n".join(re.findall(r"```bash\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL))
    env = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}", "PORT": str(free_port())}
    with (
        (folder / "output.txt").open("w") as output,
        subprocess.Popen(["bash", "-ec", script], cwd=folder, env=env, stdout=output, start_new_session=True) as shell,
    ):
        try:
            assert shell.wait(400) == 0
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    return (folder / "output.txt").read_text()


def installed_by(lines):
    """The distributions that pip would install for those requirements."""
    waiting, found = list(map(Requirement, lines)), set()
    while waiting:
        requirement = waiting.pop()
        for extra in ("", *requirement.extras):
            if (key := (canonicalize_name(requirement.name), extra)) not in found:
                found.add(key)
                with suppress(PackageNotFoundError):
                    needs = map(Requirement, requires(requirement.name) or ())
                    waiting += [need for need in needs if not need.marker or need.marker.evaluate({"extra": extra})]
    return {name for name, _ in found}


def answer_from_its_own_requirements(folder, record):
    allowed = installed_by((folder / "requirements.txt").read_text().split())
    absent = [
        module
        for module, names in packages_distributions().items()
        if module != "gcl_core" and allowed.isdisjoint(map(canonicalize_name, names))
    ]
    assert "prefect" in absent
    command = [sys.executable, "-c", ALONE, folder, json.dumps(absent), json.dumps([record])]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])[0]


@pytest.mark.slow
def test_the_first_ends_in_one_answer_everywhere(tmp_path, home):
    assert "plan" in follow("tutorial.md", tmp_path)
    served = pd.DataFrame(json.loads((tmp_path / "answer.json").read_text())["predictions"])
    stored = pd.read_parquet(tmp_path / "results" / "predictions.parquet")
    expected = pd.concat([pd.read_parquet(tmp_path / "today.parquet"), stored[stored.node_id == "c500"]])
    assert served.label.tolist() == expected.label.tolist() == ["school", "school"]
    np.testing.assert_allclose(served.filter(like="probability"), expected.filter(like="probability"), atol=1e-4)
    assert (stored.label == np.array(["home", "office", "school"])[np.arange(400, 600) % 3]).mean() > 0.95

    logged = {any(file.parent.rglob("predictor.json")): file.parent for file in home.rglob("MLmodel")}
    record = {"age": 47, "plan": "team"}
    vector = answer_from_its_own_requirements(logged[False], record)
    np.testing.assert_allclose(vector, read_embeddings(tmp_path / "new.parquet")[1][0], atol=1e-4)
    _, label, probability, *_ = answer_from_its_own_requirements(logged[True], record | {"edges": ["c2", "c5"]})
    assert (label, round(probability, 3)) == ("school", round(served.probability[0], 3))


@pytest.mark.slow
def test_a_predictor_beside_a_recommender_loads_from_its_own_requirements(tmp_path, home):
    folder = write_frames(tmp_path / "graph", *frames())
    gcl("run", folder, "--recommend", 2, "--until", "package", "--set", "distill.epochs=0")
    (logged,) = (file.parent for file in home.rglob("MLmodel"))
    assert answer_from_its_own_requirements(logged, {"id": "user-9"})[:2] == ["user-9", "red"]


@pytest.mark.slow
def test_the_second_recommends_the_next_part(tmp_path, shared_servers):
    output = follow("tutorial-ratings.md", tmp_path)
    assert len(pd.read_parquet(tmp_path / "picks" / "recommendations.parquet")) == 5 * 400
    assert pd.read_parquet(tmp_path / "today.parquet").candidate_id[0] == 18
    assert "Saga 2 part" in output
