import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from cell_types import PARENTS, QUICK, planted_markers, simulate_types
from comparing import refuses

import sctree
from sctree import get, tl

MARKERS = planted_markers()
LEAVES = ["B", "CD4", "CD8", "DC", "mono"]


def annotate(adata, *labels_key, markers=MARKERS, **arguments):
    tl.annotate(adata, *labels_key, markers=markers, **{"ontology": PARENTS, "options": QUICK, **arguments})
    return adata.obs["annotation"].astype(str)


def without(*names):
    return {name: genes for name, genes in MARKERS.items() if name not in names}


@pytest.fixture
def cells():
    return simulate_types()


@pytest.fixture(scope="module")
def named():
    adata = simulate_types()
    annotate(adata, markers=MARKERS | {"DC": [*MARKERS["DC"], "gene0-"]})
    return adata


def test_markers_name_the_cells_and_later_queries(named, reopen):
    query = tl.ingest(simulate_types(seed=1), reopen(named[:0].copy()), copy=True)
    for adata in (named, query):
        assert (adata.obs["annotation"].astype(str) == adata.obs["truth"]).mean() > 0.95
        np.testing.assert_allclose(get.posterior(adata).sum(axis=1), 1, atol=1e-5)


def test_cells_stop_at_the_finest_type_whose_markers_they_show(cells):
    answers = annotate(cells, markers=without("CD8", "B"))
    expected = cells.obs["truth"].astype(str).replace({"CD8": "T", "B": "cell"})
    assert (answers == expected).groupby(expected).mean().min() > 0.9
    tl.novel_types(cells)
    is_new = cells.obs["annotation_novel_type"].notna()
    assert (is_new == (expected == "cell")).mean() > 0.95


def test_an_absent_type_does_not_take_an_unlisted_one(cells):
    cells = cells[cells.obs["truth"] != "B"].copy()
    answers = annotate(cells, markers=without("DC", "myeloid"))
    assert (answers == "B").mean() < 0.02
    assert answers[cells.obs["truth"] == "DC"].isin(LEAVES).mean() < 0.15


def test_a_gene_of_pure_noise_takes_no_unlisted_cells(cells):
    answers = annotate(cells, markers={"B": MARKERS["B"], "absent": ["gene60"]}, ontology=None)
    assert (answers == "absent").mean() < 0.02


def test_a_lone_type_is_told_from_the_rest_and_a_pure_sample_keeps_its_name(cells):
    is_b = cells.obs["truth"] == "B"
    assert ((annotate(cells, markers={"B": MARKERS["B"]}, ontology=None) == "B") == is_b).mean() > 0.95
    assert (annotate(cells[is_b].copy(), markers={"B": MARKERS["B"]}, ontology=None) == "B").mean() > 0.9


def test_a_sorted_sample_is_named_from_a_list_of_many_types(cells):
    cells = cells[cells.obs["truth"] == "CD8"].copy()
    others = cells.var_names.isin([gene for name in without("T", "CD8").values() for gene in name])
    cells.X[:, others] = np.random.default_rng(0).poisson(0.1, (cells.n_obs, others.sum()))
    assert (annotate(cells) == "CD8").mean() > 0.9


def test_one_marker_in_a_part_of_another_type_makes_no_type(cells):
    cells.X[:, 61:63] = 0
    rows = np.flatnonzero(cells.obs["truth"] == "B")[:20]
    cells.X[rows, 60] = 200  # one of three markers, in a part of the B cells
    markers = MARKERS | {"absent": ["gene60", "gene61", "gene62"]}
    assert "absent" not in set(annotate(cells, markers=markers, ontology=PARENTS | {"absent": "cell"}))


def test_stray_counts_make_no_type(cells):
    cells.X[:, -1] = 0
    cells.X[::25, -1] = 3
    answers = annotate(cells, markers=MARKERS | {"red": [cells.var_names[-1]]}, ontology=PARENTS | {"red": "cell"})
    assert "red" not in set(answers)


def test_negative_markers_divide_types_and_exclude_cells(cells):
    truth = cells.obs["truth"]
    markers = {"not CD4": {"positive": MARKERS["T"], "negative": MARKERS["CD4"]}, "B": MARKERS["B"]}
    answers = annotate(cells, markers=markers, ontology=None)
    assert ((answers == "not CD4") == (truth == "CD8")).mean() > 0.95
    answers = annotate(cells, markers=markers | {"T": MARKERS["T"]}, ontology=None)
    assert (answers[truth == "CD4"] == "T").mean() > 0.9
    assert (answers[truth == "CD8"] == "not CD4").mean() > 0.9


def test_a_few_labels_add_types_that_have_no_markers(cells):
    truth = cells.obs["truth"].astype(str)
    cells.obs["few"] = truth.where(truth.isin(["CD4", "CD8"]) & (np.arange(cells.n_obs) < 30))
    answers = annotate(cells, "few", markers=without("CD4", "CD8"))
    assert (answers == truth).groupby(truth).mean().min() > 0.85
    assert len(cells.uns["annotation"]["calibration"]["terms"]) == cells.obs["few"].nunique()


def test_max_error_says_that_it_has_no_guarantee(named):
    with pytest.warns(UserWarning, match="no guarantee without labelled cells"):
        cautious = tl.reannotate(named, max_error=0.001, copy=True)
    is_root = cautious.obs["annotation"] == get.ontology(cautious).root
    assert cautious.obs["annotation_confidence"][~is_root].min() > 0.999
    assert (cautious.obs["annotation_confidence"][is_root] == 0).all()


def test_one_short_warning_tells_of_all_that_cannot_be_used(cells):
    missing = [f"missing{number}" for number in range(500)]
    markers = MARKERS | {"B": [*MARKERS["B"], "gene30", "gene30-"], "DC": [MARKERS["DC"][0], *missing, "gene0-"]}
    with pytest.warns(UserWarning, match=r"(?s)'missing0'.* 488 more.*'gene30 in B'.*no cells: 'DC'") as caught:
        answers = annotate(cells, markers=markers)
    assert len(caught) == 1
    assert len(str(caught[0].message)) < 500
    assert "DC" not in set(answers)
    assert (answers[cells.obs["truth"] == "B"] == "B").mean() > 0.9


def test_a_gene_that_all_types_express_takes_no_cells_and_case_does_not_matter(cells):
    is_b = cells.obs["truth"] == "B"
    cells.X[:, :3] *= is_b.to_numpy()[:, None]
    answers = annotate(cells, markers={"B": ["GENE0", "GENE1", "GENE2"], "bone": ["GENE60"]}, ontology=None)
    assert (answers == np.where(is_b, "B", "cell")).mean() > 0.95


def test_long_overlapping_lists_are_told_apart_by_the_genes_that_differ(cells):
    full = planted_markers(8)
    markers = {name: full[name] + full.get(PARENTS[name], []) for name in LEAVES}
    markers |= {f"absent {number}": full["T"][number:] for number in range(4)}
    assert (annotate(cells, markers=markers, ontology=None) == cells.obs["truth"]).mean() > 0.95


def test_symbols_are_found_beside_ids_in_raw_of_scaled_data(cells):
    cells.var = pd.DataFrame({"feature_name": cells.var_names}, [f"ENSG{i:011d}" for i in range(cells.n_vars)])
    sc.pp.normalize_total(cells)
    sc.pp.log1p(cells)
    cells.raw = cells.copy()
    cells = cells[:, 3:].copy()  # B's markers are in .raw only
    sc.pp.scale(cells)
    assert (annotate(cells) == cells.obs["truth"]).mean() > 0.95
    assert "gene0" in cells.uns["annotation"]["markers"]["gene"]


def test_backed_data_beyond_max_cells(cells, tmp_path):
    cells.write_h5ad(tmp_path / "cells.h5ad")
    backed = ad.read_h5ad(tmp_path / "cells.h5ad", "r")
    assert (annotate(backed, options=QUICK | {"max_cells": 150}) == cells.obs["truth"]).mean() > 0.9


@pytest.mark.parametrize(
    ("markers", "error", "message"),
    [
        (None, TypeError, "Pass `labels_key`.*or `markers`"),
        (["gene0"], TypeError, "must be a dict"),
        ({}, ValueError, "lists no genes"),
        ({"B": ["MS4A1"]}, ValueError, "None of the markers"),
        ({"B": ["gene0", "gene0-"]}, ValueError, "no usable positive marker"),
        ({"T": {"CD4": ["gene0"]}}, ValueError, "a key of its own"),
        ({"CD44": ["gene0"]}, ValueError, r"(?s)types in `markers`.*Did you mean 'CD4'"),
    ],
)
def test_refusals(cells, markers, error, message):
    with refuses(cells, error, message):
        annotate(cells, markers=markers)


def test_the_plot_shows_each_markers_share_and_boxes_what_is_expected(named):
    ax = sctree.pl.marker_evidence(named, n_genes=1, show=False)
    genes = {text.get_position()[0]: text.get_text() for text in ax.texts if text.get_fontstyle() == "italic"}
    rows = {text.get_position()[1]: text.get_text() for text in ax.texts if text.get_position()[0] == 0}
    assert sorted(genes.values()) == sorted([*(own[0] for own in MARKERS.values()), "gene0\u2212"])

    def at(x, y):
        return rows[min(rows, key=lambda own: abs(own - y))], genes[min(genes, key=lambda own: abs(own - x))]

    boxed = {gene for row, gene in (at(*box.get_center()) for box in ax.patches) if row == "DC"}
    assert boxed == {MARKERS["myeloid"][0], MARKERS["DC"][0], "gene0\u2212"}
    (dots,) = (collection for collection in ax.collections if collection.get_gid() == "dots")
    places = pd.MultiIndex.from_tuples([at(x, y) for x, y in dots.get_offsets()])
    drawn = pd.DataFrame({"level": dots.get_array(), "area": dots.get_heights() ** 2}, places).unstack(fill_value=0)
    assert drawn["level", MARKERS["CD8"][0]].idxmax() == "CD8"
    shares = pd.Series(named.X[:, 0] > 0).groupby(named.obs["annotation"].to_numpy(str)).mean()[drawn.index]
    np.testing.assert_allclose(drawn["area", "gene0"] / drawn["area", "gene0"].max(), shares / shares.max())
    with pytest.raises(KeyError, match="holds no markers"):
        sctree.pl.marker_evidence(tl.annotate(named, "label", options=QUICK, copy=True))
