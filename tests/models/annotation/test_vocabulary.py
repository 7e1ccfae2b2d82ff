import pytest
from cell_types import QUICK, planted_markers, simulate_types
from comparing import refuses

import sctree
from sctree import get, tl

# Like the Cell Ontology: chains of terms with one child, and a term with two parents.
PARENTS = {
    "cell": [],
    "native cell": ["cell"],
    "leukocyte": ["native cell"],
    "lymphocyte": ["leukocyte"],
    "B lineage": ["lymphocyte"],
    "B cell": ["B lineage"],
    "T cell": ["lymphocyte"],
    "alpha-beta T cell": ["T cell"],
    "CD4-positive T cell": ["alpha-beta T cell"],
    "CD8-positive T cell": ["alpha-beta T cell"],
    "myeloid leukocyte": ["leukocyte"],
    "phagocyte": ["native cell"],
    "monocyte": ["myeloid leukocyte", "phagocyte"],
    "dendritic cell": ["myeloid leukocyte"],
}
IDS = {name: f"CL:{number:07d}" for number, name in enumerate(PARENTS)}
TERMS = {
    "B": IDS["B cell"],
    "CD4": "CD4-positive T cell",
    "CD8": "CD8-positive T cell",
    "DC": "dendritic cell",
    "mono": "monocyte",
}


@pytest.fixture(scope="module")
def ontology(tmp_path_factory):
    path = tmp_path_factory.mktemp("ontology") / "terms.obo"
    stanzas = [
        f"[Term]\nid: {IDS[name]}\nname: {name}\n" + "".join(f"is_a: {IDS[parent]}\n" for parent in parents)
        for name, parents in PARENTS.items()
    ]
    path.write_text("\n".join(["format-version: 1.2\n", *stanzas]))
    return sctree.Ontology(path)


def annotate(ontology, label_terms, labels_key="truth", **arguments):
    adata = simulate_types(150)
    adata.obs["term_id"] = adata.obs["truth"].map(TERMS)
    tl.annotate(adata, labels_key, ontology=ontology, label_terms=label_terms, options=QUICK, **arguments)
    assert (adata.obs["annotation"].astype(str) == adata.obs["truth"]).mean() > 0.9
    return adata


@pytest.fixture(scope="module")
def annotated(ontology):
    return annotate(ontology, TERMS)


def test_results_keep_the_users_spelling_and_the_terms_ids(annotated, reopen):
    terms = get.ontology(reopen(annotated))
    assert terms.match(["B cell", IDS["B cell"], "monocyte"]) == ["B", "B", "mono"]
    assert terms.parents("mono") == ["myeloid leukocyte", "phagocyte"]


def test_terms_can_come_from_a_column_and_serve_markers(ontology, annotated):
    assert get.ontology(annotate(ontology, "term_id")) == get.ontology(annotated)
    markers = {name: planted_markers()[name] for name in TERMS}
    assert get.ontology(annotate(ontology, TERMS, None, markers=markers)) == get.ontology(annotated)


def test_labels_that_share_a_term_become_its_subtypes(ontology):
    terms = get.ontology(annotate(ontology, TERMS | {"CD4": "T cell", "CD8": "T cell"}))
    assert terms.children("T cell") == ["CD4", "CD8"]


def test_a_label_may_have_the_name_of_another_term():
    hierarchy = {"cell": ["B", "CD4", "CD8", "mono"], "mono": ["classical", "DC"]}
    terms = get.ontology(annotate(hierarchy, {"mono": "classical"}))
    assert terms.parents("mono") == terms.parents("DC") == ["mono (general)"]


def test_levels_skip_the_terms_that_divide_no_cells(annotated):
    confident = annotated[annotated.obs["annotation"].astype(str) == annotated.obs["truth"]]
    assert set(get.annotation_levels(confident).itertuples(index=False)) == {
        ("lymphocyte", "B", "B"),
        ("lymphocyte", "alpha-beta T cell", "CD4"),
        ("lymphocyte", "alpha-beta T cell", "CD8"),
        ("myeloid leukocyte", "DC", "DC"),
        ("myeloid leukocyte", "mono", "mono"),
    }
    assert get.annotation_levels(confident, collapse=False).shape[1] == 6


def test_an_only_child_keeps_its_level_in_a_plain_hierarchy():
    adata = annotate({"cell": ["b", "CD4", "CD8", "DC", "mono"], "b": ["B"]}, None)
    assert get.annotation_levels(adata).shape[1] == 2
    assert get.annotation_levels(adata, collapse=True).shape[1] == 1


@pytest.mark.parametrize(
    ("label_terms", "error", "message"),
    [
        (TERMS | {"B": "B cel"}, ValueError, r"(?s)values of `label_terms`.*Did you mean 'B cell'"),
        ({"B": "B cell"}, ValueError, r"(?s)labels in adata.obs\['truth'\].*'CD4'"),
        ({"B cell": "B"}, KeyError, "keys of `label_terms`"),
        ("label", ValueError, "several terms for the labels"),
        (["B"], TypeError, "must be a dict"),
    ],
)
def test_refusals(ontology, label_terms, error, message):
    adata = simulate_types(60)
    with refuses(adata, error, message):
        tl.annotate(adata, "truth", ontology=ontology, label_terms=label_terms)
