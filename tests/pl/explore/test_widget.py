"""What Python puts into the widget and the page."""

import base64
import gc
import json
import re
import weakref
import zlib

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from comparing import assert_same
from releases import FOLDERS

import sctree
from sctree.pl._explore import page
from sctree.pl._explore.colorings import rounded

PACKED = r"(?<=[\" ])e[FA][A-Za-z0-9+/]{10,}={0,2}"  # the header of zlib, in Base64


def unpack(text):
    return json.loads(zlib.decompress(base64.b64decode(text)))


def unpack_column(text):
    header, codes = text.split()
    column = unpack(header)
    planes = np.frombuffer(zlib.decompress(base64.b64decode(codes)), np.uint8).reshape(-1, column["nCells"])
    return column | {"values": [column["levels"][code] for code in 256 ** np.arange(len(planes)) @ planes]}


@pytest.fixture
def saved(tmp_path):
    """Saves an explorer, and reads its scene and its colourings back."""

    def save_and_read(explorer, **options):
        explorer.save(tmp_path / "page.html", **options)
        text = (tmp_path / "page.html").read_text(encoding="utf-8")
        content = json.loads(re.search(r'id="content">(.*?)</script>', text, re.DOTALL)[1])
        return content["scene"], {name: unpack_column(packed) for name, packed in content["colorings"]}

    return save_and_read


def ask(explorer, action, **request):
    """Python's answer to a view that is up to date."""
    return explorer._result({"action": action, "version": explorer._scene["version"], **request})


def markers_of(scene):
    return {marker["gene"] for node in scene["nodes"] for marker in node["markers"]}


def test_a_page_holds_the_columns_the_markers_and_the_genes_asked_for(mapped, saved):
    before = mapped.copy()
    scene, held = saved(sctree.pl.explore(mapped, color="gene1"), genes=["gene0"], obs=mapped.obs.columns, markers=True)
    assert markers_of(scene)
    assert set(held) == {*mapped.obs.columns, "gene0", "gene1", *markers_of(scene)}
    assert held["gene0"]["values"] == mapped[:, "gene0"].X.toarray()[:, 0].tolist()
    np.testing.assert_allclose(held["time"]["values"], mapped.obs["time"], rtol=0.005)
    assert {curve["name"] for curve in scene["lineages"]} == set(sctree.get.lineages(mapped).index)
    assert_same(mapped.uns, before.uns)
    pd.testing.assert_frame_equal(mapped.obs, before.obs)


def all_text(content):
    """The content as text, with every packed part unpacked."""
    text = json.dumps(content, default=str)
    return text + "".join(zlib.decompress(base64.b64decode(p)).decode("latin-1") for p in re.findall(PACKED, text))


@pytest.fixture
def patients(compared):
    """Cells whose names, columns and another tree identify patients."""
    compared.obs_names = [f"MRN-cell{row}" for row in range(compared.n_obs)]
    compared.obs["MRN-column"] = pd.Categorical(np.resize(["MRN-1", "MRN-2"], compared.n_obs))
    compared.obs["kind"] = pd.Categorical(["a"] * compared.n_obs, ["MRN-removed", "a"])
    design = compared.uns["compare"]["design"]
    design["samples"] = np.array([f"MRN-{name}" for name in design["samples"]], dtype=object)
    sctree.tl.rename_clusters(compared, {compared.obs["labelled"].iloc[0]: "MRN-1"}, key="labelled")
    return compared


def test_by_default_no_patient_reaches_a_page_or_a_saved_notebook(patients, saved, caplog):
    explorer = sctree.pl.explore(patients, color="kind")
    for name in (patients.var_names[0], "MRN-column"):
        ask(explorer, "color", name=name)
    ask(explorer, "update", name="kind")  # as a new view does, which opens in the first colouring again
    scene, held = saved(explorer)
    assert "MRN-" not in all_text([scene, held, explorer.get_state()])
    assert {"kind", "hdtree", "hdtree_confidence", "compare", "compare_log2fc"} <= set(scene["columns"])
    assert set(held) == set(scene["columns"])
    assert held["kind"]["categories"] == ["a"]
    assert "row numbers" in caplog.text
    assert all(repr(name) in caplog.text for name in scene["columns"])


def test_columns_and_names_are_included_on_request(patients, saved, caplog):
    scene, held = saved(sctree.pl.explore(patients), obs="MRN-column", cell_names=True)
    assert unpack(scene["names"]) == patients.obs_names.tolist()
    assert held["MRN-column"]["categories"] == ["MRN-1", "MRN-2"]
    assert "MRN-cell" in all_text(scene)
    assert "the cells' names" in caplog.text
    assert "'MRN-column'" in caplog.text


def test_a_large_page_keeps_the_best_markers_and_all_that_was_asked_for(mapped, saved, tmp_path, monkeypatch):
    explorer = sctree.pl.explore(mapped)
    scene, everything = saved(explorer, genes="gene0", markers=True)
    limit = (tmp_path / "page.html").stat().st_size - 2000
    monkeypatch.setattr(page, "_SIZE_WITH_MARKERS", limit)
    _, held = saved(explorer, genes="gene0", markers=True)
    assert (tmp_path / "page.html").stat().st_size <= limit
    assert set(held) < set(everything)
    assert {"gene0", *scene["columns"], scene["nodes"][1]["markers"][0]["gene"]} <= set(held)


def test_a_shuffled_subset_with_repeated_names_is_recounted(compared, saved):
    subset = compared[np.random.default_rng(0).permutation(np.flatnonzero(compared.obs["class"] != "0"))].copy()
    subset.obs_names = ["cell"] * subset.n_obs
    with pytest.warns(UserWarning, match="names"):
        view = subset.copy()[:]
    explorer = sctree.pl.explore(view)
    scene, _ = saved(explorer)
    sizes = sctree.get.nodes(subset)["n_cells"]
    assert {node["number"]: node["size"] for node in scene["nodes"]} == sizes[sizes > 0].to_dict()
    leaves = [scene["nodes"][at]["number"] for at in unpack(scene["cells"])["leaf"]]
    assert leaves == subset.obsm["hdtree_path"].max(1).tolist()


def test_a_selection_takes_what_anndata_takes(mapped):
    explorer = sctree.pl.explore(mapped)
    assert mapped[explorer.selection].n_obs == 0
    mask = mapped.obs["branch"] == "B1"
    for index in (
        mask,
        mask.tolist(),
        mapped.obs_names[mask],
        "cell3",
        3,
        -1,
        [0, 1],
        np.s_[5:20:2],
        np.s_[mask, :],
        [],
    ):
        explorer.selection = index
        assert mapped[explorer.selection].obs_names.equals(mapped[index].obs_names)
    for wrong, match in (([240], "240 cells"), ([True, False], "240 cells"), (mask.astype(int), "mask")):
        with pytest.raises(ValueError, match=match):
            explorer.selection = wrong
    with pytest.raises(KeyError, match="nobody"):
        explorer.selection = ["nobody"]


def test_a_selection_gives_the_same_cells_after_a_filter(mapped):
    explorer = sctree.pl.explore(mapped)
    explorer.selection = ["cell3", "cell200"]
    assert mapped[::-1][:-2].copy()[explorer.selection].obs_names.tolist() == ["cell3", "cell200"]
    mapped._inplace_subset_obs(np.arange(100, 240))
    assert explorer.selection.tolist() == ["cell200"]
    explorer.selection = 0
    assert explorer.selection.tolist() == ["cell100"]
    mapped.obs_names = mapped.obs_names + "-1"
    with pytest.raises(ValueError, match="have changed"):
        mapped[explorer.selection]


def test_with_repeated_names_a_selection_is_a_mask(mapped):
    mapped.obs_names = ["a", "b"] * 120
    explorer = sctree.pl.explore(mapped)
    explorer.selection = [4, 7]
    assert np.flatnonzero(explorer.selection).tolist() == [4, 7]
    with pytest.warns(UserWarning, match="names"):
        mapped._inplace_subset_obs(np.arange(100))
    with pytest.raises(ValueError, match="have changed"):
        mapped[explorer.selection]


def test_genes_come_from_raw_by_symbol_or_id(mapped, saved):
    mapped.var["feature_name"] = mapped.var_names
    mapped.var_names = [f"ENSG{number:011}" for number in range(mapped.n_vars)]
    mapped.raw = mapped.copy()
    expected = mapped.X[:, 3].toarray()[:, 0].tolist()
    mapped.X = mapped.X * -1
    _, held = saved(sctree.pl.explore(mapped, color="gene3"), genes="ENSG00000000003")
    assert held["gene3"]["source"] == "raw.X"
    assert held["gene3"]["values"] == held["ENSG00000000003"]["values"] == expected


@pytest.mark.parametrize("read", [lambda path: ad.read_h5ad(path, backed="r"), ad.experimental.read_lazy])
def test_files_on_disk_give_the_same_page(mapped, saved, read):
    on_disk = read(FOLDERS[1] / "reference.h5ad")
    scene, held = saved(sctree.pl.explore(on_disk), obs=["branch", "time"], markers=True)
    assert (scene, held) == saved(sctree.pl.explore(mapped), obs=["branch", "time"], markers=True)


def test_odd_columns_and_no_genes(mapped, saved):
    adata = ad.AnnData(obs=mapped.obs, obsm=mapped.obsm, uns=mapped.uns)
    adata.obs = adata.obs.assign(
        lists=[[1]] * 240,
        barcode=list(map(str, range(240))),
        flag=pd.array([True, None] * 120),
        ratio=[np.inf, 0.5] * 120,
        empty=np.nan,
    )
    _, held = saved(sctree.pl.explore(adata), obs=adata.obs.columns.drop("lists"), markers=True)
    assert set(held) == set(adata.obs.columns) - {"lists"}
    assert len(set(held["barcode"]["colors"])) > 100
    assert held["flag"]["values"][:2] == [0, -1]
    assert held["ratio"]["values"][:2] == [None, 0.5]


def test_faulty_genes_cost_a_page_its_flags_and_the_cause_is_given(mapped, saved, caplog):
    mapped.X = mapped.X.astype(float)
    mapped.X.data[0] = np.nan
    scene, _ = saved(sctree.pl.explore(mapped))
    assert scene["flags"] is None
    assert "shows no quality flags. adata.X has NaN" in caplog.text


@pytest.mark.parametrize(
    ("options", "error", "match"),
    [
        ({"key": "hdtre"}, KeyError, "Call `sctree.tl.hdtree` first"),
        ({"basis": "poincare"}, KeyError, "Call `sctree.tl.poincare` first"),
        ({"basis": "umap"}, KeyError, "compute that embedding first"),
        ({"lineage_key": "other"}, KeyError, "Call `sctree.tl.lineage` first"),
        ({"key": "labelled", "compare_key": "compare"}, ValueError, "computed on the tree 'hdtree'"),
        ({"color": "Type"}, KeyError, "Did you mean 'type'"),
        ({"color": ["type", "class"]}, TypeError, "one column or gene"),
        ({"sample_key": "donr"}, KeyError, "adata.obs"),
        ({"layer": "counts"}, KeyError, "adata.layers"),
    ],
)
def test_refusals(compared, options, error, match):
    with pytest.raises(error, match=match):
        sctree.pl.explore(compared, **options)


def test_a_refused_save_leaves_the_old_file(mapped, tmp_path):
    path = tmp_path / "page.html"
    path.write_text("old")
    explorer = sctree.pl.explore(mapped)
    with pytest.raises(KeyError, match="Did you mean 'gene10'"):
        explorer.save(path, genes="gnee10")
    with pytest.raises(KeyError, match="Did you mean 'branch'"):
        explorer.save(path, obs="brunch")
    del mapped.uns["hdtree"]
    with pytest.raises(KeyError, match="hdtree"):
        explorer.save(path)
    assert path.read_text() == "old"


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0, 1.23456, 1.23456e-30, np.nan], [0, 1.23, 1.23e-30, np.nan]),
        ([1000.12345, 1000.98765], [1000.123, 1000.988]),
        ([123456, 7], [123456, 7]),
    ],
)
def test_values_keep_three_digits_of_what_tells_them_apart(values, expected):
    np.testing.assert_allclose(rounded(np.array(values, dtype=float)), expected, rtol=1e-12)


def test_a_page_and_a_view_follow_the_tree_the_cells_and_the_genes(mapped, saved):
    explorer = sctree.pl.explore(mapped, color="gene1")
    assert ask(explorer, "update", name="gene1")["scene"] is None
    explorer.selection = ["cell3", "cell200"]
    first = mapped.obs["hdtree"].iloc[-1]
    mapped.obs["hdtree"] = mapped.obs["hdtree"].cat.rename_categories({first: "renamed in pandas"})
    mapped._inplace_subset_obs(np.arange(100, 240)[::-1])
    mapped.X = mapped.X * 2
    scene, held = saved(explorer)
    assert "renamed in pandas" in [node["name"] for node in scene["nodes"]]
    assert held["gene1"]["values"] == mapped[:, "gene1"].X.toarray()[:, 0].tolist()
    assert explorer.selection.tolist() == ["cell200"]

    mapped._inplace_subset_var(mapped.var_names != "gene1")
    update = ask(explorer, "update", name="gene1")
    assert "gene1" not in unpack(update["genes"])
    assert unpack_column(update["coloring"])["name"] == "hdtree"


def test_a_deleted_anndata_is_freed_and_its_page_can_still_be_saved(unlinked, saved):
    adata = unlinked.copy()
    explorer = sctree.pl.explore(adata, color="gene1")
    explorer.selection = ["cell3"]
    alive = [weakref.ref(adata), weakref.ref(adata.X), weakref.ref(adata.obsm["hdtree_path"])]
    ask(explorer, "drop", nodes=[explorer._scene["nodes"][-1]["number"]])
    _, held = saved(explorer)
    del adata
    gc.collect()
    assert [reference() for reference in alive] == [None] * 3
    assert explorer.selection.tolist() == ["cell3"]
    assert saved(explorer)[1] == held
    with pytest.raises(ValueError, match="no longer exists"):
        saved(explorer, genes="gene2")


def test_a_view_needs_no_variable(mapped, saved):
    explorer = sctree.pl.explore(mapped[mapped.obs["branch"] == "B1"])
    gc.collect()
    _, held = saved(explorer, genes="gene2")
    assert held["gene2"]["values"] == mapped[mapped.obs["branch"] == "B1", "gene2"].X.toarray()[:, 0].tolist()
    with pytest.raises(ValueError, match="is a view"):
        ask(explorer, "name", nodes=[1], name="T")


def assert_same_fields(first, second):
    pd.testing.assert_frame_equal(first.obs, second.obs, check_like=True)
    assert_same(dict(first.obsm), dict(second.obsm))
    assert_same(first.uns, second.uns)


def test_the_lines_repeat_the_edits_and_undo_restores_every_field(unlinked):
    before = unlinked.copy()
    explorer = sctree.pl.explore(unlinked)
    first, second, third, fourth = map(int, sctree.get.nodes(unlinked).dropna(subset="name").index[-4:])
    ask(explorer, "name", nodes=[first], name='it\'s "T"')
    for action, request in (
        ("merge", {"nodes": [first, third], "name": None}),
        ("drop", {"nodes": [second]}),
        ("split", {"nodes": [fourth], "nClusters": 2}),
    ):
        ask(explorer, "update", name="hdtree")
        ask(explorer, action, **request)
    lines = ask(explorer, "update", name="hdtree")["history"]["lines"]
    assert [line.split("(")[0] for line in lines] == [
        f"sctree.tl.{tool}" for tool in ("rename_clusters", "merge", "drop", "split")
    ]
    repeated = before.copy()
    exec("\n".join(lines), {"sctree": sctree, "adata": repeated})
    assert_same_fields(unlinked, repeated)

    unlinked.obs["mine"] = before.obs["mine"] = 1
    for _ in range(4):
        ask(explorer, "undo")
        history = ask(explorer, "update", name="hdtree")["history"]
    assert history == {"lines": [], "canUndo": False}
    assert_same_fields(unlinked, before)


def test_no_edit_or_undo_overwrites_work_done_in_python(unlinked):
    explorer = sctree.pl.explore(unlinked)
    node = int(sctree.get.nodes(unlinked).dropna(subset="name").index[-1])
    ask(explorer, "name", nodes=[node], name="T")
    ask(explorer, "update", name="hdtree")
    unlinked.obs["hdtree"] = unlinked.obs["hdtree"].cat.rename_categories({"T": "mine"})
    with pytest.raises(ValueError, match="just changed"):
        ask(explorer, "drop", nodes=[node])
    with pytest.raises(ValueError, match="cannot be undone"):
        ask(explorer, "undo")
    explorer._before_cell(None)
    with pytest.raises(ValueError, match="is running"):
        ask(explorer, "drop", nodes=[node])
    assert "mine" in set(unlinked.obs["hdtree"])


def test_only_a_notebook_names_the_sample_behind_a_flag(unlinked, saved):
    first = unlinked.obs["hdtree"].value_counts().index[0]
    donors = np.where(unlinked.obs["hdtree"] == first, 0, np.arange(unlinked.n_obs) % 4)
    unlinked.obs["donor"] = [f"MRN-{donor}" for donor in donors]
    explorer = sctree.pl.explore(unlinked, sample_key="donor")
    assert "MRN-0" in ask(explorer, "flags")[first]
    assert "MRN-" not in all_text([saved(explorer), explorer.get_state()])
