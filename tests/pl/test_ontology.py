import itertools

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from cell_types import PARENTS, QUICK, simulate_types
from comparing import assert_same, refuses
from matplotlib.colors import to_hex

import sctree

ODD = "DC $x^$, with a name that runs on"
ONTOLOGY = {
    "cell": ["lymphocyte", "myeloid", "presenting"],
    "lymphocyte": ["B lineage", "T"],
    "B lineage": ["B"],
    "T": ["CD4", "CD8"],
    "myeloid": [ODD, "mono"],
    "presenting": ["B", ODD],
}


@pytest.fixture(scope="module")
def annotated():
    adata = simulate_types(subtype_effect=0.4)
    adata.obs["label"] = adata.obs["label"].cat.rename_categories({"DC": ODD})
    sctree.tl.annotate(adata, "label", ontology=ONTOLOGY, options=QUICK, max_error=0.05)
    return adata


def rows(ax):
    """Each name's texts, from left to right."""
    texts = [text for text in ax.texts if text.get_color() != "0.35"]  # not the headers or the caption
    texts = sorted(texts, key=lambda text: text.get_position()[::-1])
    lines = [[t.get_text() for t in line] for _, line in itertools.groupby(texts, lambda t: t.get_position()[1])]
    return {line[0].replace(r"\$", "$"): line[1:] for line in lines}


def bar_parts(ax):
    """The colour, width and row of each filled part."""
    rows = (row for row in ax.collections if row.get_gid() == "bars")
    parts = (part for row in rows for part in zip(row.get_facecolors(), row.get_paths(), strict=True))
    boxes = [(to_hex(color), path.get_extents()) for color, path in parts]
    table = pd.DataFrame([{"color": color, "width": box.width, "y": box.intervaly.mean()} for color, box in boxes])
    return table.assign(share=table["width"] / table["width"].sum())


def test_cells_are_counted_anew_and_nothing_is_written(annotated):
    subset = annotated[::2].copy()
    before, counts = subset.copy(), subset.obs["annotation"].value_counts()
    found = rows(sctree.pl.ontology(subset, show=False))
    assert found["T"] == [f"{counts['T']} of {counts[['T', 'CD4', 'CD8']].sum()}"]
    assert found["CD4"] == [str(counts["CD4"])]
    assert found["cell"][0].endswith("of 150")
    assert_same(before, subset)


def test_an_outline_adds_the_subtypes(annotated):
    ax = sctree.pl.ontology(annotated, show=False)
    y = {text.get_text(): text.get_position()[1] for text in ax.texts}
    (outline,) = (bar for (bar,) in ax.containers if bar.get_center()[1] == pytest.approx(y["T"]))
    share = annotated.obs["annotation"].isin(["T", "CD4", "CD8"]).mean()
    assert outline.get_width() == pytest.approx(share * bar_parts(ax)["width"].sum())


def test_each_term_stands_once_and_names_its_other_parents(annotated):
    found = rows(sctree.pl.ontology(annotated, collapse=False, show=False))
    assert sorted(found) == sorted(sctree.get.ontology(annotated))
    assert found["B"][0].strip() == "also under presenting"
    assert "B lineage" not in rows(sctree.pl.ontology(annotated, show=False))


def test_max_terms_says_what_it_leaves_out(annotated):
    ax = sctree.pl.ontology(annotated, collapse=False, max_terms=4, show=False)
    assert len(rows(ax)) == 4
    assert "7 small terms left out" in ax.get_title()


def test_color_divides_the_bars_in_scanpys_colours(annotated):
    adata = annotated.copy()
    adata.uns["truth_colors"] = ["#110000", "#220000", "#330000", "#440000", "#550000"]
    ax = sctree.pl.ontology(adata, color="truth", show=False)
    counts = adata.n_obs * bar_parts(ax).groupby("color")["share"].sum()
    assert counts.to_dict() == pytest.approx(dict.fromkeys(adata.uns["truth_colors"], 60))
    labels = [text.get_text() for text in ax.get_legend().get_texts()]
    assert labels == ["truth", *sorted(set(PARENTS) - {"T", "myeloid"})]


def test_cells_without_a_value_are_a_grey_part_of_their_own_bar(annotated):
    adata = annotated.copy()
    adata.obs["part"] = adata.obs["truth"].mask(adata.obs["annotation"] == "CD4")
    ax = sctree.pl.ontology(adata, color="part", show=False)
    (grey,) = bar_parts(ax).query("color == '#d3d3d3'").itertuples()
    assert grey.share == pytest.approx((adata.obs["annotation"] == "CD4").mean())
    assert grey.y == pytest.approx(next(text.get_position()[1] for text in ax.texts if text.get_text() == "CD4"))


def test_one_cell_shows_its_posterior_and_its_answer(annotated):
    cell = annotated.obs_names[annotated.obs["annotation"] == "T"][0]
    ax = sctree.pl.ontology(annotated, cell=cell, show=False)
    assert rows(ax)["CD4"] == [f"{sctree.get.posterior(annotated).loc[cell, 'CD4']:.2f}"]
    assert [text.get_text() for text in ax.texts if text.get_fontweight() == "bold"] == ["T"]


@pytest.mark.filterwarnings("ignore:The plot needs")
@pytest.mark.parametrize("size", [None, (3, 2)])
def test_text_neither_overlaps_nor_leaves_the_axes(annotated, size):
    ax = size and plt.subplots(figsize=size, dpi=200)[1]
    figure = sctree.pl.ontology(annotated, collapse=False, ax=ax, return_fig=True)
    figure.canvas.draw()
    boxes, frame = [text.get_window_extent() for text in figure.axes[0].texts], figure.axes[0].bbox.padded(1)
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    assert all(frame.contains(*box.p0) and frame.contains(*box.p1) for box in boxes)


def test_a_reference_without_cells_shows_its_types(annotated):
    assert rows(sctree.pl.ontology(annotated[:0].copy(), show=False))["CD8"] == ["0"]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"cell": "cell 1"}, KeyError, "Did you mean 'cell1'"),
        ({"cell": np.int64(1)}, TypeError, "one name"),
        ({"cell": "cell1", "color": "truth"}, ValueError, "cannot be combined"),
        ({"color": "annotation_novelty"}, ValueError, "at most 102 categories"),
        ({"max_terms": 10**6}, ValueError, "at most 500"),
    ],
)
def test_refusals(annotated, arguments, error, message):
    with refuses(annotated, error, message):
        sctree.pl.ontology(annotated, **arguments)
    assert not plt.get_fignums()
