"""Merging, moving, dropping and splitting, and everything that follows the edited tree."""

import io
import warnings
from unittest.mock import Mock

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from Bio import Phylo
from comparing import assert_same, refuses
from planted import nested_types
from releases import FOLDERS, open_file

import sctree

TREE_COLUMNS = ["hdtree", "hdtree_confidence"]


@pytest.fixture(scope="module")
def _labelled():
    adata = nested_types()
    adata.obs["type"] = adata.obs["type"].cat.rename_categories("t{}".format)
    adata.obs["class"] = adata.obs["class"].cat.rename_categories("c{}".format)
    sctree.tl.hdtree(adata, groupby=["class", "type"], n_steps=100)
    return adata


@pytest.fixture
def labelled(_labelled):
    """Three classes c0 to c2, of three types each, t0 to t8."""
    return _labelled.copy()


@pytest.fixture(scope="module")
def _study(_counts):
    adata = _counts.copy()
    adata.obs["mouse"] = (np.arange(adata.n_obs) % 8).astype(str)
    adata.obs["treated"] = adata.obs["mouse"] < "4"
    sctree.tl.hdtree(adata, groupby="branch", n_steps=100)
    sctree.tl.markers(adata, n_genes=5, mask_var=np.arange(adata.n_vars) % 2 == 0)
    sctree.tl.dendrogram(adata)
    sctree.tl.decoder(adata, n_steps=60, options={"n_hidden": 16})
    sctree.tl.lineage(adata, adata.obs["time"].idxmin())
    sctree.tl.branch_genes(adata)
    sctree.tl.compare(adata, "treated", sample_key="mouse")
    return adata


@pytest.fixture
def study(_study):
    """A tree over the branches B0 to B4, with every result that builds on it."""
    return _study.copy()


def numbers(adata):
    return {name: node for node, name in sctree.get.nodes(adata)["name"].dropna().items()}


def check_tree(adata):
    """The table of nodes is a binary tree, and agrees with each cell's path and with every cut."""
    table = sctree.get.nodes(adata)
    graph = nx.DiGraph(zip(table["parent"][1:], table.index[1:], strict=True))
    assert nx.is_arborescence(graph)
    assert set(graph) == set(table.index)
    assert {degree for _, degree in graph.out_degree} == {0, 2}
    path = adata.obsm["hdtree_path"]
    steps = np.c_[np.zeros(len(path), int), path]
    assert (table["parent"][path[path >= 0]] == steps[:, :-1][path >= 0]).all()
    assert pd.Series(path[path >= 0]).value_counts().to_dict() == table["n_cells"][1:].to_dict()
    leaf = steps[np.arange(len(path)), (path >= 0).sum(1)]
    for column in adata.uns["hdtree"]["cuts"]:
        clusters = sctree.get.nodes(adata, key=column)["cluster"][leaf].astype(object).where(leaf > 0)
        assert clusters.fillna("").tolist() == adata.obs[column].astype(object).fillna("").tolist()
        assert (adata.obs[f"{column}_confidence"].between(0, 1) == (leaf > 0)).all()
        tips = Phylo.read(io.StringIO(sctree.get.newick(adata, key=column)), "newick").get_terminals()
        assert len(tips) == len(adata.obs[column].cat.categories)


def random_edit(adata, rng):
    graph = sctree.get.tree(adata)
    clusters = list(adata.obs["hdtree"].cat.categories)
    node = int(rng.choice(list(graph)[1:]))
    action = rng.choice(["merge", "move", "move", "drop", "split", "cut"]) if len(clusters) > 4 else "cut"
    if action == "merge":
        sctree.tl.merge(adata, rng.choice(clusters, rng.integers(2, 4), replace=False), name=rng.choice([None, "m"]))
    elif action == "move":
        beside = sorted(set(graph) - nx.descendants(graph, node) - {node})
        sctree.tl.move(adata, node, beside=int(rng.choice(beside)))
    elif action == "drop":
        small = sctree.get.nodes(adata).query(f"n_cells < {graph.nodes[0]['n_cells'] / 4}")
        sctree.tl.drop(adata, [int(rng.choice(small.index)), adata.obs["hdtree"].value_counts().idxmin()])
    elif action == "split":
        sctree.tl.split(adata, node if graph.nodes[node]["n_cells"] > 60 else 0, n_clusters=5)
    else:
        sctree.tl.cut(adata, n_clusters=len(clusters) + 1, min_cells=1)


def test_random_edits_leave_a_tree_that_maps_its_own_cells_back(deep, reopen, request):
    rng = np.random.default_rng(int("zarr" in request.node.name))
    adata = deep
    sctree.tl.cut(adata, n_clusters=3, key_added="coarse")
    sctree.tl.cut(adata, n_clusters=15, key_added="fine")
    retired = set()
    for step in range(10):
        before = set(sctree.get.nodes(adata).index)
        was_dropped = adata.obs["hdtree"].isna()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Earlier results are kept|Splitting|This cut joins")
            random_edit(adata, rng)
        if step == 4:
            adata = reopen(adata)
        check_tree(adata)
        after = set(sctree.get.nodes(adata).index)
        assert not after & retired
        assert adata.obs["hdtree"][was_dropped].isna().all()
        retired |= before - after
    query = sctree.tl.ingest(nested_types(), reopen(sctree.get.reference(adata, key="hdtree")), copy=True)
    np.testing.assert_array_equal(query.obsm["hdtree_path"], adata.obsm["hdtree_path"])
    columns = [*TREE_COLUMNS, "coarse", "coarse_confidence", "fine"]
    pd.testing.assert_frame_equal(query.obs[columns], adata.obs[columns], atol=1e-4)


def test_a_merge_is_one_node_that_no_cut_divides(labelled):
    before = numbers(labelled)
    members = labelled.obs["type"].isin(["t1", "t3", "t8"])
    sctree.tl.merge(labelled, ["t1", "t3", before["t8"]], name="three")
    after = numbers(labelled)
    assert all(after[name] == before[name] for name in labelled.obs["type"].cat.categories)
    assert sctree.get.nodes(labelled).loc[after["three"], "n_cells"] == members.sum()
    assert sctree.get.nodes(labelled).query("index in parent")["pval"].notna().all()
    for arguments in ({"n_clusters": 30}, {}):
        sctree.tl.cut(labelled, **arguments)
        assert ((labelled.obs["hdtree"] == "three") == members).all()
    assert labelled.obs["hdtree"].nunique() == 7
    sctree.tl.split(labelled, "three")
    assert (labelled.obs["hdtree"].astype(str) == labelled.obs["type"]).all()
    assert sctree.get.edits(labelled)[["action", "node"]].values.tolist() == [
        ["merge", after["three"]],
        ["split", after["three"]],
    ]


def test_one_name_for_several_clusters_is_a_merge(labelled):
    merged = sctree.tl.merge(labelled, ["t0", "t8"], name="t0", copy=True)
    sctree.tl.rename_clusters(labelled, {"t8": "t0"})
    assert_same(merged.obs, labelled.obs)
    assert sctree.get.newick(labelled) == sctree.get.newick(merged)
    assert sctree.get.newick(labelled).count("t0") == 1


def test_a_merge_in_another_column_leaves_the_clusters(labelled):
    sctree.tl.rename_clusters(labelled, {"t0": "x", "t8": "x"}, key_added="mine")
    assert (labelled.obs["hdtree"].astype(str) == labelled.obs["type"]).all()
    assert sctree.get.newick(labelled, key="mine").count("x") == 1
    check_tree(labelled)


def test_a_moved_cluster_joins_the_coarser_cluster_of_its_sibling(labelled):
    sctree.tl.cut(labelled, n_clusters=3, key_added="coarse")
    before = labelled.obs[TREE_COLUMNS].copy()
    sctree.tl.move(labelled, "t0", beside="t8")
    assert set(labelled.obs["coarse"][labelled.obs["type"] == "t0"]) == {"c2"}
    pd.testing.assert_frame_equal(labelled.obs[TREE_COLUMNS], before, check_categorical=False)


def test_a_move_between_named_classes_makes_no_copy(deep):
    sctree.tl.cut(deep, n_clusters=3, key_added="coarse")
    sctree.tl.rename_clusters(deep, dict(zip(deep.obs["coarse"].cat.categories, "abc", strict=True)), key="coarse")
    first, *_, last = deep.obs["hdtree"].cat.categories
    sctree.tl.move(deep, first, beside=last)
    assert sctree.get.taxonomy(deep, n_genes=0).loc[first, "coarse"] == "c"
    assert list(sctree.get.results(deep).index) == ["hdtree"]


def test_parts_are_named_after_their_cluster_and_a_cut_says_when_it_joins_them(labelled):
    sctree.tl.split(labelled, "t0", n_clusters=3)
    parts = labelled.obs["hdtree"].copy()
    assert set(parts[labelled.obs["type"] == "t0"]) == {"t0 1", "t0 2", "t0 3"}
    with pytest.warns(UserWarning, match="joins the parts.*'t0'"):
        sctree.tl.cut(labelled, n_clusters=3)
    sctree.tl.cut(labelled)
    pd.testing.assert_series_equal(labelled.obs["hdtree"], parts)


def test_all_but_one_cluster_can_be_dropped(labelled):
    sctree.tl.drop(labelled, ["c0", "c1", "t6", "t7"])
    assert (labelled.obs["hdtree"].notna() == (labelled.obs["type"] == "t8")).all()
    assert sctree.get.newick(labelled) == "t8;"


@pytest.mark.parametrize("edit", ["merge", "move", "drop", "split"])
def test_results_follow_an_edit(study, counts, edit):
    root = study.obs["time"].idxmin()
    if edit == "merge":
        sctree.tl.merge(study, ["B1", "B4"])
    elif edit == "move":
        sctree.tl.move(study, "B0", beside="B4")
    elif edit == "drop":
        sctree.tl.drop(study, "B4")
    else:
        sctree.tl.split(study, "B1", n_clusters=3)
    assert not [key for key in study.uns if "previous" in key]
    fresh = study.copy()
    sctree.tl.markers(fresh, n_genes=5, mask_var=np.arange(study.n_vars) % 2 == 0)
    sctree.tl.dendrogram(fresh)
    sctree.tl.lineage(fresh, root, key_added="new")
    sctree.tl.compare(fresh, "treated", sample_key="mouse", key_added="again")
    assert_same(sctree.get.markers(study), sctree.get.markers(fresh))
    assert_same(sctree.get.fates(study), sctree.get.fates(fresh, key="new"))
    assert_same(sctree.get.comparison(study, "abundance"), sctree.get.comparison(fresh, "abundance", key="again"))
    assert_same(study.uns["dendrogram_hdtree"], fresh.uns["dendrogram_hdtree"])
    assert len(sctree.get.branch_genes(study, "lineage"))
    assert set(sctree.tl.generate(study, 300).obs["cluster"]) == set(study.obs["hdtree"].dropna())
    for plot in (sctree.pl.tree, sctree.pl.lineage):
        assert plot(study, return_fig=True).axes[0].has_data()
    sctree.pl.explore(study)
    query = sctree.tl.ingest(counts, sctree.get.reference(study), copy=True)
    assert (query.obs["lineage_pseudotime"].isna() == query.obs["hdtree"].isna()).all()


def test_dropped_cells_leave_all_statistics(study):
    sctree.tl.drop(study, "B4")
    dropped = study.obs["branch"] == "B4"
    assert study.obs.filter(regex="hdtree|lineage|compare")[dropped].isna().all(axis=None)
    assert (study.obsm["hdtree_path"][dropped] == -1).all()
    without = study[~dropped].copy()
    sctree.tl.markers(without, n_genes=5, mask_var=np.arange(study.n_vars) % 2 == 0)
    sctree.tl.compare(without, "treated", sample_key="mouse", key_added="again")
    assert_same(sctree.get.comparison(study, "abundance"), sctree.get.comparison(without, "abundance", key="again"))
    for getter in (sctree.get.nodes, sctree.get.markers, lambda adata: sctree.get.composition(adata, "mouse")):
        assert_same(getter(study), getter(without))
    assert sctree.get.pseudobulk(study, "mouse", min_cells=1).X.sum() == without.X.sum()
    assert set(sctree.get.lineage_graph(study, groupby="branch")) == {"B0", "B1", "B2", "B3"}
    for graph in ("neighbors", "paper"):
        assert sctree.get.path(study, "B1", "B3", graph=graph)["n_cells"].all()
    sctree.tl.support(study, n_resamples=1)


def test_named_ends_outlive_a_split_but_not_a_drop(study):
    tips = ["B2", "B3", "B4"]
    sctree.tl.lineage(study, "B0", groupby="hdtree", terminals=tips, key_added="named")
    sctree.tl.split(study, "B2", n_clusters=2)
    assert list(sctree.get.fates(study, key="named")) == tips
    sctree.tl.drop(study, "B4")
    assert list(sctree.get.fates(study, key="named")) == tips[:2]


def test_a_result_that_cannot_be_repeated_is_kept_with_the_earlier_tree(study):
    sctree.tl.lineage(study, "B4", groupby="branch", key_added="back")
    before = sctree.get.fates(study, key="back")
    with pytest.warns(UserWarning, match="kept under new keys"), pytest.warns(UserWarning, match="'back' could not"):
        sctree.tl.drop(study, "B4")
    assert_same(sctree.get.fates(study, key="back_previous"), before)
    assert "back" not in study.uns
    assert len(sctree.get.lineages(study))


def test_an_edit_in_a_subset_keeps_the_markers_of_the_other_clusters(labelled):
    sctree.tl.markers(labelled)
    subset = labelled[labelled.obs["class"] == "c0"].copy()
    sctree.tl.merge(subset, ["t0", "t1"], name="both")
    assert_same(*(sctree.get.markers(adata, node="t5") for adata in (subset, labelled)))
    assert len(sctree.get.markers(subset, node="both"))
    with refuses(subset, ValueError, "All cells of adata are in dropped clusters"):
        sctree.tl.drop(subset, "c0")


def test_a_cut_never_gives_two_nodes_one_name(labelled):
    sctree.tl.rename_clusters(labelled, {"c0": "T", "c1": "T"})
    sctree.tl.cut(labelled, n_clusters=3, key_added="coarse")
    assert labelled.obs["coarse"].nunique() == 3


def test_scores_and_scanpys_plots_leave_out_dropped_cells(labelled):
    sctree.tl.dendrogram(labelled)
    sctree.tl.drop(labelled, "t4")
    scores = sctree.metrics.tree_scores(labelled.obs["type"], labelled.obs["hdtree"], sctree.get.tree(labelled))
    assert scores["ACC"] == 1
    ax = sc.pl.correlation_matrix(labelled, "hdtree", show=False)[-2]
    assert [label.get_text() for label in ax.get_xticklabels()] == list(labelled.obs["hdtree"].cat.categories)
    names = labelled.obs["hdtree"].cat.categories
    correlation = pd.DataFrame(labelled.uns["dendrogram_hdtree"]["correlation_matrix"], names, names)
    assert set(correlation["t0"].nlargest(3).index) == {"t0", "t1", "t2"}


def test_a_reference_without_cells_can_be_edited(labelled):
    reference = sctree.get.reference(labelled)
    sctree.tl.drop(reference, "t2")
    sctree.tl.merge(reference, ["t0", "t5"], name="both")
    query = sctree.tl.ingest(nested_types(draw=1), reference, copy=True)
    assert query.obs["hdtree"][query.obs["type"] == "2"].isna().mean() > 0.95
    assert (query.obs["hdtree"][query.obs["type"].isin(["0", "5"])] == "both").mean() > 0.95


@pytest.mark.filterwarnings("ignore:Earlier results")
@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_released_file_can_be_edited(folder):
    adata = open_file(folder / "reference.h5ad")
    first, *_, last = adata.obs["hdtree"].cat.categories
    sctree.tl.merge(adata, [first, last], name="both")
    check_tree(adata)
    assert len(sctree.get.markers(adata, node="both"))
    assert list(sctree.get.fates(adata)) == ["B1", "B2"]
    assert set(sctree.tl.generate(adata, 20, cluster="both").obs["cluster"]) == {"both"}


def test_refusals(labelled):
    sctree.tl.drop(labelled, "t4")
    part = int(sctree.get.nodes(labelled).query("cluster == 't0'").index[-1])
    for error, match, call in [
        (KeyError, "Did you mean", lambda: sctree.tl.drop(labelled, "t00")),
        (KeyError, "9999 is neither", lambda: sctree.tl.move(labelled, 9999, beside="t0")),
        (KeyError, "get.edits", lambda: sctree.tl.merge(labelled, ["t4", "t0"])),
        (TypeError, "number or by its name", lambda: sctree.tl.drop(labelled, 1.5)),
        (ValueError, "lies below it", lambda: sctree.tl.move(labelled, "c0", beside="t0")),
        (ValueError, "lies below it", lambda: sctree.tl.move(labelled, "t0", beside="t0")),
        (ValueError, "a part of 't0'", lambda: sctree.tl.move(labelled, part, beside="t1")),
        (ValueError, "drop all clusters", lambda: sctree.tl.drop(labelled, ["c0", "c1", "c2"])),
        (ValueError, "drop all clusters", lambda: sctree.tl.drop(labelled, 0)),
        (ValueError, "empty", lambda: sctree.tl.drop(labelled, [])),
        (ValueError, "at least two", lambda: sctree.tl.merge(labelled, ["t0", "t0"])),
        (ValueError, "must be text", lambda: sctree.tl.merge(labelled, ["t0", "t1"], name=" ")),
    ]:
        with refuses(labelled, error, match):
            call()


def test_an_integer_is_a_node_and_a_string_is_a_name(fitted):
    assert_same(sctree.tl.drop(fitted, "1", copy=True).obs, sctree.tl.drop(fitted, 1, copy=True).obs)
    fitted.obs["leiden"] = fitted.obs["branch"].cat.codes.astype(str)
    sctree.tl.hdtree(fitted, groupby="leiden", n_steps=30)
    node = numbers(fitted)["0"]
    assert (sctree.tl.drop(fitted, "0", copy=True).obs["hdtree"].isna() == (fitted.obs["leiden"] == "0")).all()
    sctree.tl.rename_clusters(fitted, {0: "all"})
    assert (numbers(fitted)["all"], numbers(fitted)["0"]) == (0, node)
    with refuses(fitted, KeyError, "pass an integer"):
        sctree.tl.drop(fitted, "7")
    sctree.tl.cut(fitted, n_clusters=2, key_added="halves")
    for name in set(fitted.obs["halves"]) & set(fitted.obs["leiden"]):
        assert ((fitted.obs["halves"] == name) == (fitted.obs["leiden"] == name)).all()


def test_every_label_of_every_level_is_a_node_however_unlike_its_parts(reopen):
    adata = nested_types()
    kind = adata.obs["type"].astype(int)
    adata.obs["odd"] = np.where(kind == 8, "2", (kind % 2).astype(str))
    adata.obs["top"] = np.where(adata.obs["odd"] == "0", "even", "rest")
    sctree.tl.hdtree(adata, groupby=["top", "odd", "type"], n_steps=50)
    adata = reopen(adata)
    check_tree(adata)
    assert (adata.obs["hdtree"].astype(str) == adata.obs["type"]).all()
    assert {"rest", "1 (odd)"} <= set(numbers(adata))
    assert (sctree.tl.drop(adata, "even", copy=True).obs["hdtree"].isna() == (adata.obs["top"] == "even")).all()
    assert not len(sctree.get.edits(adata))
    for level in ("top", "odd"):
        sctree.tl.cut(adata, n_clusters=adata.obs[level].nunique())
        assert adata.obs.groupby("hdtree", observed=True)[level].nunique().max() == 1


def test_levels_that_do_not_nest_are_refused(labelled):
    labelled.obs.loc[labelled.obs_names[0], "class"] = "c2"
    with refuses(labelled, ValueError, "'t0' is in 'c2', 'c0'"):
        sctree.tl.hdtree(labelled, groupby=["class", "type"])
    with refuses(labelled, ValueError, "from coarse to fine"):
        sctree.tl.hdtree(labelled, groupby=["type", "class"])


def test_an_edit_without_genes_says_what_it_could_not_compute(labelled, caplog):
    sctree.tl.markers(labelled, n_genes=2)
    labelled.X = None
    del labelled.obsm["hdtree_input"]
    with pytest.warns(UserWarning, match="no markers until.*no gene values"):
        sctree.tl.merge(labelled, ["t4", "t0"], name="both")
    assert "not tested again" in caplog.text
    assert "both" in set(labelled.obs["hdtree"])


@pytest.mark.parametrize("error", [ValueError, KeyError])
@pytest.mark.parametrize("step", ["find_markers", "read_points", "lineage", "branch_genes", "compare"])
def test_a_bug_during_an_edit_surfaces_as_itself(study, monkeypatch, step, error):
    monkeypatch.setattr(f"sctree.tl._edit.{step}", Mock(side_effect=error("a bug")))
    with refuses(study, error, "^'?a bug'?$"):
        sctree.tl.merge(study, ["B1", "B4"])


@pytest.mark.parametrize(
    ("step", "call"),
    [
        ("sctree.get._results._given", lambda adata, path: sctree.get.results(adata)),
        ("sctree._results.quality.cluster_quality", lambda adata, path: sctree.pl.explore(adata).save(path)),
        ("sctree._results.lineage_input.read_points", lambda adata, path: sctree.tl.lineage(adata, adata.obs_names[0])),
    ],
)
def test_a_bug_is_not_taken_for_a_fault_of_the_data(study, monkeypatch, tmp_path, step, call):
    monkeypatch.setattr(step, Mock(side_effect=ValueError("a bug")))
    with refuses(study, ValueError, "^a bug$"):
        call(study, tmp_path / "page.html")


def test_a_comparison_that_loses_a_sample_to_an_edit_is_kept_with_the_earlier_tree(study):
    study.obs["mouse"] = study.obs["mouse"].astype(str).mask(study.obs["branch"] == "B4", "9")
    study.obs["treated"] = study.obs["mouse"] < "4"
    sctree.tl.compare(study, "treated", sample_key="mouse")
    with pytest.warns(UserWarning, match="kept under new keys"), pytest.warns(UserWarning, match="'9' were dropped"):
        sctree.tl.drop(study, "B4")
    assert "compare_previous" in study.uns
