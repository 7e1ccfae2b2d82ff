import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from cell_types import PARENTS, QUICK, simulate_types
from comparing import assert_same, global_state, refuses
from releases import FOLDERS
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import roc_auc_score

import sctree
from sctree import get, metrics, tl
from sctree.models.annotation.config import AnnotatorConfig
from sctree.models.annotation.labels import Labels
from sctree.models.annotation.model import Annotator


def annotate(adata, **arguments):
    return tl.annotate(adata, "label", **{"ontology": PARENTS, "options": QUICK, **arguments})


def without_history(adata):
    adata = adata.copy()
    del adata.uns["annotation"]["provenance"]
    return adata


def accuracy(adata):
    return np.mean(adata.obs["annotation"].to_numpy(str) == adata.obs["truth"].to_numpy(str))


@pytest.fixture(scope="module")
def _reference():
    return annotate(simulate_types(), copy=True)


@pytest.fixture
def reference(_reference):
    return _reference.copy()


@pytest.fixture(scope="module")
def blurred():
    """A reference whose subtypes overlap, and a query."""
    reference = annotate(simulate_types(900, subtype_effect=0.3), copy=True)
    return reference, tl.ingest(simulate_types(3000, subtype_effect=0.3, seed=1), reference, copy=True)


@pytest.fixture
def cells():
    return simulate_types(120)


def test_the_estimator_works_on_arrays():
    ancestors = np.array([[1, 1, 1], [0, 1, 0], [0, 0, 1]], dtype=bool)
    truth = 1 + np.arange(300) % 2
    points = (np.random.default_rng(0).normal(size=(300, 4)) + 3 * truth[:, None]).astype(np.float32)
    terms = np.where(np.arange(200) < 60, truth[:200], 0)
    model = Annotator(AnnotatorConfig(**QUICK)).fit(points[:200], Labels(terms, terms > 0), ancestors)
    posterior, novelty = model.predict(points[200:])
    assert (posterior.argmax(1) == truth[200:]).mean() > 0.95
    assert np.median(novelty) < 0.5 < model.predict(points[200:] + 20)[1].min()
    np.testing.assert_equal(Annotator.from_dict(model.to_dict()).predict(points[200:]), (posterior, novelty))


def test_an_outlier_and_a_type_of_one_cell_are_not_stored(cells):
    cells.obsm["X_own"] = np.log1p(cells.X[:, ::4])
    cells.obsm["X_own"][:2, :2] += 30 * np.eye(2)
    cells.obs["label"] = ["alone", *cells.obs["truth"][1:]]
    entry = annotate(cells, ontology=None, use_rep="X_own", copy=True).uns["annotation"]
    assert cdist(entry["centroids"]["means"], cells.obsm["X_own"]).min() > 0.1
    model, view = entry["model"], entry["model"]["novelty_model"]["views"]["0"]
    whitened = (cells.obsm["X_own"] - model["centre"]) / model["scale"] @ view["whitening"]
    assert cdist(view["centres"], whitened).min() > 0.1
    assert set(entry["calibration"]) == {"threshold", "error", "terms"}


def test_a_type_with_two_labelled_cells_is_named():
    adata = simulate_types(type_effect=2.5)
    is_b = adata.obs["truth"] == "B"
    adata.obs["label"] = adata.obs["truth"].mask(is_b & (is_b.cumsum() > 2))
    assert accuracy(annotate(adata, copy=True)[is_b]) > 0.9


def test_an_old_entry_is_read_without_its_single_cells():
    adata = ad.read_h5ad(FOLDERS[1] / "reference.h5ad")
    assert adata.uns["annotation"]["centroids"]["sizes"].min() == 1
    threshold = adata.uns["annotation"]["decision"]["threshold"]
    entry = tl.reannotate(adata, max_error=0.1, copy=True).uns["annotation"]
    assert entry["centroids"]["sizes"].min() > 1
    assert "posterior" not in entry["calibration"]
    assert entry["decision"]["threshold"] == pytest.approx(threshold, abs=1e-3)


def test_coarse_and_unlabelled_cells_get_their_fine_type(reference):
    labels = reference.obs["label"]
    assert accuracy(reference[labels.isna()]) > 0.9
    assert accuracy(reference[labels.isin(["T", "myeloid"])]) > 0.9


def test_coarse_labels_inform_the_subtypes():
    adata = simulate_types(600, type_effect=0.4, subtype_effect=0, coarse_share=0.95)
    without = adata.copy()
    without.obs["label"] = without.obs["label"].cat.remove_categories(["T", "myeloid"])
    query = simulate_types(600, type_effect=0.4, subtype_effect=0, seed=1)
    distances = [
        metrics.tree_distance(
            query.obs["truth"], tl.ingest(query, annotate(one, copy=True), copy=True).obs["annotation"], PARENTS
        )
        for one in (adata, without)
    ]
    assert distances[0] < 0.8 * distances[1]


def test_confidence_levels_and_posterior_agree(blurred):
    query = tl.reannotate(blurred[1], max_error=0.05, copy=True)
    stop, subtree, levels = get.posterior(query), get.posterior(query, kind="subtree"), get.annotation_levels(query)
    np.testing.assert_allclose(stop.sum(axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(subtree["T"], stop[["T", "CD4", "CD8"]].sum(axis=1), atol=1e-5)
    answers = query.obs["annotation"].to_numpy(str)
    at_answer = subtree.to_numpy()[np.arange(query.n_obs), subtree.columns.get_indexer(answers)]
    np.testing.assert_allclose(query.obs["annotation_confidence"], at_answer * (answers != "cell"), atol=1e-6)
    assert {"cell", "T", "CD4"} <= set(answers)
    assert levels["annotation_level_2"].tolist() == list(answers)
    assert levels["annotation_level_1"].tolist() == [
        a if PARENTS.get(a, "cell") == "cell" else PARENTS[a] for a in answers
    ]


def test_probabilities_are_calibrated(blurred):
    obs = blurred[1].obs
    assert metrics.wrong_share(obs["truth"], obs["annotation"], PARENTS) > 0.1
    confidence = obs["annotation_confidence"]
    assert metrics.calibration_error(obs["truth"], obs["annotation"], PARENTS, confidence=confidence) < 0.05


def test_max_error_trades_specificity_for_safety(blurred):
    results = [tl.reannotate(blurred[1], max_error=dial, copy=True).obs for dial in (None, 0.05, 0.02)]
    wrong, specific = (
        [score(obs["truth"], obs["annotation"], PARENTS) for obs in results]
        for score in (metrics.wrong_share, metrics.specificity)
    )
    assert wrong[0] > 0.1
    assert wrong[1:] == pytest.approx([0.05, 0.02], abs=0.015)  # one reference; the bound is on the mean over many
    assert specific[0] > specific[1] > specific[2] > 0.5


def test_reannotate_equals_annotate_and_rules_later_queries(blurred):
    reference, query = blurred
    changed = tl.reannotate(reference, max_error=0.05, copy=True)
    direct = annotate(simulate_types(900, subtype_effect=0.3), max_error=0.05, copy=True)
    assert_same(without_history(changed), without_history(direct))
    assert_same(tl.ingest(query, changed, copy=True).obs, tl.reannotate(query, max_error=0.05, copy=True).obs)
    assert_same(without_history(tl.reannotate(changed, copy=True)), without_history(reference))


def test_an_unprovable_max_error_gives_the_root(reference):
    with pytest.warns(UserWarning, match="cannot show"):
        tl.reannotate(reference, max_error=1e-4)
    assert set(reference.obs["annotation"]) == {"cell"}


def test_cells_can_be_set_aside_for_calibration(cells):
    annotate(cells, options=QUICK | {"calibration_share": 0.25}, max_error=0.2)
    n_reserved = round(0.25 * cells.obs["label"].notna().sum())
    assert cells.uns["annotation"]["calibration"]["error"].min() >= 1 / (n_reserved + 1)
    assert metrics.wrong_share(cells.obs["truth"], cells.obs["annotation"], PARENTS) <= 0.2


def test_own_risk_matrix_is_read_by_name(reference):
    risk = get.ontology(reference).distance_matrix().iloc[::-1]
    risk.loc[["CD4", "CD8"]] = 9
    tl.reannotate(reference, risk=risk)
    assert (reference.obs["annotation"][reference.obs["truth"].isin(["CD4", "CD8"])] == "T").mean() > 0.95


def test_exact_labels_hold_mass_on_an_inner_term():
    adata = simulate_types(coarse_share=0)
    adata.obs["label"] = adata.obs["truth"].astype(str).replace("CD8", "T")
    adata.obs["exact"] = adata.obs["truth"] == "CD8"
    annotate(adata, exact_key="exact", options=QUICK | {"pockets": False})
    assert get.posterior(adata)["T"][adata.obs["exact"]].mean() > 0.9


def test_every_option_that_was_passed_is_on_record():
    adata = simulate_types()
    annotate(adata, options=QUICK | {"novelty_sd": 4.0})
    assert adata.uns["annotation"]["params"]["options"].items() >= (QUICK | {"novelty_sd": 4.0}).items()


def test_an_unnamed_subtype_is_not_given_a_named_one():
    adata = simulate_types(600, coarse_share=0.3)
    unnamed = adata.obs["truth"] == "CD8"
    adata.obs.loc[unnamed, "label"] = "T"
    annotate(adata)
    assert (adata.obs["annotation"][unnamed] == "T").mean() > 0.9
    assert accuracy(adata[~unnamed]) > 0.9


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_types_without_cells_are_never_predicted(cells, preset):
    annotate(cells, ontology=PARENTS | {"Treg": "CD4", "MAIT": "T", "neuron": "cell"}, preset=preset)
    assert set(get.posterior(cells).columns) == {"cell", *PARENTS}
    assert accuracy(cells) > 0.8


def test_a_dag(cells):
    graph = sctree.Ontology(PARENTS).to_networkx()
    graph.add_edges_from([("cell", "presenting"), ("presenting", "B"), ("presenting", "DC")])
    annotate(cells, ontology=graph)
    stop, subtree = get.posterior(cells), get.posterior(cells, kind="subtree")
    np.testing.assert_allclose(subtree["presenting"], stop["B"] + stop["DC"], atol=1e-5)
    assert accuracy(cells) > 0.9


def test_obs_columns_fill_the_gaps_of_the_finest(cells):
    truth = cells.obs["truth"].astype(str)
    cells.obs["major"] = truth.map(PARENTS).where(truth != "B", "B")
    cells.obs["label"] = truth.where(np.arange(cells.n_obs) % 2 == 0, "(none)")
    annotate(cells, ontology=["major", "label"])
    assert get.ontology(cells) == sctree.Ontology(PARENTS)
    labelled = np.array(get.ontology(cells).names)[cells.uns["annotation"]["calibration"]["terms"]]
    assert {"T", "myeloid"} <= set(labelled)


@pytest.mark.parametrize(
    ("held_out", "genes", "ancestors"), [("B", True, ["cell"]), ("CD8", True, ["T", "cell"]), ("CD8", False, ["T"])]
)
def test_a_new_type_is_novel_and_falls_back(held_out, genes, ancestors):
    parents, options = PARENTS | {"Treg": "T"}, QUICK | {"gene_profiles": genes}
    adata, query = (simulate_types(600, subtype_effect=1.5, parents=parents, seed=seed) for seed in (0, 1))
    tl.ingest(query, annotate(adata[adata.obs["truth"] != held_out], ontology=parents, options=options, copy=True))
    is_new = query.obs["truth"] == held_out
    assert roc_auc_score(is_new, query.obs["annotation_novelty"]) > 0.95
    assert query.obs["annotation"][is_new].isin(ancestors).mean() > 0.8
    assert (query.obs["annotation_novelty"][~is_new] > 0.5).mean() < 0.05
    tl.reannotate(query, max_novelty=None)
    assert query.obs["annotation"][is_new].isin(ancestors).mean() < 0.5


def test_new_cells_are_flagged_when_genes_far_outnumber_cells():
    adata = simulate_types(500, type_effect=2)
    noise = np.random.default_rng(0).poisson(1, (adata.n_obs, 1200))
    adata = ad.AnnData(np.hstack([adata.X, noise], dtype=np.float32), adata.obs)
    adata.var_names = "gene" + adata.var_names
    reference, query = adata[:300], adata[300:].copy()
    tl.ingest(query, annotate(reference[reference.obs["truth"] != "B"], copy=True))
    flagged = (query.obs["annotation_novelty"] > 0.5).groupby(query.obs["truth"] == "B").mean()
    assert flagged[True] > 0.8
    assert flagged[False] < 0.05


def test_batch_key_carries_labels_to_other_batches():
    def shifted(batch, seed):
        adata = simulate_types(subtype_effect=0.8, batch_effect=1, seed=seed)
        adata.obs["batch"] = batch
        return adata

    adata, query = (
        ad.concat([shifted("a", 1), shifted("b", 2)], index_unique="-"),
        simulate_types(batch_effect=1, subtype_effect=0.8, seed=3),
    )
    adata.obs.loc[adata.obs["batch"] == "b", "label"] = np.nan
    plain, corrected = annotate(adata, copy=True), annotate(adata, batch_key="batch", copy=True)
    unlabelled = adata.obs["batch"] == "b"
    assert accuracy(corrected[unlabelled]) > 0.85 > accuracy(plain[unlabelled])
    assert accuracy(tl.ingest(query, corrected, copy=True)) > 0.85
    uncorrected = tl.ingest(query, plain, batch_strength=0, assign_all=True, copy=True)
    assert accuracy(tl.ingest(query, plain, copy=True)) > 0.85 > accuracy(uncorrected)
    np.testing.assert_allclose(
        get.posterior(tl.ingest(adata[:1], corrected, copy=True)), get.posterior(corrected)[:1], atol=1e-4
    )


def test_a_saved_reference_without_cells_maps_its_own_cells_as_before(reference, reopen):
    tl.reannotate(reference, max_error=0.1, risk=get.ontology(reference).distance_matrix() ** 2)
    shared = reopen(reference[:0].copy())
    for rows in (slice(None), slice(7, 8)):
        query = ad.AnnData(reference.X[rows, ::-1].copy(), var=reference.var.iloc[::-1])
        tl.ingest(query, shared)
        assert query.obs["annotation"].tolist() == reference.obs["annotation"][rows].tolist()
        np.testing.assert_allclose(get.posterior(query), get.posterior(reference)[rows], atol=1e-4)
        np.testing.assert_allclose(
            query.obs["annotation_novelty"], reference.obs["annotation_novelty"][rows], atol=1e-4
        )


def test_scaled_reference_maps_log_and_count_queries():
    adata, query = simulate_types(), simulate_types(seed=1)
    sc.pp.normalize_total(adata, target_sum=1000)
    sc.pp.log1p(adata)
    adata.raw = adata.copy()
    sc.pp.scale(adata, max_value=10)
    sc.pp.pca(adata, n_comps=20)
    annotate(adata)
    assert accuracy(tl.ingest(query, adata, copy=True)) > 0.9
    assert accuracy(tl.ingest(adata.raw.to_adata(), adata, copy=True)) == accuracy(adata)


def test_storage_does_not_matter_and_nothing_global_changes(cells, tmp_path):
    before = global_state()
    expected = get.posterior(annotate(cells, copy=True))
    cells.write_h5ad(tmp_path / "cells.h5ad")
    forms = (sparse.csr_matrix(cells.X), sparse.csc_array(cells.X.astype(np.int32)))
    for adata in (*(ad.AnnData(x, cells.obs, cells.var) for x in forms), ad.read_h5ad(tmp_path / "cells.h5ad", "r")):
        annotate(adata)
        np.testing.assert_allclose(get.posterior(adata), expected, atol=1e-3)
    assert not get.posterior(annotate(cells, rng=1, copy=True)).equals(expected)
    assert global_state() == before


@pytest.mark.parametrize("use_rep", [None, "X", "X_own"])
def test_few_cells_odd_labels_and_a_type_of_one_cell(use_rep, tmp_path):
    adata = simulate_types(30)
    adata.X[:, 0] = 0
    adata.obsm["X_own"] = np.log1p(adata.X[:, 1:3])
    names = adata.obs["truth"].map({"B": "B/'é'", "CD4": "$4", "CD8": "8", "DC": "=DC()", "mono": "a\\b"}).astype(str)
    adata.obs["label"] = pd.Categorical(["alone", *names[1:]], categories=["unused", "alone", *names.unique()])
    annotate(adata, ontology=None, use_rep=use_rep)
    adata.write_h5ad(tmp_path / "odd.h5ad")
    posterior = get.posterior(ad.read_h5ad(tmp_path / "odd.h5ad"))
    assert set(posterior.columns) == {"cell", "alone", *names}
    np.testing.assert_allclose(posterior.sum(axis=1), 1, atol=1e-5)
    assert adata.obs["annotation_novelty"].between(0, 1).all()


def test_two_fits_stand_side_by_side_and_survive_subsetting(reference):
    before = get.posterior(reference)
    annotate(reference, ontology=None, key_added="flat")
    assert get.ontology(reference, key="flat").depths.max() == 1
    assert get.posterior(reference[::-3]).equals(before[::-3])
    assert get.model(reference, key="annotation").n_terms == len(before.columns)


@pytest.mark.gpu
def test_on_a_gpu(cells, gpu):
    assert accuracy(annotate(cells, device=gpu, copy=True)) > 0.9


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"ontology": {"B": "cell", "CD4+": "cell"}}, ValueError, r"(?s)'CD4' is not in.*Did you mean 'CD4\+'"),
        ({"ontology": ["truht"]}, KeyError, "Did you mean 'truth'"),
        ({"max_error": 5}, ValueError, "`max_error` must be below 1"),
        ({"max_novelty": "high"}, TypeError, "`max_novelty` must be a number"),
        ({"risk": np.ones((2, 2))}, ValueError, "8 terms are in use"),
        ({"risk": pd.DataFrame(1, ["B"], ["B"])}, ValueError, "needs one row"),
        ({"risk": -np.ones((8, 8))}, ValueError, "not negative"),
        ({"exact_key": "truth"}, ValueError, "True or False"),
        ({"batch_key": "label"}, ValueError, "is missing for cell"),
        ({"key_added": "label"}, ValueError, "would replace the labels"),
        ({"key_added": "truth"}, ValueError, "another `key_added`"),
        ({"options": {"n_step": 3}}, KeyError, "Did you mean 'n_steps'"),
        ({"options": {"n_steps": 60, "learning_rate": 1e30}}, ValueError, "diverged"),
        ({"random_state": 0}, TypeError, "Did you mean 'rng'"),
    ],
)
def test_refusals(cells, arguments, error, message):
    with refuses(cells, error, message):
        annotate(cells, **arguments)


@pytest.mark.parametrize(("labels", "message"), [(["B"] * 20, "at least two types"), (["B", "T"], "at least 10")])
def test_too_few_labels_are_refused(cells, labels, message):
    cells.obs["label"] = pd.Series(labels, cells.obs_names[: len(labels)])
    with refuses(cells, ValueError, message):
        annotate(cells)


def test_views_bad_values_and_missing_steps_are_refused(cells):
    with pytest.raises(ValueError, match="view"):
        annotate(cells[:60])
    for reader in (get.posterior, get.annotation_levels, tl.reannotate, sctree.pl.ontology):
        with refuses(cells, KeyError, "Call `sctree.tl.annotate` first"):
            reader(cells)
    cells.X[3, 4] = np.nan
    with refuses(cells, ValueError, "NaN for cell 'cell3', gene 'gene4'"):
        annotate(cells)


def test_a_rare_type_is_learnt_beside_thinned_common_ones():
    ancestors = np.eye(4, dtype=bool) | (np.arange(4) == 0)[:, None]
    rng = np.random.default_rng(0)
    terms = np.concatenate([np.full(15, 3), 1 + np.arange(60_000) % 2])
    points = (rng.normal(size=(len(terms), 20)) + 6 * np.eye(20)[terms]).astype(np.float32)
    model = Annotator(AnnotatorConfig(max_cells=1000, n_hidden=32)).fit(points, Labels(terms, terms > 0), ancestors)
    rare = rng.normal(size=(200, 20)) + 6 * np.eye(20)[3]
    assert (model.predict(rare)[0].argmax(1) == 3).mean() > 0.8
