import itertools

import matplotlib.pyplot as plt
import numpy as np
import pytest
import scanpy as sc
from comparing import assert_same, refuses
from planted import QUICK, blobs

import sctree
from sctree._results.lineage import StoredLineages
from sctree.models.poincare import geometry


@pytest.fixture(scope="module")
def _mapped(_fitted):
    adata = sctree.tl.poincare(_fitted, n_steps=30, copy=True)
    sctree.tl.lineage(adata, root="B0", groupby="branch")
    return adata


@pytest.fixture
def mapped(_mapped):
    return _mapped.copy()


def draw(adata, **arguments):
    return sctree.pl.poincare(adata, show=False, **arguments)


def dots(ax):
    return np.asarray(ax.collections[0].get_offsets())


def lines(ax, name):
    (collection,) = (collection for collection in ax.collections if collection.get_gid() == name)
    return collection.get_segments()


def labels(ax):
    return [text for text in ax.texts if text.get_text()]


def assert_geodesic(line):
    assert geometry.distance(line[:-1], line[1:]).sum() == pytest.approx(geometry.distance(line[0], line[-1]), abs=1e-8)


def test_panels_show_a_label_a_number_and_a_gene_and_write_nothing(mapped):
    before = mapped.copy()
    label, number, gene = draw(mapped, color=["branch", "time", "gene3"], center="cell0", tree=True, lineages=True)
    assert [text.get_text() for text in label.get_legend().get_texts()] == list(mapped.obs["branch"].cat.categories)
    for ax, values in ((number, mapped.obs["time"]), (gene, mapped[:, "gene3"].X.toarray().ravel())):
        (cells,) = (collection for collection in ax.collections if collection.get_array() is not None)
        np.testing.assert_allclose(cells.get_array(), np.sort(values))
    assert_same(mapped, before)


def test_a_centre_for_one_plot_is_that_of_recenter(mapped):
    sctree.tl.recenter(mapped, "cell5")
    expected = sctree.tl.recenter(mapped, "B2", groupby="branch", copy=True).obsm["X_poincare"]
    np.testing.assert_allclose(dots(draw(mapped, center="B2", groupby="branch")), expected)


def test_zoom_fills_the_disk(mapped):
    mapped.obsm["X_poincare"] *= 0.2
    del mapped.uns["poincare"]["provenance"]
    farthest = np.linalg.norm(mapped.obsm["X_poincare"], axis=1).max()
    assert farthest < draw(mapped, zoom=True).get_xlim()[1] < 1.1 * farthest
    assert draw(mapped, zoom=4).get_xlim()[1] == pytest.approx(draw(mapped).get_xlim()[1] / 4)


def test_the_tree_is_drawn_as_geodesics_to_the_medoids_of_its_clusters(mapped):
    sctree.tl.cut(mapped, n_clusters=4, key_added="four")
    ax = draw(mapped, tree="four")
    assert len(lines(ax, "branches")) == 6
    for line in lines(ax, "branches"):
        assert_geodesic(line)
    assert {text.get_text() for text in labels(ax)} == set(mapped.obs["four"])
    for text in labels(ax):
        cells = mapped.obsm["X_poincare"][mapped.obs["four"] == text.get_text()]
        np.testing.assert_allclose(text.xy, cells[geometry.pairwise_distances(cells, cells).sum(1).argmin()])
        assert any(np.allclose(line[-1], text.xy) for line in lines(ax, "branches"))


def test_the_tree_plot_draws_geodesics_on_a_map_too(mapped):
    branches = lines(sctree.pl.tree(mapped, basis="poincare", show=False), "branches")
    np.testing.assert_allclose(branches, lines(draw(mapped, tree=True), "branches"))


def test_lineages_run_from_one_root_to_their_names(mapped):
    ax = draw(mapped, lineages=True)
    assert [text.get_text() for text in labels(ax)] == list(sctree.get.fates(mapped).columns)
    for line, text in zip(lines(ax, "lineages"), labels(ax), strict=True):
        np.testing.assert_allclose(line[[0, -1]], [lines(ax, "lineages")[0][0], text.xy], atol=1e-9)


def test_lineages_without_shared_cells_still_start_at_one_root(mapped):
    stored = StoredLineages(mapped, "lineage")
    n_lineages = np.array([len(segment.lineages) for segment in stored.segments])
    tips = mapped[n_lineages[stored.segment] == 1]
    starts = [line[0] for line in lines(draw(tips, lineages=True), "lineages")]
    assert len(starts) > 1
    assert len(np.unique(starts, axis=0)) == 1


def test_a_lineage_and_a_category_of_one_name_share_a_label(mapped):
    ax = draw(mapped, lineages=True, color="branch", legend_loc="on data")
    assert sorted(text.get_text() for text in labels(ax)) == list(mapped.obs["branch"].cat.categories)


def as_drawn(ax, points):
    """Where points of the map appear, in radii of the disk."""
    ax.figure.draw_without_rendering()
    return (ax.transData - ax.transAxes).transform(points) * np.ptp(ax.get_xlim()) + ax.get_xlim()[0]


@pytest.fixture
def lopsided(mapped):
    """Most cells around the origin, and the last 100 far out at the rim, as a medoid leaves them."""
    cloud = geometry.exp_origin(np.random.default_rng(0).normal(0, 0.1, (mapped.n_obs, 2)))
    cloud[-100:] = geometry.recenter(cloud[-100:], np.array([-0.99, 0]))
    mapped.obsm["X_poincare"] = cloud
    del mapped.uns["poincare"]["provenance"]
    return mapped


def test_the_default_view_gives_a_far_group_as_much_room_as_a_near_one(lopsided):
    points = lopsided.obsm["X_poincare"]
    exact = as_drawn(draw(lopsided, zoom=1), points)
    np.testing.assert_allclose(exact, points, atol=1e-9)
    assert exact[-100:].std(0).max() < exact[:-100].std(0).max() / 20
    for ax in (draw(lopsided), sctree.pl.lineage(lopsided, "poincare", show=False)):
        drawn = as_drawn(ax, points)
        assert drawn[-100:].std(0).max() > drawn[:-100].std(0).max() / 2
        assert 0.85 < np.linalg.norm(drawn, axis=1).max() < 0.93


def test_a_chosen_centre_stays_in_the_middle_and_the_rings_give_true_distances(lopsided):
    sctree.tl.recenter(lopsided, "cell0")
    ax = draw(lopsided)
    np.testing.assert_allclose(as_drawn(ax, lopsided.obsm["X_poincare"][:1]), 0, atol=1e-9)
    rings = [artist for artist in ax.artists if artist.get_gid() == "ring"]
    assert len(rings) > 1
    for ring in rings:
        point = [[0, -np.tanh(float(ring.offsetbox.get_text()) / 2)]]
        np.testing.assert_allclose(as_drawn(ax, point)[0], ring.xy, atol=1e-9)


def test_the_pointer_reads_the_maps_own_coordinates(lopsided):
    ax = draw(lopsided)
    points = lopsided.obsm["X_poincare"]
    np.testing.assert_allclose(ax.transData.inverted().transform(ax.transData.transform(points)), points, atol=1e-8)


def test_labels_leave_small_groups_in_view(lopsided):
    lopsided.obs["group"] = np.where(np.arange(lopsided.n_obs) < lopsided.n_obs - 100, "the many", "the far few")
    ax = draw(lopsided, color="group", legend_loc="on data")
    ax.figure.draw_without_rendering()
    cells = ax.transData.transform(lopsided.obsm["X_poincare"][-100:])
    assert sum(text.get_window_extent().count_contains(cells) for text in labels(ax)) < 10


def test_a_subset_of_one_cluster_is_drawn_with_both_overlays(mapped):
    cluster = mapped.obs["hdtree"].iloc[0]
    part = mapped[mapped.obs["hdtree"] == cluster]
    ax = draw(part, tree=True, lineages=True)
    assert len(dots(ax)) == part.n_obs
    assert labels(ax)[0].get_text() == cluster


@pytest.mark.parametrize("legend_loc", ["right margin", "on data"])
def test_names_stay_text_apart_and_inside_the_figure(mapped, legend_loc):
    mapped.obs["name"] = mapped.obs["branch"].cat.rename_categories(lambda name: rf"$\cost$ OF A LONG NAME, {name}")
    figure = sctree.pl.poincare(mapped, color="name", legend_loc=legend_loc, return_fig=True)
    figure.canvas.draw()
    ax = figure.axes[0]
    boxes = [text.get_window_extent() for text in labels(ax) or ax.get_legend().get_texts()]
    assert len(boxes) == 5
    assert all(box.x0 >= 0 and box.x1 <= figure.bbox.x1 for box in boxes)
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


def test_many_cells_are_rasterised_and_more_dimensions_projected(mapped):
    large = sctree.tl.poincare(blobs([2500]), n_components=3, options={"max_cells": 100}, copy=True, **QUICK)
    ax = plt.subplots()[1]
    assert draw(large, ax=ax) is ax
    np.testing.assert_array_equal(dots(ax), large.obsm["X_poincare"][:, :2])
    assert ax.collections[0].get_rasterized()
    assert not draw(mapped).collections[0].get_rasterized()


def test_scanpy_draws_the_map(mapped):
    np.testing.assert_array_equal(dots(sc.pl.embedding(mapped, "poincare", show=False)), mapped.obsm["X_poincare"])


@pytest.mark.parametrize(
    ("arguments", "error", "match"),
    [
        ({"color": "brnch"}, KeyError, "'branch'"),
        ({"color": []}, ValueError, "empty"),
        ({"groupby": "branch"}, ValueError, "pass `color`"),
        ({"zoom": 0.5}, ValueError, "at least 1"),
        ({"tree": "other"}, KeyError, "tl.hdtree"),
        ({"lineages": "other"}, KeyError, "tl.lineage"),
        ({"legend_loc": "ondata"}, ValueError, "on data"),
        ({"key": "other"}, KeyError, "tl.poincare"),
    ],
)
def test_refusals_leave_no_figure(mapped, arguments, error, match):
    with refuses(mapped, error, match):
        draw(mapped, **arguments)
    assert not plt.get_fignums()
