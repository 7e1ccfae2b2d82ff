"""Cells that a reference does not explain, and the reference grown by them."""

from functools import partial

import numpy as np
import pytest
from cell_types import PARENTS, QUICK, simulate_types
from comparing import assert_same, refuses

from sctree import datasets, get, pl, tl
from sctree._results.tree import fitted_input, read_tree
from sctree._train.runtime import SERIAL

pytestmark = pytest.mark.filterwarnings("ignore:.*unlike all cells of the reference")
KNOWN = ["CD4", "DC", "mono"]


def cells(seed, types=None, **arguments):
    adata = simulate_types(500, seed=seed, **arguments)
    return adata if types is None else adata[adata.obs["truth"].isin(types)].copy()


def share(query, column, kind, answer):
    return (query.obs[column][query.obs["truth"] == kind] == answer).mean()


@pytest.fixture(scope="module")
def reference():
    """Without B and CD8 cells."""
    adata = cells(0, KNOWN)
    tl.hdtree(adata, groupby="truth", n_steps=60)
    tl.cut(adata, n_clusters=2, key_added="coarse")
    tl.annotate(adata, "truth", ontology=PARENTS, options=QUICK, max_error=0.1)
    adata.uns["hdtree_colors"] = ["#010101", "#020202", "#030303"]
    tl.poincare(adata, use_rep="X_hdtree", n_steps=5)
    return get.reference(adata)


@pytest.fixture(scope="module")
def query(reference):
    adata = tl.ingest(cells(1), reference, copy=True)
    tl.novel_types(adata)
    return adata


def group_of(query, kind):
    return query.obs["annotation_novel_type"][query.obs["truth"] == kind].mode()[0]


@pytest.fixture(scope="module")
def grown(reference, query):
    return tl.extend(reference, query, {group_of(query, kind): kind for kind in ("B", "CD8")}, parents={"CD8": "T"})


@pytest.mark.parametrize("types", [["B"], ["B", *KNOWN]])
def test_unexplained_cells_get_no_cluster_and_no_type(reference, types):
    query = cells(2, types)
    with pytest.warns(UserWarning, match=rf"of {query.n_obs} cells \(\d+.\d%\) are unlike all cells"):
        tl.ingest(query, reference)
    is_new = (query.obs["truth"] == "B").to_numpy()
    has_none = query.obs["hdtree"].isna().to_numpy()
    assert (has_none == is_new).mean() > 0.97
    assert (query.obs["hdtree_confidence"][has_none] == 0).all()
    assert (query.obsm["hdtree_path"][has_none] == -1).all()
    assert (query.obs["annotation_confidence"][is_new] == 0).mean() > 0.97
    assert tl.ingest(cells(2, types), reference, assign_all=True, copy=True).obs["hdtree"].notna().all()


def test_a_shift_that_all_types_share_is_no_novelty(reference):
    query = tl.ingest(cells(2, KNOWN, batch_effect=0.4), reference, copy=True)
    for column in ("hdtree", "annotation"):
        assert min(share(query, column, kind, kind) for kind in KNOWN) > 0.93


def test_a_query_with_unexplained_cells_can_be_read_cut_and_edited(query, reopen):
    query = reopen(query)
    has_none = query.obs["hdtree"].isna()
    assert get.tree(query).nodes[0]["n_cells"] == (~has_none).sum() < query.n_obs
    assert pl.tree(query, color="truth", return_fig=True).axes[0].has_data()
    tl.markers(query)
    tl.cut(query, n_clusters=1, key_added="one")
    tl.merge(query, ["DC", "mono"], name="myeloid")
    for column in ("one", "hdtree"):
        assert query.obs[column].isna().equals(has_none)


def test_unexplained_cells_enter_no_statistic_of_the_tree(query):
    questions = [
        get.markers,
        partial(get.markers, against="rest"),
        partial(get.composition, groupby="half", normalize="sample"),
        lambda adata: get.pseudobulk(adata, sample_key="half", nodes=0).to_df(),
        lambda adata: get.nodes(tl.split(adata, 0, copy=True)).loc[[0], ["n_cells"]],
    ]
    query = query.copy()
    query.obs["half"] = np.arange(query.n_obs) % 2
    whole, explained = (tl.markers(adata, copy=True) for adata in (query, query[query.obs["hdtree"].notna()]))
    for question in questions:
        assert_same(question(whole), question(explained))
    with pytest.raises(ValueError, match="unlike the reference"):
        get.path(query[query.obs["hdtree"].isna() == (query.obs["truth"] == "B")], "B", "DC", groupby="truth")


def test_new_types_are_recognised_and_known_ones_keep_their_answers(reference, grown, reopen):
    later = tl.ingest(cells(3), reopen(grown), copy=True)
    for column in ("hdtree", "annotation"):
        assert min(share(later, column, kind, kind) for kind in ("B", "CD8")) > 0.95
    assert later.obs["hdtree_confidence"].median() > 0.9
    np.testing.assert_allclose(get.posterior(later).sum(axis=1), 1, atol=1e-4)
    assert {"#010101", "#020202", "#030303"} < set(later.uns["hdtree_colors"])
    assert get.ontology(grown).children("T") == ["CD4", "CD8"]
    assert get.novel_types(tl.novel_types(later, copy=True)).empty
    tree = get.tree(later)
    node = {name: node for node, name in tree.nodes(data="cluster")}
    assert list(tree.predecessors(node["CD8"])) == list(tree.predecessors(node["CD4"]))
    assert later.obs["coarse"].notna().all()

    before, after = (tl.ingest(cells(3, KNOWN), one, copy=True) for one in (reference, grown))
    for column in ("hdtree", "annotation"):
        assert (before.obs[column].astype(str) == after.obs[column].astype(str)).mean() > 0.99
    np.testing.assert_allclose(before.obsm["X_poincare"], after.obsm["X_poincare"])


@pytest.mark.parametrize("name", ["0", "mono"])
def test_a_tree_of_one_cluster_gains_a_second(name):
    reference, query = cells(0, ["mono"]), cells(1, ["mono", "B"])
    tl.hdtree(reference, n_clusters=1, n_steps=20)
    tl.rename_clusters(reference, {"0": name})
    tl.ingest(query, tl.extend(reference, query, {"B": "B"}, groupby="truth"))
    assert min(share(query, "hdtree", "B", "B"), share(query, "hdtree", "mono", name)) > 0.95


def test_an_extended_reference_has_a_taxonomy(grown):
    assert set(get.taxonomy(grown).index) == {*KNOWN, "B", "CD8"}


def test_a_query_without_any_cluster_has_no_dendrogram(query):
    with pytest.raises(ValueError, match="unlike the reference"):
        tl.dendrogram(tl.ingest(query[query.obs["truth"] == "B"].copy(), get.reference(query), copy=True))


def test_a_reference_grows_in_steps_and_its_new_clusters_can_be_edited(reference, query):
    before = reference.copy(), query.copy()
    first = tl.extend(reference, query, {"CD8": "CD8"}, groupby="truth")
    second = tl.extend(first, query, {group_of(query, "B"): "B"})
    assert_same(before[0], reference)
    assert_same(before[1], query)
    later = tl.ingest(cells(3), second, copy=True)
    for column in ("hdtree", "annotation"):
        assert (later.obs[column].astype(str) == later.obs["truth"].astype(str)).mean() > 0.95
    tl.merge(later, ["CD4", "CD8"], name="T")
    tl.split(later, "B", n_clusters=2)
    again = tl.ingest(cells(3), later, key="hdtree", copy=True)
    assert again.obs["hdtree"].tolist() == later.obs["hdtree"].tolist()


def test_a_query_that_was_mapped_before_gets_the_new_answers(query, grown):
    again = tl.ingest(query, grown, copy=True)
    assert share(again, "annotation", "B", "B") > 0.95
    assert share(again, "hdtree", "B", "B") > 0.95


def test_unexplained_and_added_cells_get_no_pseudotime_and_the_others_keep_theirs(recwarn):
    adata = datasets.simulate_tree(900, n_genes=200, n_tips=2)
    reference, query = adata[:600].copy(), adata[600:].copy()
    tl.hdtree(reference, n_clusters=4, n_steps=60)
    tl.lineage(reference, "B0", groupby="branch")
    is_new = np.arange(query.n_obs) < 60
    counts = query.to_df().to_numpy()
    counts[is_new] = np.random.default_rng(0).poisson(counts.mean(0)[::-1], (60, 200))
    query.X = counts
    query.obs["kind"] = np.where(is_new, "new", "known")
    grown = tl.extend(reference, query, {"new": "new"}, groupby="kind")
    before, after = (tl.ingest(query, one, copy=True).obs for one in (reference, grown))
    assert before["hdtree"][is_new].isna().all()
    assert (after["hdtree"][is_new] == "new").all()
    for obs in (before, after):
        assert (obs["lineage_pseudotime"].isna() == is_new).mean() > 0.98
    assert np.isclose(before["lineage_pseudotime"], after["lineage_pseudotime"], equal_nan=True).mean() > 0.98
    assert not [found for found in recwarn if "no credible connection" in str(found.message)]


@pytest.mark.parametrize("assign_all", [False, True])
def test_a_query_of_small_new_batches_can_be_split(assign_all):
    adata = datasets.simulate_tree(500, n_genes=200, n_tips=2)
    adata.obs["donor"] = [f"d{cell % 10 + 10 * (cell >= 300)}" for cell in range(500)]
    reference, query = adata[:300].copy(), adata[300:].copy()
    counts = query.to_df().to_numpy(copy=True)
    counts[:40] = np.random.default_rng(0).poisson(counts.mean(0)[::-1], (40, 200))
    query.layers["counts"] = counts
    tl.hdtree(reference, batch_key="donor", n_clusters=3, n_steps=40)
    tl.ingest(query, reference, layer="counts", assign_all=assign_all)
    model = get.model(query)
    points, features = fitted_input(query, "hdtree", read_tree(query, "hdtree").entry, model, SERIAL)
    np.testing.assert_allclose(model.encode(points, features), query.obsm["X_hdtree"], atol=1e-3)
    before = query.obs["hdtree"].value_counts()
    tl.split(query, before.index[0], n_clusters=2)
    assert query.obs["hdtree"].nunique() == (before > 0).sum() + 1


def test_costs_of_the_users_own_cover_the_new_terms(reference, query):
    costly = tl.reannotate(query, risk=2 * get.ontology(query).distance_matrix(), copy=True)
    grown = tl.extend(costly, query, {group_of(query, "CD8"): "CD8"}, parents={"CD8": "T"}, key="annotation")
    np.testing.assert_array_equal(
        grown.uns["annotation"]["decision"]["risk"], 2 * get.ontology(grown).distance_matrix()
    )


@pytest.mark.parametrize(
    ("names", "arguments", "error", "message"),
    [
        ({"novel 9": "x"}, {}, KeyError, "'novel 9'"),
        ({"novel 1": "CD4"}, {}, ValueError, "has 'CD4'"),
        ({"novel 1": "x"}, {"parents": {"x": "neuron"}}, (KeyError, ValueError), "neuron"),
        ({"novel 1": "x"}, {"parents": {"y": "T"}}, KeyError, "'y'"),
        ({"novel 1": ""}, {}, TypeError, "give each group a name"),
        ({}, {}, ValueError, "nothing to add"),
        ({"novel 1": "x"}, {"groupby": "group"}, KeyError, "'group'"),
    ],
)
def test_bad_arguments_are_refused(reference, query, names, arguments, error, message):
    with refuses(query, error, message):
        tl.extend(reference, query, names, **arguments)


def test_a_query_needs_groups_of_ten_cells(reference, query):
    with pytest.raises(KeyError, match="novel_types"):
        tl.extend(reference, cells(1), {"novel 1": "x"})
    with pytest.raises(ValueError, match="at least 10 cells; 'x' has 4"):
        tl.extend(reference, query[:20], {"B": "x"}, groupby="truth")
