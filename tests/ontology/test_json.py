import json

import pytest

from sctree import Ontology

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
OBO = "http://purl.obolibrary.org/obo/"


@pytest.fixture
def read(tmp_path):
    def write_and_read(content):
        (tmp_path / "types.json").write_text(content if isinstance(content, str) else json.dumps(content))
        return Ontology(tmp_path / "types.json")

    return write_and_read


def edges(ontology):
    return set(ontology.to_networkx().edges)


@pytest.mark.parametrize(
    "content",
    [
        {"name": "top", "children": [{"name": "T", "size": 3, "children": ["CD4"]}, {"name": "B", "children": None}]},
        [{"id": 0, "label": "top", "children": [1, "B"]}, {"id": 1, "label": "T", "children": ["CD4"]}],
        [{"name": "T", "parent": "top"}, {"name": "B", "parent": "top"}, {"name": "CD4", "parent": "T"}],
        [{"parent": "top", "children": ["T", "B"]}, {"parent": "T", "children": ["CD4"]}],
        [{"name": n, "parents": p} for n, p in {"top": [], "T": ["top"], "B": ["top"], "CD4": ["T"]}.items()],
        [{"level_1": "top", "level_2": "T", "level_3": "CD4"}, {"level_1": "top", "level_2": "B"}],
        {"top": [{"T": ["CD4"]}, "B"]},
    ],
)
def test_every_shape_gives_the_same_ontology(read, content):
    assert edges(read(content)) == {("top", "T"), ("top", "B"), ("T", "CD4")}


def test_obo_graphs(read):
    synonyms = [{"pred": "hasExactSynonym", "val": "TC"}, {"pred": "hasBroadSynonym", "val": "lymphocyte"}]
    retired = {"deprecated": True, "basicPropertyValues": [{"pred": OBO + "IAO_0100001", "val": OBO + "XO_2"}]}
    nodes = [
        {"id": OBO + "UP_1", "lbl": "entity", "type": "CLASS"},
        {"id": OBO + "XO_1", "lbl": "cell", "type": "CLASS"},
        {"id": OBO + "XO_2", "lbl": "T cell", "type": "CLASS", "meta": {"synonyms": synonyms}},
        {"id": OBO + "XO_3", "lbl": "obsolete helper", "type": "CLASS", "meta": retired},
        {"id": OBO + "XO_4", "lbl": "develops from", "type": "PROPERTY"},
    ]
    triples = [("XO_1", "is_a", "UP_1"), ("XO_2", "is_a", "XO_1"), ("XO_1", OBO + "XO_4", "XO_2")]
    links = [{"sub": OBO + child, "pred": kind, "obj": OBO + parent} for child, kind, parent in triples]
    content = {"graphs": [{"id": OBO + "xo.json", "nodes": nodes, "edges": links}]}
    ontology = read(content)
    assert ontology == Ontology(content)
    assert edges(ontology) == {("cell", "T cell")}
    assert ontology.match(["XO:2", "TC"]) == ["T cell", "T cell"]
    with pytest.raises(ValueError, match="broad"):
        ontology.match(["lymphocyte"])
    with pytest.raises(ValueError, match=r"obsolete; use XO:2 \(T cell\)"):
        ontology.match(["helper"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"T": {"parent": "top"}, "B": {"parent": "top"}}, "'parent' seems to name a field"),
        (
            {"nodes": [{"id": "a"}, {"id": "b"}], "links": [{"source": "a", "target": "b"}]},
            "'nodes' seems to name a field",
        ),
        ({"graphs": [{"nodes": [{"lbl": "cell"}]}]}, "incomplete: 'nodes' must list objects, each with 'id'"),
        ({"graphs": [{"nodes": ["cell"]}]}, "'nodes' must list"),
        ({"graphs": [{"nodes": 3}]}, "'nodes' must list"),
        ({"graphs": [{"nodes": []}, "import"]}, "'nodes' must list"),
        ({"graphs": [{"nodes": [], "edges": [{"sub": "a", "pred": "is_a"}]}]}, "'edges' must list"),
        ({"graphs": [{"nodes": [{"id": "a", "meta": "text"}]}]}, "'synonyms' must list"),
        ({"graphs": [{"nodes": [{"id": "a", "meta": {"synonyms": ["b"]}}]}]}, "'synonyms' must list"),
        ({"graphs": [{"nodes": [{"id": "a", "meta": {"basicPropertyValues": [{}]}}]}]}, "each with 'pred'"),
        ('{"T": ["CD4"], "T": ["CD8"]}', "'T' occurs twice"),
        ([{"gene": "CD3D", "type": "T"}], "neither a 'parent' nor"),
        ({"parent": ["top", "top"], "child": ["T", "B"]}, "'parent' seems"),
        ({"T": {"kids": ["CD4"]}, "B": {"kids": ["naive"]}}, "'kids' seems"),
        ({"top": {"T": 120, "B": 30}}, "'T' seems"),
        (["T", "B"], "does not describe a hierarchy"),
        ({"name": "top", "children": [{"size": 3}]}, "needs a name"),
    ],
)
def test_other_shapes_are_refused(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_a_fault_in_the_reader_is_not_blamed_on_the_file(read, monkeypatch):
    monkeypatch.setattr("sctree._ontology.readers.obo._PROPERTIES", None)
    with pytest.raises(AttributeError):
        read({"graphs": [{"nodes": [{"id": "a", "meta": {"synonyms": [{"val": "b"}]}}]}]})


def test_a_type_under_two_parents_and_numbered_clusters_are_accepted():
    assert Ontology({"T": {"NKT": ["a"]}, "NK": {"NKT": {}}}).parents("NKT") == ["NK", "T"]
    assert Ontology({"T": [1, 2]}) == Ontology({1: "T", 2: "T"})
