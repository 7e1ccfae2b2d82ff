from dataclasses import replace

import numpy as np
import pytest
import scanpy as sc
import torch
from comparing import assert_same, refuses
from planted import QUICK, blobs, from_points
from scipy.stats import spearmanr
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import kneighbors_graph

import sctree
from sctree._train import checkpoint
from sctree._train.runtime import SERIAL
from sctree.models.poincare import geometry, losses
from sctree.models.poincare.config import PRESETS
from sctree.models.poincare.layers import MobiusBlock
from sctree.models.poincare.losses import default_losses
from sctree.models.poincare.model import PoincareMap
from sctree.models.poincare.objective import corrupt
from sctree.models.poincare.tree_input import MapInput

SMALL = {"width": 48, "batch_size": 128}


def fit(adata, **arguments):
    return sctree.tl.poincare(adata, copy=True, **{**QUICK, **arguments})


def places(adata):
    return adata.obsm["X_poincare"]


def all_distances(adata):
    return geometry.pairwise_distances(places(adata), places(adata))


def on_one_group(adata):
    """The share of cells whose nearest cell on the map is of their own group."""
    group = adata.obs["group"].to_numpy()
    return np.mean(group[geometry.nearest_neighbors(places(adata), 1)[1][:, 0]] == group)


@pytest.fixture(scope="module")
def _mapped(_counts):
    return fit(_counts, n_steps=150, options=SMALL)


@pytest.fixture
def mapped(_mapped):
    return _mapped.copy()


def test_the_estimator_needs_no_anndata():
    group = np.arange(150) % 3
    points = (np.random.default_rng(0).normal(size=(150, 3)) + 12 * np.eye(3)[group]).astype(np.float32)
    model = PoincareMap(replace(PRESETS["default"], n_steps=40, **SMALL))
    model.fit(MapInput.of(points[:90]), rng=0, runtime=SERIAL, checkpoint=checkpoint.Checkpoint())
    embedding = model.transform(points, runtime=SERIAL)
    nearest = geometry.pairwise_distances(embedding[90:], embedding[:90]).argmin(1)
    np.testing.assert_array_equal(group[nearest], group[90:])
    np.testing.assert_array_equal(PoincareMap.from_dict(model.to_dict()).transform(points, runtime=SERIAL), embedding)


@pytest.mark.parametrize("root", [None, "B3"])
def test_the_origin_is_near_the_medoid_but_is_no_cell(mapped, root):
    if root is not None:
        sctree.tl.recenter(mapped, root, groupby="branch")
    cells = mapped if root is None else mapped[mapped.obs["branch"] == root]
    distance = cells.obs["poincare_distance"].to_numpy()
    np.testing.assert_allclose(distance, geometry.distance(places(cells), np.zeros(2)))
    assert distance[all_distances(cells).sum(1).argmin()] <= np.sort(distance)[10]
    assert distance.min() > 1e-4


def test_the_map_keeps_more_of_a_tree_than_two_principal_components(mapped):
    sc.pp.normalize_total(mapped)
    sc.pp.log1p(mapped)
    components = sc.pp.pca(mapped.X.toarray(), n_comps=50)
    ours = sctree.metrics.embedding_scores(components, places(mapped), hyperbolic=True)
    linear = sctree.metrics.embedding_scores(components, components[:, :2], hyperbolic=False)
    assert ours["local"] > linear["local"] + 0.03
    assert ours["global"] > linear["global"] + 0.05


def test_two_seeds_face_the_same_way(mapped, counts):
    other = fit(counts, n_steps=150, options=SMALL, rng=1)
    assert not np.allclose(places(other), places(mapped))
    assert np.corrcoef(places(other).ravel(), places(mapped).ravel())[0, 1] > 0.8


def test_the_same_seed_gives_the_same_map_and_leaves_global_state_alone(counts):
    state = torch.get_rng_state()
    assert_same(fit(counts), fit(counts))
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize(("n_cells", "n_components"), [(10, 2), (30, 1), (129, 7)])
def test_few_cells_and_any_number_of_dimensions(preset, n_cells, n_components):
    found = places(fit(blobs([n_cells], gap=0, n_features=5), preset=preset, n_components=n_components))
    assert found.shape == (n_cells, n_components)
    assert geometry.is_inside(found)
    assert len(np.unique(found, axis=0)) == n_cells


def test_the_published_model_separates_groups_and_stops_early():
    adata = fit(blobs([60, 60, 60], gap=10), preset="paper", n_steps=None, options={"patience": 5})
    losses = adata.uns["poincare"]["losses"]
    assert set(losses) == {"step", "contrastive", "held_out"}
    assert len(losses["held_out"]) == losses["held_out"].argmin() + 6
    assert on_one_group(adata) > 0.9


@pytest.mark.parametrize("options", [{}, {"n_layers": 0}, {"n_mobius_layers": 3}])
def test_the_published_model_runs_on_genes(counts, options):
    adata = fit(counts, preset="paper", use_rep="X", options=options)
    assert len(sctree.get.model(adata, key="poincare").encoder.shift) == counts.n_vars
    np.testing.assert_allclose(places(sctree.tl.ingest(counts[:5], adata, copy=True)), places(adata)[:5], atol=1e-5)


def test_corruption_replaces_a_fixed_share_with_the_same_feature_of_other_cells():
    cells = torch.arange(1.0, 501).reshape(50, 10)
    corrupted = corrupt(torch.zeros(20, 10), cells, 0.2, torch.Generator().manual_seed(0))
    rows, features = corrupted.nonzero(as_tuple=True)
    assert rows.bincount().tolist() == [2] * 20
    assert torch.equal((corrupted[rows, features].long() - 1) % 10, features)


def test_the_published_loss_of_a_worked_example():
    to_views = torch.tensor([[0.0, 1], [3, 0]])  # similarities of 1 to the own views, and 1/2 and 1/4 to the other
    expected = -np.mean(np.log(np.e / (np.e + np.exp([1 / 2, 1 / 4]))))
    assert float(losses.view_loss(to_views, PRESETS["paper"])) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("length", [0, 1, 1e6], ids=["at the origin", "duplicates", "at the rim"])
def test_losses_and_gradients_stay_finite(preset, length):
    vectors = (length * torch.tensor([[1.0, 0], [1, 0], [-1, 0], [-1, 1]])).requires_grad_()
    config = PRESETS[preset]
    points = MobiusBlock([2] * (config.n_mobius_layers + 1), torch.Generator().manual_seed(0))(vectors)
    all_pairs = losses.distance(points, points)
    themselves = (torch.arange(4)[None], torch.ones(1, 4) / 4)
    loss = losses.view_loss(all_pairs, config) + losses.global_losses(all_pairs + 1, torch.ones(4, 4), config)["global"]
    loss += losses.neighbor_loss(points, *themselves, config)
    loss += sum(default_losses(vectors.repeat(2, 1), *themselves, torch.ones(4, 4), config).values())
    loss.backward()
    assert loss.isfinite()
    assert vectors.grad.isfinite().all()


def test_duplicate_cells_share_a_place():
    found = places(fit(from_points(np.repeat(np.eye(3), 30, axis=0))))
    assert len(np.unique(found, axis=0)) == 3


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_the_unit_of_the_input_does_not_matter(unit):
    adata = blobs([30, 30, 30])
    adata.obsm["X_pca"] *= unit
    assert on_one_group(fit(adata, n_steps=40, options=SMALL)) == 1


def test_cells_at_the_rim_bring_a_warning_and_stay_inside(reopen):
    with pytest.warns(UserWarning, match="lie at the rim"):
        adata = fit(blobs([40, 40], gap=1e4), preset="paper", options={"n_mobius_layers": 0})
    assert (np.linalg.norm(places(reopen(adata)).astype(np.float32), axis=1) < 1).all()


def test_cells_beyond_the_training_sample_are_placed_with_their_group():
    assert on_one_group(fit(blobs([400, 400, 20]), n_steps=60, options={**SMALL, "max_cells": 200})) == 1


def test_stored_neighbours_decide_what_lies_together():
    adata = blobs([80, 80], gap=0)
    adata.obsm["X_pca"][:, 0] = np.tile([0, 0.5], 80)  # too faint for a search to find
    adata.obs["group"] = np.tile(["a", "b"], 80)
    adata.obsp["known"] = kneighbors_graph(adata.obsm["X_pca"] * np.r_[100, np.ones(19)], 10)
    adata.uns["known"] = {"connectivities_key": "known"}
    arguments = {"n_steps": 100, "options": {**SMALL, "global_weight": 0}}
    assert on_one_group(fit(adata, neighbors_key="known", **arguments)) > 0.9 > on_one_group(fit(adata, **arguments))
    assert "global" in fit(adata, neighbors_key="known").uns["poincare"]["losses"]


def test_a_saved_reference_places_new_cells_on_its_recentred_map(mapped, counts, reopen):
    sctree.tl.recenter(mapped, "B0", groupby="branch")
    reference = reopen(mapped)
    assert_same(reference, mapped)
    query = sctree.tl.ingest(counts[7], reference, copy=True)
    np.testing.assert_allclose(places(query), places(mapped)[7:8], atol=1e-5)
    assert query.obs["poincare_distance"].item() == pytest.approx(mapped.obs["poincare_distance"].iloc[7], abs=1e-4)


def test_recentring_keeps_distances_and_measures_from_the_root(mapped):
    first, before = places(mapped).copy(), all_distances(mapped)
    root = mapped.obs["time"].argmin()
    direct = sctree.tl.recenter(mapped, mapped.obs_names[root], copy=True)
    np.testing.assert_allclose(all_distances(direct), before, atol=1e-8)
    np.testing.assert_allclose(direct.obs["poincare_distance"], before[root], atol=1e-8)
    assert spearmanr(direct.obs["poincare_distance"], direct.obs["time"]).statistic > 0.7

    sctree.tl.recenter(mapped, "B3", groupby="branch")
    assert mapped.obs["branch"].iloc[mapped.obs["poincare_distance"].argmin()] == "B3"
    sctree.tl.recenter(mapped, mapped.obs_names[root])
    np.testing.assert_allclose(places(mapped), places(direct), atol=1e-9)
    sctree.tl.recenter(mapped, None)
    np.testing.assert_allclose(places(mapped), first, atol=1e-9)


def test_a_geodesic_between_two_tips_passes_through_the_branch_between(mapped):
    path = sctree.get.geodesic(mapped, "B2", "B3", groupby="branch", n_points=20)
    passed = mapped.obs["branch"][path["cell"]].tolist()
    assert (passed[0], passed[-1], "B1" in passed) == ("B2", "B3", True)
    points = path[["poincare1", "poincare2"]].to_numpy()
    np.testing.assert_allclose(path["distance"], geometry.distance(points, points[0]), atol=1e-9)
    np.testing.assert_allclose(path["gap"], geometry.pairwise_distances(points, places(mapped)).min(1), atol=1e-9)


def test_leiden_runs_on_hyperbolic_neighbours_and_a_refit_removes_them(reopen):
    adata = fit(blobs([40, 40, 40]), n_steps=40, options=SMALL)
    sctree.tl.poincare_neighbors(adata, n_neighbors=20)
    adata = reopen(adata)
    stored = adata.obsp["poincare_neighbors_distances"].toarray()
    np.testing.assert_allclose(np.sort(stored)[:, -19:], np.sort(all_distances(adata))[:, 1:20], rtol=1e-5)
    weights = adata.obsp["poincare_neighbors_connectivities"].toarray()
    np.testing.assert_allclose(weights, weights.T)
    np.testing.assert_allclose(weights.max(1), 1, rtol=1e-6)
    sc.tl.leiden(adata, neighbors_key="poincare_neighbors", flavor="igraph", n_iterations=2, resolution=0.05)
    assert adjusted_rand_score(adata.obs["leiden"], adata.obs["group"]) == 1
    sctree.tl.poincare(adata, **QUICK)
    assert not adata.obsp
    assert "poincare_neighbors" not in adata.uns


@pytest.mark.parametrize("preset", PRESETS)
def test_an_interrupted_fit_resumes_to_the_same_map(preset, tmp_path, monkeypatch):
    adata, path = blobs([40, 40], gap=3), tmp_path / "fit.npz"
    options = {"width": 16, "batch_size": 16, "patience": PRESETS[preset].patience and 100}
    arguments = {"preset": preset, "n_steps": 62, "options": options}
    expected, save = fit(adata, **arguments), checkpoint.Checkpoint.save

    def save_and_interrupt(self, state):
        save(self, state)
        if not state["finished"]:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(checkpoint.Checkpoint, "save", save_and_interrupt)
    with refuses(adata, KeyboardInterrupt, None):
        sctree.tl.poincare(adata, checkpoint=path, **arguments)
    assert_same(fit(adata, checkpoint=path, **arguments), expected)  # a new start would be interrupted again
    assert not path.exists()


@pytest.mark.gpu
@pytest.mark.parametrize("preset", PRESETS)
def test_a_fit_on_the_gpu_separates_groups(preset, gpu):
    assert on_one_group(fit(blobs([60, 60, 60]), preset=preset, n_steps=200, device=gpu)) > 0.9


@pytest.mark.parametrize(
    ("tool", "arguments", "error", "match"),
    [
        ("poincare", {"n_components": 500}, ValueError, "at most 128"),
        ("poincare", {"options": {"temprature": 1}}, KeyError, "temperature"),
        ("poincare", {"options": {"corruption": 1}}, ValueError, "below 1"),
        ("poincare", {"options": {"learning_rate": 1e30}, "n_steps": 3}, ValueError, "diverged"),
        ("poincare", {"neighbors_key": "neighbors"}, KeyError, "sc.pp.neighbors"),
        ("poincare", {"random_state": 0}, TypeError, "rng"),
        ("recenter", {"root": "B0"}, KeyError, "groupby"),
        ("recenter", {"root": "b0", "groupby": "branch"}, KeyError, "'B0'"),
        ("recenter", {"root": "cell0", "key": "map"}, KeyError, "tl.poincare"),
        ("poincare_neighbors", {"n_neighbors": 601}, ValueError, "at most 600"),
    ],
)
def test_refusals(mapped, tool, arguments, error, match):
    with refuses(mapped, error, match):
        getattr(sctree.tl, tool)(mapped, **arguments)


def test_a_foreign_or_edited_map_is_refused(mapped, counts):
    counts.obsm["X_poincare"] = mapped.obsm["X_poincare"] = 5 * places(mapped)
    with refuses(counts, ValueError, "key_added"):
        sctree.tl.poincare(counts)
    with refuses(mapped, ValueError, "was changed"):
        sctree.tl.recenter(mapped, "cell0")
