import json

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from sctree import Ontology
from sctree._ontology.ontology import ontology_from_entry, ontology_to_entry

EDGES = {("immune", "B cell"), ("immune", "T cell"), ("T cell", "CD4+/CD25 T"), ("T cell", "CD8 T")}
OBO = """format-version: 1.2
ontology: xo

[Term]
id: XO:0000001
name: cell
is_a: UP:0000001 ! material entity

[Term]
id: UP:0000001
name: material entity

[Term]
id: XO:0000002
name: lymphocyte
is_a: XO:0000001 ! cell
[Term]
id: XO:0000003
name: motile cell
is_a: XO:0000001

[Term]
id: XO:0000004
name: T cell
alt_id: XO:0000044
synonym: "T lymphocyte" EXACT []
synonym: "TC" EXACT []
synonym: "lymphocyte" BROAD []
is_a: XO:0000002 {source="someone"} ! lymphocyte
is_a: XO:0000003
relationship: develops_from XO:0000005

[Term]
id: XO:0000005
name: thymocyte
synonym: "TC" EXACT []
is_a: XO:0000002

[Term]
id: XO:0000006
name: obsolete helper cell
is_obsolete: true
replaced_by: XO:0000004

[Typedef]
id: develops_from
"""


def edges(source):
    return set(Ontology(source).to_networkx().edges)


def obo(folder, text=OBO):
    (folder / "cells.obo").write_text(text)
    return Ontology(folder / "cells.obo")


def random_dag(seed, n_terms=14):
    rng = np.random.default_rng(seed)
    links = [(f"t{up}", f"t{term}") for term in range(1, n_terms) for up in rng.integers(term, size=rng.integers(1, 3))]
    return nx.DiGraph(links)


@pytest.mark.parametrize(
    "source",
    [
        {"immune": ["T cell", "B cell"], "T cell": ["CD8 T", "CD4+/CD25 T"]},
        {"immune": {"B cell": {}, "T cell": ["CD4+/CD25 T", "CD8 T"]}},
        {"immune": None} | {child: parent for parent, child in EDGES},
        nx.DiGraph(EDGES),
        pd.DataFrame(sorted(EDGES), columns=["parent", "child"]),
        pd.DataFrame(sorted(EDGES), columns=["parent", "child"]).set_index("child"),
        "(B cell, (CD4+/CD25 T, CD8 T)T cell)immune;",
        "('B cell':1.5,(('CD4+/CD25 T':2e-3),'CD8 T'[a remark])'T cell':0)immune;",
    ],
)
def test_every_form_gives_the_same_ontology(source):
    assert edges(source) == EDGES
    assert Ontology(source).names == ["immune", "B cell", "T cell", "CD4+/CD25 T", "CD8 T"]
    assert Ontology(source).is_tree


def test_json_and_newick_files(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps({child: parent for parent, child in EDGES}))
    (tmp_path / "a.nwk").write_text("(B cell,\r\n (CD4+/CD25 T, CD8 T)T cell)immune", encoding="utf-16")
    assert edges(tmp_path / "a.json") == edges(str(tmp_path / "a.nwk")) == EDGES


def test_obs_columns_may_have_gaps_and_repeats():
    obs = pd.DataFrame({"major": ["T", "T", "T", "B", "NK"], "minor": ["CD4", "CD8", None, "B", "(none)"]})
    found = Ontology.from_obs(obs.astype("category"), ["major", "minor"])
    assert edges(found) == {("cell", "T"), ("cell", "B"), ("cell", "NK"), ("T", "CD4"), ("T", "CD8")}
    with pytest.raises(ValueError, match="fine to coarse"):
        Ontology.from_obs(obs.dropna().assign(major=list("TTBB")), ["minor", "major"])


def test_obo_keeps_its_own_current_terms_and_only_is_a_links(tmp_path):
    ontology = obo(tmp_path)
    assert ontology.root == "cell"
    assert set(ontology) == {"cell", "lymphocyte", "motile cell", "T cell", "thymocyte"}
    assert ontology.parents("T cell") == ["lymphocyte", "motile cell"]
    assert ontology.descendants("lymphocyte") == ["thymocyte", "T cell"]
    assert not ontology.is_tree


def test_labels_match_by_id_name_and_synonym(tmp_path):
    labels = ["XO:0000004", "xo_0000004", "XO:0000044", " t  CELL", "T_cell", "T lymphocyte"]
    assert obo(tmp_path).match([*labels, "Lymphocyte"]) == ["T cell"] * 6 + ["lymphocyte"]


def test_one_error_lists_every_faulty_label(tmp_path):
    with pytest.raises(ValueError, match="do not all match") as error:
        obo(tmp_path).match(["thymocite", "TC", "XO:0000006", "helper cell", "zzz", "T cell"])
    assert str(error.value).splitlines()[1:-1] == [
        "  'thymocite' is not in the ontology. Did you mean 'thymocyte' or 'T cell' or 'lymphocyte'?",
        "  'TC' is ambiguous: it could be 'T cell' (id XO:0000004) or 'thymocyte' (id XO:0000005).",
        "  'XO:0000006' is obsolete; use XO:0000004 (T cell).",
        "  'helper cell' is obsolete; use XO:0000004 (T cell).",
        "  'zzz' is not in the ontology.",
    ]


def test_terms_that_share_a_name_need_their_id(tmp_path):
    ontology = obo(tmp_path, OBO.replace("name: thymocyte", "name: T cell"))
    assert ontology.match(["XO:0000005"]) == ["T cell (XO:0000005)"]
    with pytest.raises(ValueError, match="'T cell' is ambiguous"):
        ontology.match(["T cell"])


def test_attach_adds_terms_and_synonyms_to_a_copy(tmp_path):
    ontology = obo(tmp_path)
    grown = ontology.attach({"mine": "T lymphocyte", "finer": ["mine", "thymocyte"]}, synonyms={"TC": "mine"})
    assert grown.parents("finer") == ["thymocyte", "mine"]
    assert grown.match(["tc"]) == ["mine"]
    assert "mine" not in ontology
    with pytest.raises(ValueError, match="names of their own"):
        ontology.attach({"T cell": "cell"})
    with pytest.raises(ValueError, match="Did you mean 'thymocyte'"):
        ontology.attach({"mine": "thymocytes"})


def test_restrict_keeps_every_ancestor_and_resolves_no_ambiguity(tmp_path):
    small = obo(tmp_path).restrict(["T lymphocyte"])
    assert small.names == ["cell", "lymphocyte", "motile cell", "T cell"]
    assert "T lymphocyte" in small
    assert "TC" not in small


def test_stray_top_terms_leave_no_trace_after_restrict(tmp_path):
    whole = obo(tmp_path, OBO + "\n[Term]\nid: XO:0000009\nname: round nucleus\n")
    assert whole.children(whole.root) == ["cell", "round nucleus"]
    assert whole.restrict(["T cell"]) == obo(tmp_path).restrict(["T cell"])


def test_entry_round_trip(tmp_path):
    restored = ontology_from_entry(ontology_to_entry(obo(tmp_path)))
    assert restored == obo(tmp_path)
    assert restored.match(["T lymphocyte", "XO:0000005"]) == ["T cell", "thymocyte"]


@pytest.mark.parametrize("seed", range(8))
def test_matrices_agree_with_networkx(seed):
    graph = random_dag(seed)
    ontology, down = Ontology(graph), dict(nx.all_pairs_shortest_path_length(graph))
    above, distance = ontology.ancestor_matrix(), ontology.distance_matrix()
    assert not np.tril(above, -1).any()
    for a in graph:
        for b in graph:
            assert above.loc[a, b] == (b in down[a])
            assert distance.loc[a, b] == min(to[a] + to[b] for to in down.values() if a in to and b in to)
    assert Ontology(nx.DiGraph(list(graph.edges)[::-1])).names == ontology.names


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ({"top": ["a"], "a": ["b"], "b": ["c"], "c": ["a"]}, ValueError, "cycle: '(a|b|c)' -> '.' -> '.' -> '\\1'"),
        ({"a": "b", "b": "a"}, ValueError, "cycle"),
        (nx.DiGraph([("a", "a")]), ValueError, "cycle: 'a' -> 'a'"),
        ({"a": ["b"], "c": "a"}, ValueError, "dict is ambiguous"),
        ({"B": ["top"], "T": ["top"], "NK": ["top"]}, ValueError, "single leaf"),
        ({}, ValueError, "no terms"),
        ("((a,b)x,(a,c)y);", ValueError, "same name.*'a'"),
        ("((a,b)x,c;", ValueError, "brackets"),
        ("(a,'b)c;", ValueError, "not closed"),
        ("(CL:x,b)c;", ValueError, "single quotes"),
        ("(" * 5000 + "a" + ")" * 5000 + ";", ValueError, "limit on depth"),
        (nx.path_graph(102, nx.DiGraph), ValueError, "more than 100 levels"),
        (nx.path_graph(3), TypeError, "nx.DiGraph"),
        (7, TypeError, "not int"),
        ("no such file.csv", FileNotFoundError, "no such file.csv"),
        ("cell_type", ValueError, "pass a list of its columns"),
    ],
    ids=lambda value: str(value)[:20] if isinstance(value, str) else "",
)
def test_refusals(source, error, message):
    with pytest.raises(error, match=message):
        Ontology(source)


def test_a_name_that_could_not_be_saved_is_refused():
    with pytest.raises(ValueError, match="NUL character"):
        Ontology({"top": ["a\0", "b"]})
