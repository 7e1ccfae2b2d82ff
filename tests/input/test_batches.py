import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from comparing import refuses
from planted import QUICK, from_points
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score

import sctree
from sctree._input.batches import BatchCorrection


def in_batches(sizes, shift):
    """`sizes` is batches × types; each batch is moved along an axis of its own."""
    sizes = np.array(sizes)
    batch, group = (np.repeat(index.ravel(), sizes.ravel()) for index in np.indices(sizes.shape))
    axes = np.eye(20)
    points = np.random.default_rng(0).normal(size=(len(group), 20)) + 10 * axes[group] + shift * axes[10 + batch]
    return from_points(points, group=group, batch=pd.Categorical(batch.astype(str)))


@pytest.mark.parametrize("shift", [0, 20])
@pytest.mark.parametrize(
    "sizes", [[[150, 80, 40, 0], [40, 40, 100, 80]], [[90, 90, 0, 0], [0, 90, 90, 0], [0, 0, 60, 90]]]
)
def test_types_are_found_across_batches_that_hold_different_types(sizes, shift):
    adata = in_batches(sizes, shift)
    sctree.tl.hdtree(adata, n_clusters=4, batch_key="batch", n_steps=150)
    assert adjusted_rand_score(adata.obs["group"], adata.obs["hdtree"]) > 0.97


def test_known_and_new_batches_are_mapped(reopen):
    adata = in_batches([[80, 80, 80], [80, 80, 80], [100, 0, 20]], 15)
    reference, query = (adata[(adata.obs["batch"] == "2") == new].copy() for new in (False, True))
    one_cell = reference[[300]].copy()
    sctree.tl.hdtree(reference, n_clusters=3, batch_key="batch", n_steps=150)
    shared = reopen(reference[:0])

    sctree.tl.ingest(one_cell, shared)
    np.testing.assert_allclose(one_cell.obsm["X_hdtree"], reference.obsm["X_hdtree"][[300]], atol=1e-5)
    del query.obs["batch"]
    sctree.tl.ingest(query, shared)
    cluster_of = reference.obs.groupby("group")["hdtree"].first()
    assert list(query.obs["hdtree"]) == list(cluster_of[query.obs["group"]])


def test_one_batch_or_a_batch_of_one_cell_works():
    for sizes in ([[40, 40]], [[40, 40], [1, 0]]):
        adata = in_batches(sizes, 5)
        sctree.tl.hdtree(adata, batch_key="batch", **QUICK)
        assert np.isfinite(adata.obsm["X_hdtree"]).all()


@pytest.mark.parametrize("missing", [None, " "])
def test_a_missing_batch_is_an_error(missing):
    adata = in_batches([[20], [20]], 1)
    adata.obs["batch"] = [missing if i == 3 else "a" for i in range(40)]
    with refuses(adata, ValueError, "missing for cell 'cell3'"):
        sctree.tl.hdtree(adata, batch_key="batch")


def corrected(adata):
    points, labels = adata.obsm["X_pca"], adata.obs["batch"].array
    correction = BatchCorrection.fit(points, labels, seed=0)
    return correction, correction.apply(points, labels)


def gaps(adata, points):
    """For each type, the distance between its means in the first two batches."""
    means = pd.DataFrame(points).groupby([adata.obs["batch"].to_numpy(), adata.obs["group"].to_numpy()]).mean()
    return np.linalg.norm(means.loc["0"] - means.loc["1"], axis=1)


def test_a_response_that_differs_by_type_is_removed():
    adata = in_batches([[150, 150, 100], [150, 150, 100]], 2)
    responds = ((adata.obs["batch"] == "1") & (adata.obs["group"] == 2)).to_numpy()
    adata.obsm["X_pca"][responds, 10:13] += [-3, 3, 4]
    assert gaps(adata, adata.obsm["X_pca"])[2] > 7
    assert gaps(adata, corrected(adata)[1]).max() < 1  # sampling alone gives 0.6


@pytest.mark.parametrize(
    "sizes", [[[99, 99, 0], [99, 99, 0], [0, 0, 99]], [[99, 99, 0, 0], [99, 0, 99, 0]], np.eye(3) * 99]
)
def test_types_that_one_batch_owns_stay_where_they_are(sizes):
    adata = in_batches(np.array(sizes, dtype=int), 0)
    assert np.linalg.norm(corrected(adata)[1] - adata.obsm["X_pca"], axis=1).max() < 1.5  # the types are 14 apart


def test_other_coordinates_lose_a_whole_batchs_offset_but_not_a_sorted_subtype():
    adata = in_batches([[99, 99, 99], [99, 99, 99], [60, 0, 0]], 0)
    labels = adata.obs["batch"].array
    correction, points = corrected(adata)
    scores = np.random.default_rng(1).normal(size=(adata.n_obs, 3)).astype(np.float32) + 5 * np.eye(3)[labels.codes]
    left = correction.within(scores, labels, correction.clusters_of(points, labels)).apply(scores, labels)
    assert gaps(adata, left).max() < 1  # of 7
    np.testing.assert_allclose(left[labels == "2"], scores[labels == "2"], atol=1e-5)


def test_each_combination_of_several_columns_is_a_batch(reopen):
    adata = in_batches([[40, 40, 40]] * 4, 12)
    number = adata.obs.pop("batch").cat.codes
    adata.obs = adata.obs.assign(donor=number // 2, kit=np.where(number % 2, "v2", "v3"))
    query = adata[::7].copy()
    sctree.tl.hdtree(adata, n_clusters=3, batch_key=["donor", "kit"], n_steps=100)
    assert adjusted_rand_score(adata.obs["group"], adata.obs["hdtree"]) > 0.97
    sctree.tl.ingest(query, reopen(adata))
    np.testing.assert_allclose(query.obsm["X_hdtree"], adata.obsm["X_hdtree"][::7], atol=1e-4)
    adata.obs["site"] = adata.obs["donor"] + 5
    for key, message in ((["kit", "donor", "site"], "'donor' and 'site'.*cannot be told apart"), ([], "empty list")):
        with refuses(adata, ValueError, message):
            sctree.tl.hdtree(adata, batch_key=key)


def test_a_reference_without_batches_corrects_each_batch_of_a_query():
    adata = in_batches([[80, 80, 80]] * 3, 0)
    reference, query = (adata[(adata.obs["batch"] != "0") == is_query].copy() for is_query in (False, True))
    query.obsm["X_pca"][:, :2] += np.outer(np.where(query.obs["batch"] == "1", 1, -1), [4, -4])
    sctree.tl.hdtree(reference, n_clusters=3, n_steps=100)
    options = {"batch_key": "batch", "copy": True}
    mapped = sctree.tl.ingest(query, reference, **options)
    plain = sctree.tl.ingest(query, reference, batch_strength=0, **options)
    assert adjusted_rand_score(mapped.obs["group"], mapped.obs["hdtree"]) > 0.99
    assert adjusted_rand_score(plain.obs["group"], plain.obs["hdtree"]) < 0.95
    query.obs.loc[query.obs_names[0], "batch"] = np.nan
    with refuses(query, ValueError, "missing for cell"):
        sctree.tl.ingest(query, reference, batch_key="batch")


def test_cells_of_the_references_own_experiment_are_not_moved():
    adata = in_batches([[150, 150, 150], [100, 10, 40]], 0)
    is_query = (adata.obs["batch"] == "1").to_numpy()
    query = adata.obsm["X_pca"][is_query]
    correction = BatchCorrection.fit(adata.obsm["X_pca"][~is_query], adata.obs["batch"].array[~is_query], seed=0)
    for cells in (query, query[:100], query[:1]):
        assert correction.apply(cells, pd.Categorical(["new"] * len(cells))) is cells


@pytest.fixture(scope="module")
def continuum():
    """Three branches whose cells differ in depth: their components, which of them are the reference, and its fit."""
    adata = sctree.datasets.simulate_tree(1500, n_genes=300, n_tips=3)
    depth = np.asarray((adata.X > 0).sum(1)).ravel()
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    in_reference = np.arange(adata.n_obs) % 3 > 0
    values = adata.to_df().to_numpy()
    points = PCA(30, random_state=0).fit(values[in_reference]).transform(values).astype(np.float32)
    labels = pd.Categorical(["own"] * in_reference.sum())
    correction = BatchCorrection.fit(points[in_reference], labels, seed=0)
    scores = [*points[:, :6].T, depth, *values[:, np.argsort(-values.var(0))[:4]].T]
    subsets = [score >= np.quantile(score, 0.7) for score in scores] + [score <= np.median(score) for score in scores]
    subsets += list(pd.get_dummies(adata.obs["branch"]).to_numpy().T)
    return points, in_reference, subsets, correction


@pytest.mark.parametrize("own_cells", [True, False])
def test_no_part_of_a_continuum_is_taken_for_a_batch(continuum, own_cells):
    points, in_reference, subsets, correction = continuum
    for subset in subsets:
        cells = points[subset & (in_reference == own_cells)]
        assert correction.apply(cells, pd.Categorical(["new"] * len(cells))) is cells


@pytest.mark.parametrize("seed", range(3))
def test_a_shift_of_a_continuum_is_removed(continuum, seed):
    points, in_reference, _, correction = continuum
    cells = points[~in_reference]
    shift = np.random.default_rng(seed).normal(scale=np.sqrt(correction.variance / 100), size=30).astype(np.float32)
    left = correction.apply(cells + shift, pd.Categorical(["new"] * len(cells))) - cells
    assert np.square(left).sum(1).mean() < 0.2 * shift @ shift


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("n_batches", [2, 8])
def test_batches_that_hold_relatives_of_each_others_types_are_not_moved(n_batches, seed):
    """Four families of two types, which all vary along the same axis."""
    rng = np.random.default_rng(seed)
    kind = np.arange(2400) % 8
    points = rng.normal(size=(len(kind), 30)) + 12 * np.eye(30)[kind // 2] + 2.5 * np.eye(30)[4 + kind]
    points[:, -1] *= 2
    labels = pd.Categorical((kind % n_batches).astype(str))
    assert BatchCorrection.fit(points.astype(np.float32), labels, seed=seed).is_sorted.all()


def test_a_distant_batch_that_shares_nothing_does_not_keep_the_others_apart():
    adata = in_batches([[99, 99, 0], [99, 99, 0], [0, 0, 200]], 4)
    adata.obsm["X_pca"][-200:, 2] += 80
    points = corrected(adata)[1]
    assert gaps(adata, points).max() < 1
    np.testing.assert_array_equal(points[-200:], adata.obsm["X_pca"][-200:])


def test_an_uncorrected_batch_stays_beside_its_own_experiment_in_other_coordinates():
    adata = in_batches([[200, 200, 200], [150, 150, 150], [60, 0, 0]], 0)
    labels = adata.obs["batch"].array
    adata.obsm["X_pca"][labels == "1", -1] += 8
    correction, points = corrected(adata)
    assert correction.is_sorted.tolist() == [False, False, True]
    scores = adata.obsm["X_pca"][:, ::-1].copy()
    left = correction.within(scores, labels, correction.clusters_of(points, labels)).apply(scores, labels)
    assert np.ptp(pd.Series(left[:, 0]).groupby(labels.codes).mean()) < 0.5


def test_the_options_of_a_fit_reach_its_correction_and_its_queries(reopen):
    adata = in_batches([[40, 40, 40]] * 2, 12)
    sctree.tl.hdtree(adata, batch_key="batch", options={"batch_min_shared": 10}, **QUICK)
    correction = BatchCorrection.from_dict(reopen(adata).uns["hdtree"]["input"]["batches"])
    assert correction.is_sorted.all()
    points = adata.obsm["X_pca"] + np.float32(3)
    assert correction.apply(points, pd.Categorical(["new"] * len(points))) is points


def test_a_sorted_type_is_not_moved_onto_a_diverse_batch_that_lacks_it():
    adata = in_batches([[150, 150, 0], [0, 0, 100]], 0)
    adata.obsm["X_pca"][300:, :2] += 5  # it differs equally from both, as a type with an axis of its own does
    np.testing.assert_allclose(corrected(adata)[1], adata.obsm["X_pca"], atol=1e-4)


def fitted_correction():
    adata = in_batches([[100, 100, 100], [100, 100, 100]], 4)
    points = adata.obsm["X_pca"]
    return adata, points, BatchCorrection.fit(points, adata.obs["batch"].array, seed=0)


def test_strength_is_the_share_of_the_offsets_that_goes():
    adata, points, full = fitted_correction()
    half = BatchCorrection.from_dict(full.to_dict() | {"strength": 0.5})
    labels = adata.obs["batch"].array
    np.testing.assert_allclose(half.apply(points, labels), (points + full.apply(points, labels)) / 2, atol=1e-4)
    np.testing.assert_allclose(full.apply(points, pd.Categorical(["new"] * 600), 0), points, atol=1e-5)
    with pytest.raises(ValueError, match="`batch_strength` must be at most 1"):
        sctree.tl.hdtree(adata, batch_key="batch", batch_strength=2)


@pytest.mark.parametrize(("types", "shift", "is_removed"), [([0], 3, False), ([0], 12, False), ([0, 1, 2], 3, True)])
def test_a_sorted_batch_keeps_a_shift_that_may_be_biology(types, shift, is_removed):
    adata, points, correction = fitted_correction()
    query = correction.apply(points, adata.obs["batch"].array)[adata.obs["group"].isin(types)]
    query[:, 19] += shift
    left = correction.apply(query, pd.Categorical(["new"] * len(query)))[:, 19].mean() / shift
    assert left < 0.2 if is_removed else left > 0.8


@pytest.mark.parametrize("seed", range(3))
def test_no_offset_gives_away_a_cell_that_is_alone_of_its_batch_in_a_type(seed):
    kind = np.repeat([0, 1, 2], [200, 200, 20])
    points = (np.random.default_rng(seed).normal(size=(420, 30)) + 12 * np.eye(30)[kind]).astype(np.float32)
    batch = np.where(kind == 2, 0, np.arange(420) % 2)
    batch[-1] = 1
    points[-1, 3:] *= 1.5
    correction = BatchCorrection.fit(points, pd.Categorical(batch.astype(str)), seed=0)
    residuals = points[-1] - correction.origin - correction.centres
    own = np.square(residuals).sum(1).argmin()
    assert abs(np.corrcoef(correction.offsets[1, own], residuals[own])[0, 1]) < 0.7


@pytest.mark.parametrize("seed", range(3))
def test_sorted_types_that_mature_along_the_same_gradient_are_not_moved(seed):
    rng = np.random.default_rng(seed)
    kind = np.arange(1600) % 4
    points = rng.normal(size=(len(kind), 30)) + 4 * np.eye(30)[kind]
    points[:, -1] += 25 * rng.random(len(kind))
    labels = pd.Categorical(kind.astype(str))
    assert BatchCorrection.fit(points.astype(np.float32), labels, seed=seed).is_sorted.all()


def test_two_replicates_among_many_sorted_batches_do_not_move_those():
    rng = np.random.default_rng(0)
    kind = np.r_[np.arange(400) % 2, np.arange(2, 14).repeat(200)]
    batch = np.r_[np.arange(400) // 200, np.arange(2400) // 400 + 2]
    points = rng.normal(size=(len(kind), 30)) + 12 * np.eye(30)[kind]
    correction = BatchCorrection.fit(points.astype(np.float32), pd.Categorical(batch.astype(str)), seed=0)
    assert correction.is_sorted.tolist() == [False] * 2 + [True] * 6


def test_a_reference_of_one_cluster_moves_no_query():
    rng = np.random.default_rng(0)
    correction = BatchCorrection.fit(rng.normal(size=(9, 20)).astype(np.float32), pd.Categorical(["old"] * 9), seed=0)
    assert len(correction.centres) == 1
    points = rng.normal(5, size=(200, 20)).astype(np.float32)
    assert correction.apply(points, pd.Categorical(["new"] * 200)) is points


def test_batches_of_one_type_get_a_warning_whose_remedy_joins_them():
    adata = in_batches([[150], [150]], 8)
    with pytest.warns(UserWarning, match="not corrected: '0', '1'.*'batch_min_shared': 0"):
        sctree.tl.hdtree(adata, batch_key="batch", **QUICK)
    assert adata.obs["hdtree"].nunique() == 2
    sctree.tl.hdtree(adata, batch_key="batch", options={"batch_min_shared": 0}, **QUICK)
    assert adata.obs["hdtree"].nunique() == 1
