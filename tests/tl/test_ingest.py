import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from comparing import assert_same, refuses
from planted import QUICK, blobs

import sctree


def genes_only(adata):
    return ad.AnnData(adata.X.copy(), obs=adata.obs[[]], var=adata.var[[]])


def logged(counts, total=1e3, base=None):
    adata = genes_only(counts)
    sc.pp.normalize_total(adata, target_sum=total)
    sc.pp.log1p(adata, base=base)
    return adata


def assert_lands_on(query, reference, **arguments):
    sctree.tl.ingest(query, reference, **arguments)
    np.testing.assert_allclose(query.obsm["X_hdtree"], reference[query.obs_names].obsm["X_hdtree"], atol=2e-3)


@pytest.mark.parametrize("rows", [slice(None), slice(17, 18)])
def test_own_cells_reproduce_their_results_from_a_file_without_cells(fitted, reopen, rows):
    sctree.tl.cut(fitted, n_clusters=3, key_added="coarse")
    sctree.tl.rename_clusters(fitted, {"3": "T cells"}, key="coarse")
    reference, query = reopen(fitted[:0]), genes_only(fitted[rows])
    before = reference.copy()
    sctree.tl.ingest(query, reference)
    assert_same(before, reference)
    assert_same(dict(query.obsm), {key: value[rows] for key, value in fitted.obsm.items()})
    pd.testing.assert_frame_equal(query.obs, fitted.obs[query.obs.columns].iloc[rows])
    assert sctree.get.tree(reopen(query), key="coarse").nodes[0]["n_cells"] == query.n_obs


def test_each_cluster_mapped_alone_keeps_its_cells(fitted):
    for cluster, cells in fitted.obs.groupby("hdtree", observed=True).groups.items():
        query = genes_only(fitted[cells])
        assert_lands_on(query, fitted)
        assert (query.obs["hdtree"] == cluster).all()


def test_a_type_that_expresses_few_genes_is_not_taken_for_another_normalisation():
    rng = np.random.default_rng(0)
    is_detected = rng.random((200, 120)) < np.repeat([0.7, 0.1], 100)[:, None]
    reference = ad.AnnData((is_detected * rng.uniform(1, 3, is_detected.shape)).astype(np.float32))
    reference.var_names = [f"gene{number}" for number in range(120)]
    sctree.tl.hdtree(reference, **QUICK)
    assert_lands_on(genes_only(reference[100:]), reference)
    query = genes_only(reference)
    query.X *= 3
    with refuses(query, ValueError, "3 times the reference's"):
        sctree.tl.ingest(query, reference, input_scale="log")


def test_gene_order_and_extra_genes_change_nothing(fitted):
    extra = ad.AnnData(fitted.X[:, :9] * 50, obs=fitted.obs[[]], var=pd.DataFrame(index=[f"x{i}" for i in range(9)]))
    assert_lands_on(ad.concat([extra, genes_only(fitted)[:, ::-1]], axis=1), fitted)


def test_genes_align_by_an_id_column(counts):
    counts.var["gene_ids"] = [f"ENSG{i:011}" for i in range(150)]
    sctree.tl.hdtree(counts, **QUICK)
    query = genes_only(counts)
    query.var_names = counts.var["gene_ids"].to_numpy()
    assert_lands_on(query[:, ::-1].copy(), counts)


@pytest.mark.parametrize("reference_scale", ["counts", "log", "pca", "scaled", "scaled without raw"])
def test_a_query_is_brought_onto_the_references_scale(counts, reference_scale):
    reference = counts.copy() if reference_scale == "counts" else logged(counts)
    if reference_scale == "scaled":
        reference.raw = reference
    if reference_scale.startswith("scaled"):
        reference.X = reference.X.toarray()
        sc.pp.scale(reference, max_value=4)
    if reference_scale not in ("counts", "log"):
        sc.pp.pca(reference, n_comps=20)
    sctree.tl.hdtree(reference, **QUICK)
    if reference_scale == "scaled without raw":  # the reference has lost the values that it clipped
        counts = counts[np.abs(reference.X).max(1) < 4]
    assert_lands_on(logged(counts[:40]), reference)
    if reference_scale != "scaled without raw":
        for query in (genes_only(counts[:40]), logged(counts[:40], 1e6), logged(counts[:40], 1e4, base=2)):
            assert_lands_on(query, reference)


def test_a_total_near_the_references_is_converted_too(counts):
    reference = logged(counts)
    sctree.tl.hdtree(reference, **QUICK)
    assert_lands_on(logged(counts, 1020), reference)


def test_missing_genes_are_reported_and_blur_little(fitted):
    query = genes_only(fitted[:, :112])
    with pytest.warns(UserWarning, match=r"112 of the model's 150 genes \(75%\)"):
        sctree.tl.ingest(query, fitted)
    assert (query.obs["hdtree"] == fitted.obs["hdtree"]).mean() > 0.7


@pytest.mark.parametrize(
    ("rename", "cause"),
    [(lambda name: f"ENSG{name[4:]}", "Ensembl id"), (str.upper, "capitalisation"), (lambda name: name + "x", "look")],
)
def test_low_overlap_is_refused_with_its_likely_cause(fitted, rename, cause):
    query = genes_only(fitted)
    query.var_names = query.var_names.map(rename)
    with refuses(query, ValueError, f"0 of the model's 150 genes.*{cause}"):
        sctree.tl.ingest(query, fitted)
    query.var["any column"] = fitted.var_names
    assert_lands_on(query, fitted)


def test_a_scaled_query_is_read_from_raw_or_unscaled_or_refused(fitted):
    query = logged(fitted)
    logs = query.copy()
    query.X = query.X.toarray()
    sc.pp.scale(query)
    assert_lands_on(query.copy(), fitted)
    del query.var["mean"]
    with refuses(query, ValueError, "look like scaled"):
        sctree.tl.ingest(query, fitted)
    query.raw = logs
    assert_lands_on(query, fitted)


def test_fractional_counts_are_not_mapped_as_logs(fitted):
    query = genes_only(fitted[[fitted.X.max(axis=1).toarray().argmax()]])
    query.X *= 40.5 / query.X.max()
    assert_lands_on(query, fitted)


def test_a_foreign_embedding_must_come_with_the_query():
    reference = blobs([40, 40])
    sctree.tl.hdtree(reference, **QUICK)
    query = ad.AnnData(obs=reference.obs[[]])
    with refuses(query, ValueError, r"needs obsm\['X_pca'\] with 20 columns"):
        sctree.tl.ingest(query, reference)
    query.obsm["X_pca"] = reference.obsm["X_pca"]
    assert_lands_on(query, reference)


def test_loadings_that_do_not_reproduce_the_pcs_are_not_trusted(counts):
    reference = logged(counts)
    sc.pp.pca(reference, n_comps=20)
    reference.obsm["X_pca"][:300] += 1
    sctree.tl.hdtree(reference, **QUICK)
    with pytest.raises(ValueError, match="cannot be computed from genes"):
        sctree.tl.ingest(logged(counts), reference)


def test_refusals(counts, fitted):
    with refuses(fitted, ValueError, "holds no model"):
        sctree.tl.ingest(fitted, counts)
    counts.obs["hdtree"] = "mine"
    with refuses(counts, ValueError, r"obs\['hdtree'\] exists"):
        sctree.tl.ingest(counts, fitted)
