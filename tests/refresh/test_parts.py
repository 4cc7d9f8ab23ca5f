"""Parsing only the new part files gives the graph that parsing all of them does."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, dense_matrix, frames

from gcl_core import Columns, GclError, Model
from gcl_core.compute.runtime import Runtime
from gcl_core.data.payments import generate_payments
from gcl_core.data.sources import find_tables
from gcl_core.pipeline.stages.dataset import dataset
from gcl_core.refresh.parsed import Parsed
from gcl_core.refresh.reading import read_again
from gcl_core.tables import reading

DAYS = 4
PAYMENTS = """
nodes:
  customer: {file: customers, id: customer_id, label: is_fraud, label_time: reviewed_at}
edges:
  paid: {file: paid, source: customer_id, source_type: customer, target: merchant_id, target_type: merchant}
  knows: {file: knows.csv, source_type: customer, target_type: customer}
"""


def write_part(folder, day, frame, ending):
    folder.mkdir(parents=True, exist_ok=True)
    (frame.to_csv if ending == "csv" else frame.to_parquet)(folder / f"day-{day}.{ending}", index=False)


def tables_of(case, rng, folder):
    """Each table with the day on which each row comes, and the options."""
    if case == "payments":
        data = generate_payments(200)
        (folder / "graph.yaml").write_text(PAYMENTS)
        pd.DataFrame(rng.integers(100, size=(300, 2)), columns=["source", "target"]).to_csv(
            folder / "knows.csv", index=False
        )
        customers = data.customers.assign(is_fraud=rng.random(200) < 0.5)
        born = np.r_[[0] * 100, rng.integers(DAYS, size=100)]
        days = np.maximum(born[data.payments.customer_id], rng.integers(DAYS, size=len(data.payments)))
        return {"customers": (customers, born), "paid": (data.payments, days)}, Columns()
    nodes, edges = frames(200)
    # Repeats and mirror images then lie in other files than their first rows.
    again = edges.sample(300, random_state=0)
    edges = pd.concat([edges, again[:150], again[150:].rename(columns={"source": "target", "target": "source"})])
    born = pd.Series(np.r_[[0] * 100, rng.integers(DAYS, size=100)], nodes.id)
    days = np.max([born[edges.source], born[edges.target], rng.integers(DAYS, size=len(edges))], axis=0)
    nodes["split"] = rng.choice(["train", "val", "test"], 200)
    if case == "number":
        nodes["label"] = rng.random(200)
    if case == "tags":
        nodes["label"] = rng.choice(["a|b", "b", "c|a", None], 200)
    tables = {"nodes": (nodes, born.to_numpy()), "edges": (edges, days)}
    if case in ("edges alone", "two types"):
        del tables["nodes"]
    options = {"directed": {"directed": True}, "two types": {"source_type": "user", "target_type": "item"}}
    return tables, Columns(**options.get(case, {}))


@pytest.fixture
def opened(monkeypatch):
    files, read = [], reading._read_file
    monkeypatch.setattr(reading, "_read_file", lambda file, *rest: files.append(file.name) or read(file, *rest))
    return files


def first_day(folder, columns=None):
    def source():
        return find_tables(str(folder), None, None, columns or Columns(), "command")

    first = dataset.function(Runtime(), source(), False)
    first.parsed.write(stored := folder.parent / "parsed")
    return source, Model(None, {}, spec=first.graph.spec), Parsed.read(stored, first.graph)


@pytest.mark.parametrize("ending", ["csv", "parquet"])
@pytest.mark.parametrize("case", ["classes", "number", "tags", "directed", "edges alone", "two types", "payments"])
def test_only_the_new_files_are_parsed_to_the_same_graph(tmp_path, opened, case, ending):
    (folder := tmp_path / "graph").mkdir()
    tables, columns = tables_of(case, np.random.default_rng(0), folder)
    edge_table = list(tables)[-1]

    def arrive(day):
        for name, (frame, days) in tables.items():
            write_part(folder / name, day, frame[days == day], ending)

    arrive(0)
    source, model, parsed = first_day(folder, columns)
    # On the last two days, nothing comes and then the oldest edges go.
    for day in range(1, DAYS + 2):
        if day < DAYS:
            arrive(day)
        elif day > DAYS:
            (folder / edge_table / f"day-1.{ending}").unlink()
        opened.clear()
        graph, parsed = read_again(source(), model, parsed)
        assert opened == [f"day-{day}.{ending}"] * len(tables) * (day < DAYS)
        whole, _ = read_again(source(), model, None)
        assert graph.labels.tobytes() == whole.labels.tobytes()
        assert_same(graph.with_labels_of(None), whole.with_labels_of(None))
        assert (graph.types, graph.classes, graph.protocol) == (whole.types, whole.classes, whole.protocol)
        for name in ("input_order", "given_splits", "as_of"):
            np.testing.assert_array_equal(getattr(graph, name), getattr(whole, name))
        for name, rows in whole.relations.items():
            for part, values in rows.get_arrays().items():
                np.testing.assert_array_equal(dense_matrix(getattr(graph.relations[name], part)), dense_matrix(values))


@pytest.mark.parametrize(
    ("table", "change", "message"),
    [
        ("nodes", lambda rows: rows.assign(id="user-3")[:1], "repeats an id"),
        ("edges", lambda rows: rows.assign(source="nobody"), "not in nodes: 'nobody'"),
        ("nodes", lambda rows: rows.drop(columns="age"), "differ in their columns"),
        ("nodes", lambda rows: rows.assign(age="old"), "of nodes/day-1.csv, column 'age'"),
        ("nodes", lambda rows: rows.assign(city=7), "column 'city'.* is a number"),
    ],
)
def test_a_fault_in_a_new_file_is_named(tmp_path, table, change, message):
    nodes, edges = frames(100)
    folder, new_nodes = tmp_path / "graph", nodes[:10].assign(id=[f"new-{index}" for index in range(10)])
    write_part(folder / "nodes", 0, nodes, "csv")
    write_part(folder / "edges", 0, edges, "csv")
    source, model, parsed = first_day(folder)
    write_part(folder / table, 1, change(new_nodes if table == "nodes" else edges[:10]), "csv")
    with pytest.raises(GclError, match=message):
        read_again(source(), model, parsed)


def test_a_file_that_comes_twice_is_refused(tmp_path):
    write_part((folder := tmp_path / "graph") / "edges", 0, edges := frames(100)[1], "csv")
    source, model, parsed = first_day(folder)
    write_part(folder / "edges", 1, edges, "csv")
    with pytest.raises(GclError, match=r"day-0\.csv and day-1\.csv are the same file"):
        read_again(source(), model, parsed)


def test_a_new_class_is_taken_in(tmp_path):
    nodes, edges = frames(100)
    write_part((folder := tmp_path / "graph") / "nodes", 0, nodes, "csv")
    write_part(folder / "edges", 0, edges, "csv")
    source, model, parsed = first_day(folder)
    write_part(folder / "nodes", 1, nodes[:1].assign(id="user-100", label="amber"), "csv")
    graph, _ = read_again(source(), model, parsed)
    assert graph.classes[graph.labels[100]] == "amber"
    assert [graph.classes[label] for label in graph.labels[:3]] == nodes.label[:3].tolist()
