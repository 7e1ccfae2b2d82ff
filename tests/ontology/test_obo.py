import pytest

from sctree import Ontology
from sctree._ontology.ontology import ontology_from_entry, ontology_to_entry

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def term(id_, name, *lines):
    return "\n".join(["", "[Term]", f"id: {id_}", f"name: {name}", *lines, ""])


BASE = "ontology: xo\n" + term("XO:1", "cell") + term("XO:2", "T cell", 'synonym: "TC" EXACT []', "is_a: XO:1")


@pytest.fixture
def read(tmp_path):
    def write_and_read(text):
        (tmp_path / "cells.obo").write_text(text)
        return Ontology(tmp_path / "cells.obo")

    return write_and_read


def edges(ontology):
    return set(ontology.to_networkx().edges)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("ontology: xo\n", ""),
        ("\n\n", "\n"),
        ("\n", "\n\n  "),
        ("[Term]", "! a remark\n[Term] ! another"),
        ("is_a: XO:1", "is_a:XO:1!cell"),
        ("is_a: XO:1", 'is_a: XO:1{source="a"}'),
        ("is_a: XO:1", 'is_a: XO:1 {note="} ! {", n=1} ! cell {x}'),
        ("is_a: XO:1", r"is_a: XO\:1"),
        ("is_a: XO:1", "comment: see C:\\\nis_a: XO:1"),
        ("is_a: XO:1", "intersection_of: XO:1\nintersection_of: capable_of GO:1"),
        ("is_a: XO:1", "[Term]\nid: XO:2\nis_a: XO:1"),
        ("is_a: XO:1", "is_a: XO:1\ncolour: red\n[Annotation]\nid: A:1\nis_a: XO:2\n[Instance]\nid: XO:9"),
        ("is_a: XO:1", "is_a: XO:1\nis_a: UP:1"),
        ("T cell", "T \\\ncell"),
        ("T cell", r"T\Wcell"),
        ('synonym: "TC" EXACT []', 'exact_synonym: "TC" []'),
        ("EXACT []", 'EXACT abbreviation [A:1 "a ! b"] {n=1}'),
    ],
)
def test_what_the_format_allows(read, old, new):
    ontology = read(BASE.replace(old, new))
    assert edges(ontology) == {("cell", "T cell")}
    assert ontology.match(["TC"]) == ["T cell"]


def test_marks_that_are_quoted_or_escaped_stay(read):
    ontology = read(BASE + term("XO:3", r"B\! \{a=b\}", r'synonym: "5\" ! {x=1}" EXACT []', "is_a: XO:1"))
    assert ontology.match(['5" ! {x=1}']) == ["B! {a=b}"]


def test_one_id_for_two_names_is_refused(read):
    with pytest.raises(ValueError, match="'XO:2' names both 'T cell' and 'B cell'"):
        read(BASE + term("XO:2", "B cell"))


@pytest.mark.parametrize("links", [["XO:22"], ["XO:1", "XO:22"], ["XO:4"], ["CL:1"]])
def test_a_link_to_an_unknown_or_obsolete_id_is_reported(read, links):
    retired = term("XO:4", "old", "is_obsolete: true")
    with pytest.warns(UserWarning, match=f"no current term.*'B cell is_a {links[-1]}'"):
        read(BASE + retired + term("XO:3", "B cell", *(f"is_a: {link}" for link in links)))


def test_an_extension_keeps_the_cell_types_above_its_terms(read):
    imported = term("UP:1", "entity") + term("CL:2", "neuron", "is_a: CL:1") + term("CL:3", "glia", "is_a: CL:1")
    own = term("XO:1", "L5 IT", "is_a: CL:2")
    ontology = read("ontology: xo\n" + imported + term("CL:1", "cell", "is_a: UP:1") + own)
    assert edges(ontology) == {("cell", "neuron"), ("neuron", "L5 IT")}


def test_without_a_term_for_cell_all_ancestors_stay(read):
    imported = term("UP:1", "entity") + term("FB:1", "neuron", "is_a: UP:1")
    own = term("XO:1", "a", "is_a: FB:1") + term("XO:2", "b", "is_a: FB:1") + term("XO:3", "c", "is_a: UP:1")
    ontology = read("ontology: xo\n" + imported + own)
    assert edges(ontology) == {("entity", "neuron"), ("entity", "c"), ("neuron", "a"), ("neuron", "b")}


@pytest.mark.parametrize("scope", ["BROAD", "RELATED", ""])
def test_an_inexact_synonym_is_refused_until_it_is_confirmed(read, scope):
    whole = read(BASE.replace("EXACT", scope))
    for ontology in (whole, ontology_from_entry(ontology_to_entry(whole.restrict(["T cell"])))):
        assert "tc" not in ontology
        with pytest.raises(ValueError, match=r"(?s)'tc' is only a broad or related synonym of 'T cell'.*label_terms"):
            ontology.match(["tc"])
    assert whole.attach(synonyms={"TC": "cell"}).match(["tc"]) == ["cell"]


def test_a_narrow_synonym_is_matched(read):
    small = read(BASE.replace("EXACT", "NARROW")).restrict(["TC"])
    assert ontology_from_entry(ontology_to_entry(small)).match(["TC"]) == ["T cell"]
