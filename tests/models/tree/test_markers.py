import anndata as ad
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from comparing import assert_same, refuses
from scipy import sparse
from scipy.cluster import hierarchy

import sctree
from sctree._input import blocks


@pytest.fixture
def marked(fitted):
    sctree.tl.cut(fitted, n_clusters=5)
    sctree.tl.markers(fitted)
    return fitted


def inside(adata, node):
    return (adata.obsm["hdtree_path"] == node).any(1) | (node == 0)


def logged(adata):
    adata = adata.copy()
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    return adata


def markers_of(adata, **options):
    sctree.tl.markers(adata, **options)
    return sctree.get.markers(adata)


def test_statistics_and_ranking_agree_with_numpy(marked):
    values = pd.DataFrame(logged(marked).X.toarray().astype(float), columns=marked.var_names)
    table = sctree.get.markers(marked, n_genes=10)
    assert list(table["node"].unique()) == list(sctree.get.tree(marked))[1:]
    for (node, sibling), rows in table.groupby(["node", "sibling"]):
        own, other = values[inside(marked, node)], values[inside(marked, sibling)]
        best = ((own.mean() - other.mean()) / np.sqrt((own.var() + other.var()) / 2)).nlargest(10)
        assert list(rows["gene"]) == list(best.index)
        expected = [best, own.mean(), other.mean(), (own > 0).mean(), (other > 0).mean()]
        for column, oracle in zip(["effect", "mean", "mean_sibling", "share", "share_sibling"], expected, strict=True):
            np.testing.assert_allclose(rows[column], oracle[best.index], rtol=1e-4)


@pytest.mark.parametrize(("node", "against"), [(3, "rest"), (3, "parent"), (3, "other half")])
def test_markers_against_other_cells_agree_with_numpy(marked, node, against):
    values = pd.DataFrame(logged(marked).X.toarray().astype(float), columns=marked.var_names)
    half = marked.obsm["hdtree_path"][inside(marked, node)][0, 0]
    against = {"rest": "rest", "parent": sctree.get.nodes(marked)["parent"][node], "other half": 3 - half}[against]
    own = values[inside(marked, node)]
    other = values[inside(marked, 0 if against == "rest" else against) & ~inside(marked, node)]
    best = ((own.mean() - other.mean()) / np.sqrt((own.var() + other.var()) / 2)).nlargest(7)
    table = sctree.get.markers(marked, node=node, against=against, n_genes=7)
    assert list(table["gene"]) == list(best.index)
    assert set(table["against"]) == {against}
    np.testing.assert_allclose(table["effect"], best, rtol=1e-4)
    np.testing.assert_allclose(table["share_against"], (other > 0).mean()[best.index], rtol=1e-4)


@pytest.mark.parametrize("where", ["array", "var", "var, for raw"])
def test_masked_genes_are_left_out_and_the_others_keep_their_statistics(marked, where):
    everything = markers_of(marked, n_genes=marked.n_vars)
    kept = np.arange(marked.n_vars) % 3 > 0
    expected = everything[everything["gene"].isin(marked.var_names[kept])].groupby("node", sort=False).head(5)
    if where == "var, for raw":
        marked.raw = marked.copy()
        marked = marked[:, ::-1].copy()
        kept = kept[::-1]
    marked.var["kept"] = kept
    found = markers_of(marked, n_genes=5, mask_var=kept if where == "array" else "kept")
    pd.testing.assert_frame_equal(found, expected.reset_index(drop=True))


def test_a_mask_must_select_genes(marked):
    with refuses(marked, ValueError, "selects no gene"):
        sctree.tl.markers(marked, mask_var=np.zeros(marked.n_vars, bool))
    with refuses(marked, KeyError, "kept"):
        sctree.tl.markers(marked, mask_var="kept")


def test_fold_changes_agree_with_scanpy(marked):
    sc.pp.normalize_total(marked)
    sc.pp.log1p(marked, base=2)
    marked.obs["half"] = pd.Categorical(marked.obsm["hdtree_path"][:, 0].astype(str))
    sc.tl.rank_genes_groups(marked, "half", groups=["1"], reference="2", method="t-test")
    theirs = sc.get.rank_genes_groups_df(marked, "1").set_index("names")["logfoldchanges"]
    ours = markers_of(marked).query("node == 1")
    np.testing.assert_allclose(ours["log2_fold_change"], theirs[ours["gene"]], rtol=1e-3)


def test_a_planted_gene_comes_first_and_constant_genes_never(marked):
    adata = logged(marked)
    adata.X = adata.X.toarray()
    adata.X[:, 0], adata.X[:, 1], adata.X[:, 2] = 0.7 * inside(adata, 2), 0.3, 0
    table = markers_of(adata, n_genes=1000)
    first = sctree.get.markers(adata, node=2).iloc[0]
    assert list(first[["gene", "share", "share_sibling"]]) == ["gene0", 1, 0]
    assert np.isfinite(table["effect"]).all()
    assert not table["gene"].isin(["gene1", "gene2"]).any()


@pytest.mark.parametrize(
    "convert",
    [sparse.csc_matrix, sparse.csr_array, lambda x: x.toarray().astype(int), lambda x: da.from_array(x.toarray(), 250)],
)
def test_storage_and_block_size_change_nothing(marked, convert, monkeypatch):
    expected = sctree.get.markers(marked)
    monkeypatch.setattr(blocks, "_VALUES_PER_BLOCK", 20_000)
    marked.X = convert(marked.X)
    pd.testing.assert_frame_equal(markers_of(marked), expected, rtol=1e-4)


def test_a_backed_file_is_read_about_once(marked, tmp_path, monkeypatch):
    monkeypatch.setattr("sctree._results.markers._CELLS_PER_RUN", 5)
    monkeypatch.setattr(blocks, "_VALUES_PER_BLOCK", 1500)
    adata = logged(marked)
    adata.write_h5ad(tmp_path / "cells.h5ad")
    expected, read, as_block = markers_of(adata), [], blocks._as_block
    monkeypatch.setattr(blocks, "_as_block", lambda rows, **k: read.append(rows.shape[0]) or as_block(rows, **k))
    pd.testing.assert_frame_equal(markers_of(ad.read_h5ad(tmp_path / "cells.h5ad", backed="r")), expected)
    assert sum(read) == adata.n_obs + 40 + 10  # a few runs are checked first, and one block tells the logs' base


def test_scaled_values_give_way_to_raw(marked):
    adata = logged(marked)
    adata.var["symbol"] = adata.var_names.str.upper()
    adata.raw = adata.copy()
    adata.X = sc.pp.scale(adata.X.toarray())
    expected = sctree.get.markers(marked, n_genes=3)
    sctree.tl.markers(adata, n_genes=3, gene_symbols="symbol")
    pd.testing.assert_frame_equal(sctree.get.markers(adata), expected.assign(gene=expected["gene"].str.upper()))
    scaled = markers_of(adata, n_genes=3, use_raw=False)
    np.testing.assert_allclose(scaled["effect"], expected["effect"], rtol=1e-3)
    assert scaled[["log2_fold_change", "share", "share_sibling"]].isna().all(axis=None)


def test_markers_outlive_cuts_and_ingest_but_not_a_refit(marked, counts):
    top = sctree.get.markers(marked, node=[2, 1]).drop(columns="cluster")
    sctree.tl.cut(marked, n_clusters=8)
    assert sctree.get.markers(marked)["cluster"].nunique() == 8
    sctree.tl.ingest(counts, marked)
    pd.testing.assert_frame_equal(sctree.get.markers(counts, node=[1, 2]).drop(columns="cluster"), top)
    sctree.tl.hdtree(marked, n_steps=5)
    with pytest.raises(KeyError, match=r"Call `sctree.tl.markers` first"):
        sctree.get.markers(marked)


def test_clusters_are_found_by_their_new_names(marked):
    old = marked.obs["hdtree"].cat.categories[0]
    sctree.tl.rename_clusters(marked, {old: "T/NK"})
    table = sctree.get.markers(marked, node="T/NK", n_genes=2)
    assert table[["node", "cluster"]].to_numpy().tolist() == [[int(old), "T/NK"]] * 2


def test_nodes_with_too_few_cells_get_no_markers(marked):
    few = marked[:4].copy()
    sctree.tl.markers(few)
    assert sctree.get.markers(few).empty


@pytest.mark.parametrize(("value", "match"), [(np.nan, "NaN for cell 'cell20', gene 'gene0'"), (0, "'cell20' has no")])
def test_a_bad_cell_outside_the_sampled_rows_is_named(marked, monkeypatch, value, match):
    monkeypatch.setattr("sctree._results.markers._CELLS_PER_RUN", 5)
    marked.X = marked.X.toarray()
    marked.X[20] = value
    with refuses(marked, ValueError, match):
        sctree.tl.markers(marked)


@pytest.mark.parametrize(
    ("call", "error", "match"),
    [
        (lambda a: sctree.tl.markers(a[:50]), ValueError, "view"),
        (lambda a: sctree.tl.markers(a[:0].copy()), ValueError, "no cells"),
        (lambda a: sctree.tl.markers(a, n_genes=0), ValueError, "at least 1"),
        (lambda a: sctree.tl.markers(a, layer="nope"), KeyError, "adata.layers"),
        (lambda a: sctree.get.markers(a, node=0), ValueError, "root"),
        (lambda a: sctree.get.markers(a, node=1, against=1), ValueError, "cannot be compared"),
        (lambda a: sctree.get.markers(a, against="rset"), KeyError, "neither a cluster"),
        (lambda a: sctree.get.markers(a, node=[]), ValueError, "empty"),
        (lambda a: sctree.get.markers(a, node="B cells"), KeyError, "neither a cluster"),
        (lambda a: sctree.get.composition(a, "brnch"), KeyError, "Did you mean 'branch'"),
        (lambda a: sctree.get.composition(a, "branch", normalize=True), ValueError, "'sample', 'parent'"),
        (lambda a: sctree.get.composition(a, "branch", by="cluster", normalize="parent"), ValueError, "by='node'"),
        (lambda a: sctree.tl.dendrogram(sctree.tl.cut(a, n_clusters=1, copy=True)), ValueError, "two clusters"),
    ],
)
def test_refusals(marked, call, error, match):
    with refuses(marked, error, match):
        call(marked)


def test_composition_counts_the_cells_that_are_there(marked):
    adata = marked[marked.obs["branch"] != "B1"][::-1].copy()
    adata.obs["sample"] = adata.obs["branch"].where(np.arange(adata.n_obs) > 9).cat.add_categories("unused")
    before = adata.copy()
    table = sctree.get.composition(adata, "sample")
    assert list(table.index) == list(sctree.get.tree(adata))
    assert list(table.columns) == ["B0", "B2", "B3", "B4"]
    for node, row in table.iterrows():
        assert list(row) == [((adata.obs["sample"] == name) & inside(adata, node)).sum() for name in table]
    assert_same(before, adata)


def test_composition_shares(marked):
    counts, graph = sctree.get.composition(marked, "branch"), sctree.get.tree(marked)
    pd.testing.assert_frame_equal(sctree.get.composition(marked, "branch", normalize="sample"), counts / counts.loc[0])
    of_parent = sctree.get.composition(marked, "branch", normalize="parent")
    for parent, child in graph.edges:
        np.testing.assert_allclose(of_parent.loc[child], counts.loc[child] / counts.loc[parent])


def test_composition_by_cluster_joins_merged_clusters(marked):
    first, *_, last = marked.obs["hdtree"].cat.categories
    sctree.tl.rename_clusters(marked, {first: "ends", last: "ends"})
    table = sctree.get.composition(marked, "branch", by="cluster")
    expected = pd.crosstab(marked.obs["hdtree"], marked.obs["branch"])
    assert list(table.index) == list(expected.index)
    np.testing.assert_array_equal(table, expected)


def test_the_linkage_cuts_as_the_tree_does(marked):
    sctree.tl.dendrogram(marked)
    linkage = marked.uns["dendrogram_hdtree"]["linkage"]
    for k in (2, 3, 4):
        theirs = hierarchy.fcluster(linkage, k, "maxclust")[marked.obs["hdtree"].cat.codes]
        ours = sctree.tl.cut(marked, n_clusters=k, copy=True).obs["hdtree"]
        assert len(set(zip(theirs, ours, strict=True))) == len(set(theirs)) == k


def test_scanpy_draws_its_dot_plot_in_tree_order(marked, reopen):
    order = list(marked.obs["hdtree"].cat.categories)
    marked.obs["hdtree"] = marked.obs["hdtree"].cat.reorder_categories(order[2:] + order[:2])
    sctree.tl.dendrogram(marked)
    saved = reopen(marked)
    pd.testing.assert_frame_equal(sctree.get.markers(saved), sctree.get.markers(marked))
    genes = sctree.get.markers(saved, n_genes=2).groupby("cluster", observed=True)["gene"].agg(list).to_dict()
    axes = sc.pl.dotplot(saved, genes, "hdtree", dendrogram=True, show=False)["mainplot_ax"]
    assert [label.get_text() for label in axes.get_yticklabels()] == order
    assert [label.get_text() for label in axes.get_xticklabels()] == [gene for name in order for gene in genes[name]]


def test_the_dendrogram_follows_merges_and_subsets_and_goes_with_its_cut(marked):
    first, second, *_, last = marked.obs["hdtree"].cat.categories
    sctree.tl.rename_clusters(marked, {first: "ends", last: "ends"})
    adata = marked[marked.obs["hdtree"] != second].copy()
    sctree.tl.dendrogram(adata)
    assert sorted(adata.uns["dendrogram_hdtree"]["categories_ordered"]) == sorted(adata.obs["hdtree"].unique())
    sctree.tl.cut(adata, n_clusters=3)
    assert "dendrogram_hdtree" not in adata.uns
