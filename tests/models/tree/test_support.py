import numpy as np
import pytest
from comparing import refuses
from planted import QUICK, blobs, from_points

import sctree
from sctree.models.tree.bimodality import dip_score, held_out_positions, p_values
from sctree.models.tree.config import HDTreeConfig


def supports(adata):
    return [value for _, value in sctree.get.tree(adata).nodes(data="support") if value is not None]


@pytest.mark.parametrize(("n_features", "length"), [(2, 1), (2, 10), (30, 1), (10, 15)])
def test_one_cloud_has_no_supported_split(n_features, length):
    points = np.random.default_rng(0).normal(size=(500, n_features))
    points[:, 0] *= length
    adata = from_points(points)
    sctree.tl.hdtree(adata, n_clusters=16, n_steps=120)
    sctree.tl.support(adata, n_resamples=1)
    assert max(supports(adata)) < 0.6
    sctree.tl.cut(adata, min_support=0.6)
    assert adata.obs["hdtree"].nunique() == 1
    assert sctree.get.newick(adata) == "0;"


def test_weak_splits_collapse_down_to_the_separate_groups(reopen):
    adata = blobs([200, 100, 40])
    sctree.tl.hdtree(adata, n_clusters=9, n_steps=120)
    sctree.tl.support(adata, n_resamples=2)
    adata = reopen(adata)
    sctree.tl.cut(adata, min_support=0.6)
    assert sorted(adata.obs["hdtree"].value_counts()) == [40, 100, 200]
    assert min(supports(adata)) > 0.9


@pytest.mark.parametrize("shape", ["normal", "uniform", "exponential"])
@pytest.mark.parametrize("n_cells", [60, 600, 6000])
def test_no_valley_is_found_in_a_single_population(shape, n_cells):
    rng = np.random.default_rng(0)
    for _ in range(5):
        points = getattr(rng, shape)(size=(n_cells, 20))
        is_second = points[:, 0] > np.quantile(points[:, 0], rng.uniform(0.3, 0.7))
        assert dip_score(held_out_positions(points, is_second, rng), HDTreeConfig()) < 3.2


def test_a_changed_input_is_refused():
    adata = blobs([50, 50])
    sctree.tl.hdtree(adata, **QUICK)
    adata.obsm["X_pca"] = adata.obsm["X_pca"][::-1].copy()
    with refuses(adata, ValueError, "has changed since the fit"):
        sctree.tl.support(adata)


@pytest.mark.parametrize("seed", range(3))
def test_a_long_tail_is_no_gap(seed):
    rng = np.random.default_rng(seed)
    position = np.append(rng.normal(0, 0.15, 1400), rng.exponential(0.6, 200))
    assert p_values(np.array(dip_score(position, HDTreeConfig()))) > 0.05


def test_a_few_scattered_cells_far_from_a_dense_type_are_no_tail():
    position = np.append(np.random.default_rng(0).normal(0, 0.04, 640), np.linspace(0.25, 1.6, 14))
    assert p_values(np.array(dip_score(position, HDTreeConfig()))) < 0.001
