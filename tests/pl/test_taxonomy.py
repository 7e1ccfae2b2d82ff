"""The taxonomy as a table and as a figure."""

import itertools
from colorsys import rgb_to_hsv

import matplotlib.pyplot as plt
import numpy as np
import pytest
import scanpy as sc
from comparing import assert_same, refuses
from matplotlib.colors import to_hex, to_rgb
from planted import nested_types

import sctree


@pytest.fixture(scope="module")
def _adata():
    adata = nested_types(n_batches=3)
    adata.obs["type"] = adata.obs["type"].cat.rename_categories("t{}".format)
    adata.obs["class"] = adata.obs["class"].cat.rename_categories("c{}".format)
    sctree.tl.hdtree(adata, groupby=["class", "type"], n_steps=50)
    return adata


@pytest.fixture
def adata(_adata):
    return _adata.copy()


def draw(adata, **options):
    return sctree.pl.taxonomy(adata, show=False, **options)


def parts(ax, name):
    return [collection for collection in ax.collections if collection.get_gid() == name]


def levels(ax):
    """Rows × genes, as the dots show them."""
    (dots,) = parts(ax, "dots")
    gene, row = (np.unique(values, return_inverse=True)[1] for values in dots.get_offsets().T)
    table = np.zeros((row.max() + 1, gene.max() + 1))
    table[row, gene] = dots.get_array()
    return table


def test_the_table_has_the_levels_sizes_and_planted_markers(adata):
    before = adata.copy()
    table = sctree.get.taxonomy(adata)
    assert_same(before, adata)
    assert list(table.index) == list(adata.obs["hdtree"].cat.categories)
    assert table["n_cells"].to_dict() == adata.obs["type"].value_counts().to_dict()
    for name, row in table.iterrows():
        assert row["class"] == f"c{int(name[1]) // 3}"
        assert set(adata.var["type"][row["markers"].split(", ")]) == {name[1]}
    sctree.tl.markers(adata)
    assert_same(sctree.get.taxonomy(adata), table)
    assert_same(sctree.get.taxonomy(sctree.get.reference(adata)), table)


def test_the_table_follows_edits_and_finds_ontology_ids(adata, tmp_path):
    (tmp_path / "types.obo").write_text(
        "[Term]\nid: CL:1\nname: cell\n\n[Term]\nid: CL:2\nname: T cell\nis_a: CL:1\n\n"
        "[Term]\nid: CL:3\nname: B cell\nis_a: CL:1\n"
    )
    sctree.tl.move(adata, "t0", beside="t8")
    sctree.tl.drop(adata, "t4")
    sctree.tl.rename_clusters(adata, {"t1": "B cell", "c2": "T cell"})
    table = sctree.get.taxonomy(adata, n_genes=0, ontology=sctree.Ontology(tmp_path / "types.obo"))
    assert "t4" not in table.index
    assert table.loc[["t0", "t8"], "class"].tolist() == ["T cell"] * 2
    assert table["ontology_id"].dropna().to_dict() == {"B cell": "CL:3"} | dict.fromkeys(
        ["t0", "t6", "t7", "t8"], "CL:2"
    )
    with refuses(adata, KeyError, "Did you mean 'class'"):
        sctree.get.taxonomy(adata, levels="clas")


def test_the_markers_form_a_diagonal(adata):
    ax = draw(adata, genes=2)
    assert levels(ax).argmax(0).tolist() == np.arange(9).repeat(2).tolist()
    owners = adata.var["type"][[text.get_text() for text in ax.texts if text.get_rotation()]]
    assert ("t" + owners).tolist() == adata.obs["hdtree"].cat.categories.repeat(2).tolist()
    chosen = levels(draw(adata, genes=["gene170", "gene5", "gene90"]))
    assert chosen.shape == (9, 3)
    assert np.diff(chosen.argmax(0)).min() > 0


@pytest.mark.filterwarnings("ignore:zero-centering")
def test_scaled_values_give_dots_of_one_size(adata):
    sc.pp.scale(adata)
    ax = draw(adata, genes=["gene170", "gene5"])
    assert np.ptp(parts(ax, "dots")[0].get_heights()) == 0
    np.testing.assert_allclose([levels(ax).min(0), levels(ax).max(0)], [[0, 0], [1, 1]])
    assert "Cells expressing" not in [text.get_text() for text in ax.get_legend().texts]


def test_bars_keep_the_order_of_the_categories(adata):
    adata.uns["batch_colors"] = ["#ff0000", "#00ff00", "#0000ff"]
    rows = parts(draw(adata, genes=0, color="batch"), "bars")[9:]
    assert [list(map(to_hex, row.get_facecolors())) for row in rows] == [adata.uns["batch_colors"]] * 9


def test_quality_columns_are_those_of_the_table(adata):
    shown = {text.get_text() for text in draw(adata, color="n_genes").texts}
    assert {f"{value:.0f}" for value in sctree.get.cluster_qc(adata)["n_genes"]} <= shown


def test_colours_are_closer_within_a_class(adata):
    hues = [np.exp(2j * np.pi * rgb_to_hsv(*to_rgb(color))[0]) for color in adata.uns["hdtree_colors"]]
    steps = np.abs(np.diff(hues))
    is_border = np.array([a != b for a, b in itertools.pairwise(sctree.get.taxonomy(adata, n_genes=0)["class"])])
    assert steps[is_border].min() > steps[~is_border].max()


def test_a_hundred_clusters_are_legible_on_a_page(fitted):
    sctree.tl.cut(fitted, n_clusters=min(100, len(sctree.get.nodes(fitted)) // 2))
    ax = draw(fitted, color=["branch", "n_genes"])
    figure = ax.figure
    assert (np.sort(figure.get_size_inches()) < [8.3, 11.7]).all()
    assert min(text.get_fontsize() for text in ax.texts) >= 5
    figure.draw_without_rendering()
    boxes = np.array([text.get_window_extent().padded(-1).extents for text in [*ax.texts, *ax.get_legend().texts]])
    assert (boxes[:, :2] >= 0).all()
    assert (boxes[:, 2:] <= figure.bbox.size).all()
    assert ((boxes[:, None, :2] < boxes[:, 2:]) & (boxes[:, :2] < boxes[:, None, 2:])).all(2).sum() == len(boxes)


def test_a_subtree_a_single_cluster_and_text_with_dollars(adata):
    sctree.tl.rename_clusters(adata, {"t0": r"$\nope$"})
    adata.obs["$x^$"] = np.resize(["_hidden", r"$\bad$"], adata.n_obs)
    ax = draw(adata, node="c0", color="$x^$")
    ax.figure.draw_without_rendering()
    assert levels(ax).shape == (3, 6)
    assert "_hidden" in [text.get_text() for text in ax.get_legend().texts]
    sctree.tl.cut(adata, n_clusters=1, key_added="one")
    assert not parts(draw(adata, key="one"), "dots")


@pytest.mark.parametrize(
    ("options", "error", "match"),
    [
        ({"color": "btch"}, KeyError, "Did you mean 'batch'"),
        ({"genes": ["gene1", "nope"]}, KeyError, "nope"),
        ({"genes": 11}, ValueError, "at most 10"),
        ({"node": "nowhere"}, KeyError, "nowhere"),
        ({"cmap": "Redss"}, ValueError, "Did you mean 'Reds'"),
    ],
)
def test_refusals_leave_no_figure(adata, options, error, match):
    with refuses(adata, error, match):
        draw(adata, **options)
    assert not plt.get_fignums()
