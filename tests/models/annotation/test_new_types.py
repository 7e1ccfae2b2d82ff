import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from cell_types import PARENTS, QUICK, simulate_types
from comparing import refuses
from sklearn.decomposition import PCA

from sctree import get, tl
from sctree.models.annotation.centroids import Centroids
from sctree.models.annotation.config import NovelTypeConfig
from sctree.models.annotation.novelty import Prototypes

pytestmark = pytest.mark.filterwarnings("ignore:.*unlike all cells of the reference")


def fit(*held_out, **arguments):
    adata = simulate_types(400)
    adata.obsm["X_own"] = np.log1p(adata.X)
    adata = adata[~adata.obs["truth"].isin(held_out)]
    return tl.annotate(adata, "truth", ontology=PARENTS, options=QUICK, copy=True, **arguments)


@pytest.fixture(scope="module")
def whole():
    return fit()


@pytest.fixture(scope="module")
def lacking():
    """A reference without B and CD8 cells."""
    return fit("B", "CD8")


def mapped(reference, query=None, **arguments):
    query = simulate_types(500, seed=1) if query is None else query
    query.obsm["X_own"] = np.log1p(query.X)
    tl.ingest(query, reference)
    tl.novel_types(query, **arguments)
    return query


def share_new(query):
    return query.obs["annotation_novel_type"].notna().groupby(query.obs["truth"], observed=True).mean()


@pytest.fixture(scope="module")
def found(lacking):
    return mapped(lacking)


def test_each_new_type_is_one_group_with_its_genes_and_nearest_term(found, reopen):
    table = get.novel_types(reopen(found))
    assert len(table) == 2
    assert table["n_cells"].is_monotonic_decreasing
    for name, block in (("B", 0), ("CD8", 4)):
        (group,) = found.obs["annotation_novel_type"][found.obs["truth"] == name].mode()
        assert ((found.obs["annotation_novel_type"] == group) == (found.obs["truth"] == name)).mean() > 0.97
        assert set(table.loc[group, "genes"][:4]) <= {f"gene{8 * block + i}" for i in range(8)}
    assert table.loc[group, "nearest"] == "CD4"


@pytest.mark.parametrize("batch_effect", [0, 0.5])
def test_a_batch_effect_is_no_type_and_hides_none(whole, lacking, batch_effect):
    query = simulate_types(500, batch_effect=batch_effect, seed=2)
    assert get.novel_types(mapped(whole, query)).empty
    shares = share_new(mapped(lacking, query))
    assert shares["B"] > 0.9
    assert shares[["CD4", "DC", "mono"]].max() < 0.05


def test_each_batch_of_a_query_has_its_own_shift(whole):
    batches = [simulate_types(300, batch_effect=effect, seed=3) for effect in (0, 0.5)]
    query = ad.concat(batches, label="sample", index_unique="-")
    assert share_new(mapped(whole, query)).mean() > 0.2
    assert share_new(mapped(whole, query, batch_key="sample")).max() == 0


def test_a_new_type_that_is_most_of_the_query_is_not_taken_for_the_batch(lacking):
    query = simulate_types(1500, seed=1)
    query = query[(query.obs["truth"] == "B") | (np.arange(1500) < 250) & (query.obs["truth"] != "CD8")].copy()
    shares = share_new(mapped(lacking, query))
    assert shares["B"] > 0.9
    assert shares.drop("B").max() < 0.05


def test_genes_that_the_query_lacks_are_no_evidence(whole):
    assert share_new(mapped(whole, simulate_types(500, seed=1)[:, 6:].copy())).max() == 0


def test_a_fit_without_genes_is_judged_in_its_representation():
    shares = share_new(mapped(fit("B", use_rep="X_own")))
    assert shares["B"] > 0.9
    assert shares.drop("B").max() < 0.05


def test_a_scaled_reference_without_raw_is_judged_in_logs():
    reference = simulate_types(400)
    reference = reference[reference.obs["truth"] != "B"].copy()
    sc.pp.normalize_total(reference)
    sc.pp.log1p(reference)
    sc.pp.scale(reference)
    tl.annotate(reference, "truth", options=QUICK)
    shares = share_new(mapped(reference))
    assert shares["B"] > 0.9
    assert shares.drop("B").max() < 0.05


def test_the_table_follows_subsets_and_renamed_groups(found):
    whole = get.novel_types(found)
    part = found[found.obs["annotation_novel_type"] != "novel 1"][::3].copy()
    table = get.novel_types(part)
    assert table["n_cells"].to_dict() == {"novel 2": part.obs["annotation_novel_type"].notna().sum()}
    assert table.loc["novel 2", "genes"] == whole.loc["novel 2", "genes"]
    renamed = found.copy()
    renamed.obs["annotation_novel_type"] = found.obs["annotation_novel_type"].cat.rename_categories({"novel 1": "x/y"})
    assert get.novel_types(renamed).loc["x/y", "genes"] == whole.loc["novel 1", "genes"]


def test_groups_do_not_pass_to_a_later_query_and_one_cell_is_none(found, reopen):
    query = tl.ingest(simulate_types(1), found, copy=True)
    with refuses(query, KeyError, "Call `sctree.tl.novel_types` first"):
        get.novel_types(query)
    tl.novel_types(query)
    assert get.novel_types(reopen(query)).empty


def test_a_fit_without_centroids_is_refused_with_the_remedy(found):
    query = found.copy()
    del query.uns["annotation"]["centroids"], query.uns["annotation"]["novel_types"]
    with refuses(query, ValueError, "again on a reference"):
        tl.novel_types(query)
    table = get.correspondence(query[query.obs["truth"] != "CD8"], "truth")
    assert ("CD4", "CD4") in set(table[["label", "term"]].itertuples(index=False))


def test_the_thresholds_are_options(found):
    assert get.novel_types(tl.novel_types(found, options={"min_cells": 200}, copy=True)).empty
    with refuses(found, KeyError, "Did you mean 'min_cells'"):
        tl.novel_types(found, options={"min_cell": 200})


def test_a_close_relative_is_found_across_a_batch_effect(lacking):
    query = simulate_types(500, batch_effect=0.3, seed=4)
    shares = share_new(mapped(lacking, query[query.obs["truth"] != "B"].copy()))
    assert shares["CD8"] > 0.8
    assert shares.drop("CD8").max() < 0.05


def test_a_sorted_new_type_is_no_batch_effect(lacking):
    query = simulate_types(500, seed=1)
    assert share_new(mapped(lacking, query[query.obs["truth"] == "B"].copy()))["B"] > 0.9


def test_relations_follow_the_answers(whole):
    query = tl.ingest(simulate_types(500, seed=1), whole, copy=True)
    risk = get.ontology(query).distance_matrix()
    risk.loc[["CD4", "CD8"]] += 9
    tl.reannotate(query, risk=risk)
    assert {("CD4", "narrower", "T"), ("CD8", "narrower", "T")} <= relations(query, query.obs["truth"])[1]


def relations(query, labels):
    query.obs["own"] = labels
    table = get.correspondence(query, "own")
    return table, set(table[["label", "relation", "term"]].fillna("").itertuples(index=False))


def test_two_vocabularies_are_related(whole):
    query = tl.ingest(simulate_types(500, seed=1), whole, copy=True)
    own = query.obs["truth"].astype(str).replace({"CD4": "t", "CD8": "t", "B": "presenting", "DC": "presenting"})
    own[(own == "mono") & (np.arange(500) < 100)] = "early mono"
    own.iloc[:5] = None
    table, rows = relations(query, own)
    assert rows == {
        ("t", "same", "T"),
        ("presenting", "broader", "B"),
        ("presenting", "broader", "DC"),
        ("mono", "narrower", "mono"),
        ("early mono", "narrower", "mono"),
    }
    table = table.set_index("label")
    assert table.loc["presenting", "share"].tolist() == pytest.approx([0.5, 0.5], abs=0.03)
    assert table.loc["early mono", ["share", "term_share", "n_cells"]].tolist() == pytest.approx([1, 0.2, 19], abs=0.06)


def test_new_labels_need_no_earlier_call_and_do_not_narrow_their_neighbours(lacking, found):
    query = tl.ingest(simulate_types(500, seed=1), lacking, copy=True)
    table, rows = relations(query, query.obs["truth"])
    assert rows == {("B", "new", ""), ("CD8", "new", ""), *((name, "same", name) for name in ("CD4", "DC", "mono"))}
    pd.testing.assert_frame_equal(table, get.correspondence(found, "truth"))


@pytest.mark.parametrize("seed", range(2))
def test_components_that_fit_the_references_noise_do_not_hide_a_new_type(seed):
    kind = np.arange(600) % 3
    genes = np.random.default_rng(seed).normal(size=(600, 1000)) + 1.6 * (np.arange(1000) // 40 == kind[:, None])
    is_known = kind < 2
    points = PCA(50, random_state=0).fit(genes[is_known]).transform(genes)
    distance = Prototypes.fit(points[is_known], kind[is_known], 0.25).distance(points)
    assert (distance[~is_known] > np.quantile(distance[is_known], 0.97)).mean() > 0.9


def test_the_centroids_of_a_large_cluster_are_finer_than_the_groups_of_a_query():
    points = np.random.default_rng(0).normal(size=(1600, 10)).astype(np.float32)
    centroids = Centroids.fit(points, points, np.repeat([0, 1], 800), seed=0)
    assert centroids.sizes.mean() < NovelTypeConfig().group_size
