"""Every format gives the same graph, within the memory limit."""

import gzip
import sqlite3

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import sqlalchemy
import yaml
from helpers import assert_same, frames, gcl, write_frames

from gcl_core import Columns, GclError, GclWarning, as_graph


@pytest.fixture
def expected():
    return as_graph(frames())


def test_json_lines(tmp_path, expected):
    for name, frame in zip(("nodes.jsonl", "edges.jsonl.gz"), frames(), strict=True):
        frame.to_json(tmp_path / name, orient="records", lines=True)
    assert_same(as_graph(tmp_path), expected)


def test_workbooks(tmp_path, expected):
    nodes, edges = frames()
    nodes.to_excel(tmp_path / "nodes.xlsx", index=False, startrow=2)
    edges.to_excel(tmp_path / "edges.xlsx")
    assert_same(as_graph(tmp_path), expected)
    with pd.ExcelWriter(tmp_path / "both.xlsx") as workbook:
        edges.to_excel(workbook, sheet_name="Edges", index=False)
        nodes.to_excel(workbook, sheet_name="Nodes", index=False)
    assert_same(as_graph(tmp_path / "both.xlsx"), expected)
    nodes.assign(age=[1, "old", *nodes.age[2:]]).to_excel(tmp_path / "nodes.xlsx", index=False, startrow=2)
    with pytest.raises(GclError, match=r"nodes\.xlsx, row 5, column 'age': 'old'"):
        as_graph(tmp_path)


@pytest.mark.parametrize(("name", "write"), [("g.graphml", nx.write_graphml), ("g.gexf", nx.write_gexf)])
@pytest.mark.filterwarnings("ignore::gcl_core.GclWarning")
def test_network_files(tmp_path, name, write):
    nodes, edges = frames()
    nodes = nodes.drop(columns="label") if name.endswith("gexf") else nodes
    network = nx.Graph()
    network.add_nodes_from((row.pop("id"), row.dropna().to_dict()) for _, row in nodes.iterrows())
    network.add_weighted_edges_from(edges.itertuples(index=False))
    write(network, tmp_path / name)
    assert_same(as_graph(tmp_path / name), as_graph((nodes, edges)))
    write(nx.DiGraph(network), tmp_path / name)
    assert as_graph(tmp_path).spec.edges["edges"].directed


@pytest.mark.parametrize("ending", ["parquet", "csv"])
def test_folders_of_part_files(tmp_path, expected, ending):
    nodes, edges = frames()
    edges.to_csv(tmp_path / "edges.csv", index=False)
    folder = tmp_path / "nodes"
    folder.mkdir()
    for name in ("_SUCCESS", f".part-0.{ending}.crc", f"part-9.{ending}"):
        (folder / name).touch()
    # The second part has only gaps in some columns, which then have another type.
    for index, part in enumerate([nodes[:3], nodes[3:4].astype(object), nodes[4:]]):
        getattr(part, f"to_{ending}")(folder / f"part-{index}.{ending}", index=False)
    assert_same(as_graph(tmp_path), expected)
    getattr(nodes[4:].drop(columns="age"), f"to_{ending}")(folder / f"part-2.{ending}", index=False)
    with pytest.raises(GclError, match=r"part-2.* only one has 'age'"):
        as_graph(tmp_path)


def test_partition_folders_are_a_column(tmp_path):
    nodes, edges = frames()
    nodes = nodes[[*nodes.columns.drop("city"), "city"]]
    nodes.to_parquet(write_frames(tmp_path, None, edges) / "nodes.parquet", partition_cols=["city"], index=False)
    assert_same(as_graph(tmp_path), as_graph((nodes, edges)))
    (tmp_path / "nodes.parquet" / "_delta_log").mkdir()
    with pytest.raises(GclError, match="may be outdated"):
        as_graph(tmp_path)


def test_an_error_in_a_part_names_its_file_and_line(tmp_path):
    (tmp_path / "edges").mkdir()
    (tmp_path / "edges" / "a.csv").write_text("source,target,weight\n1,2,1\n")
    (tmp_path / "edges" / "b.csv").write_text("source,target,weight\n\n2,3,1\n3,4,-1\n")
    with pytest.raises(GclError, match=r"line 4 of edges/b\.csv"):
        as_graph(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "# Nodes: 3 Edges: 2\n# FromNodeId\tToNodeId\n1\t2\n2\t3\n",
        "% from source to target\n  1   2\n# halfway\n\n2 \t3 \n",
        "1,2\n2,3\n",
        "source target\n1 2\n2 3\n",
        "#source,target\n1,2\n2,3\n",
        "1 2 1\n2 3 1\n",
    ],
)
def test_edge_lists(tmp_path, text):
    (tmp_path / "edges.txt").write_text(text)
    assert_same(as_graph(tmp_path), as_graph(pd.DataFrame({"source": [1, 2], "target": [2, 3]})))


def test_an_edge_lists_further_columns_and_a_header_of_other_names(tmp_path):
    file = tmp_path / "edges.txt"
    file.write_text("ann bo 2.5 1700000000\nbo cy 1 1700000500\n")
    (relation,) = as_graph(file).relations.values()
    assert (relation.weight.tolist(), relation.time.tolist()) == ([2.5, 1], [1.7e12, 1.7000005e12])
    file.write_text("from to\nann bo\nbo cy\n")
    with pytest.raises(GclError, match="no header with 'source' and 'target'"):
        as_graph(file)


def test_other_tables_in_the_folder_are_named(tmp_path):
    (write_frames(tmp_path, *frames()) / "node.csv").touch()
    with pytest.warns(GclWarning, match="node.csv: not used"):
        as_graph(tmp_path)


def test_a_very_long_cell(tmp_path):
    nodes, edges = frames()
    nodes.loc[0, "bio"] = "word " * 100_000
    assert_same(as_graph(write_frames(tmp_path, nodes, edges)), as_graph((nodes, edges)))


@pytest.mark.parametrize("name", ["edges.csv.gz", "edges.parquet"])
def test_edges_that_cannot_lie_in_files_are_refused_beyond_the_memory_limit(tmp_path, monkeypatch, name):
    rows = 2_000_000
    if name.endswith("parquet"):
        pd.DataFrame({"source": np.ones(rows, int), "target": 2}).to_parquet(tmp_path / name)
    else:
        (tmp_path / name).write_bytes(gzip.compress(b"source,target\n" + b"1,2\n" * rows))
    monkeypatch.setenv("GCL_MEMORY_GB", "0.8")
    assert as_graph(tmp_path).num_edges == 1
    with pytest.raises(GclError, match=f"Reading {name} needs more memory than the limit here, 0.8 GB"):
        as_graph(tmp_path, columns=Columns(directed=True))


def describe_queries(folder, url):
    queries = {"nodes": "select * from nodes", "edges": "select * from edges where source like 'user%' or ':a' = ''"}
    entries = {part: {"user": {"url": url, "query": query}} for part, query in queries.items()}
    folder.mkdir(exist_ok=True)
    (folder / "graph.yaml").write_text(yaml.safe_dump(entries))
    return folder


def test_a_query_is_run_again_and_cached_by_its_rows(tmp_path, run_flow, expected, monkeypatch):
    monkeypatch.setattr("gcl_core.tables.formats.database.ROWS_PER_PART", 100)
    folder = describe_queries(tmp_path / "graph", "sqlite:///shop.db")
    with pytest.raises(GclError, match=r"no file .*shop\.db"):
        as_graph(folder)
    with sqlite3.connect(folder / "shop.db") as database:
        for name, frame in zip(("nodes", "edges"), frames(), strict=True):
            frame.to_sql(name, database, index=False)
    assert_same(as_graph(folder), expected)
    assert run_flow(folder, until="dataset").computed
    assert not run_flow(folder, until="dataset").computed
    with database:
        database.execute("delete from edges where rowid = 1")
    assert run_flow(folder, until="dataset").record.findings.notes["edges"] == expected.num_edges - 1


@pytest.mark.slow
def test_a_password_reaches_the_database_and_nothing_else(
    tmp_path, postgresql, shared_servers, home, expected, monkeypatch
):
    secret = "s3cr@t/Pw0rd"
    with sqlalchemy.create_engine(postgresql).begin() as database:
        for name, frame in zip(("nodes", "edges"), frames(), strict=True):
            frame.to_sql(name, database, index=False)
        database.exec_driver_sql(f"create user reader password '{secret}'; grant select on nodes, edges to reader")
    folder = describe_queries(tmp_path / "graph", postgresql.replace("gcl@", "reader:${DB_PASSWORD}@"))
    monkeypatch.setenv("DB_PASSWORD", secret)
    assert_same(as_graph(folder), expected)

    runs = [gcl("run", folder, "--until", "dataset"), gcl("run", folder, check=False, DB_PASSWORD="wrong-Pw0rd")]
    assert "password authentication failed" in runs[1].stderr
    runs.append(gcl("run", describe_queries(folder, postgresql.replace("gcl@", f"reader:{secret}@")), check=False))
    assert "is not an address" in runs[2].stderr
    assert not any("Pw0rd" in run.stdout + run.stderr for run in runs)
    written = [file for root in (home, shared_servers.folder) for file in root.rglob("*") if file.is_file()]
    assert any(file.name == "mlflow.db" for file in written)
    assert not [file for file in written if b"Pw0rd" in file.read_bytes()]


def test_files_joined_end_to_end_repeat_their_header(tmp_path, expected):
    nodes, edges = frames()
    nodes.to_csv(tmp_path / "nodes.csv", index=False)
    halves = (part.to_csv(index=False).encode("utf-8-sig") for part in (edges[:100], edges[100:]))
    (tmp_path / "edges.csv").write_bytes(b"".join(halves))
    assert_same(as_graph(tmp_path), expected)


def test_networkxs_own_edge_list(tmp_path):
    nx.write_edgelist(network := nx.karate_club_graph(), tmp_path / "club.edgelist")
    assert (
        as_graph(tmp_path / "club.edgelist").adjacency != as_graph(nx.to_pandas_edgelist(network)).adjacency
    ).nnz == 0


@pytest.mark.parametrize(
    ("entry", "options", "error"),
    [
        ({"sheet": "edges"}, {}, "is not a workbook"),
        ({"source": "source"}, {"source": "payer"}, "No table takes 'payer' as its source"),
        ({}, {"node_type": "user"}, "names its own types"),
        ({"time": "step", "kinds": {"step": "ignore"}}, {}, "cannot be both ignored and the time"),
        ({"time": "step", "weight": "step"}, {}, "cannot be both the weight and the time"),
        ({"target": "source"}, {}, "cannot be both the source and the target"),
    ],
)
def test_an_option_that_cannot_hold_is_refused(tmp_path, entry, options, error):
    (tmp_path / "edges.csv").write_text("source,target,step\n1,2,5\n2,3,6\n")
    (tmp_path / "graph.yaml").write_text(yaml.safe_dump({"edges": {"knows": {"file": "edges.csv", **entry}}}))
    with pytest.raises(GclError, match=error):
        as_graph(tmp_path, columns=Columns(**options))


def test_a_column_called_weight_can_be_the_time(tmp_path):
    (tmp_path / "edges.txt").write_text("1 2 5\n2 3 6\n")
    edge_type = as_graph(tmp_path, columns=Columns(time="weight")).spec.edges["edges"]
    assert (edge_type.time, edge_type.weight) == ("weight", None)


def test_a_query_without_rows_says_so(tmp_path):
    sqlite3.connect(tmp_path / "shop.db").execute("create table paid (source, target)").connection.close()
    entry = {"url": "sqlite:///shop.db", "query": "select * from paid"}
    (tmp_path / "graph.yaml").write_text(yaml.safe_dump({"edges": {"paid": entry}}))
    with pytest.raises(GclError, match="no rows in the query"):
        as_graph(tmp_path)
