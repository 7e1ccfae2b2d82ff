"""Files written by earlier releases. If a test here fails, mend the code: users' files cannot be written again."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from comparing import assert_same
from releases import FILES, FOLDERS, answers, open_file

import sctree

RESULTS = ["scVI", "hdtree", "poincare", "lineage", "annotation"]


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def folder(request):
    return request.param


@pytest.fixture
def reference(folder):
    return ad.read_h5ad(folder / "reference.h5ad")


def test_the_current_format_has_a_folder(fitted):
    assert FOLDERS[-1].name == f"format_{fitted.uns['hdtree']['format_version']}"


def test_its_results_can_be_read_and_drawn(reference):
    assert 0 <= sctree.get.tree(reference).nodes[0]["support"] <= 1
    assert sctree.get.newick(reference).count(",") == 3
    assert sctree.get.newick(reference, key="coarse").count(",") == 1
    assert set(sctree.get.markers(reference)["node"]) >= {1, 2}
    assert list(sctree.get.fates(reference)) == ["B1", "B2"]
    assert set(sctree.get.branch_genes(reference)["side"]) == {"B1", "B2"}
    assert set(sctree.get.ontology(reference).children("mature")) == {"B1", "B2"}
    np.testing.assert_allclose(sctree.get.posterior(reference).sum(axis=1), 1, atol=1e-4)
    for plot in (sctree.pl.tree, sctree.pl.poincare, sctree.pl.lineage, sctree.pl.trends, sctree.pl.ontology):
        assert plot(reference, return_fig=True).axes[0].has_data()


def test_every_model_maps_a_query_as_it_did(reference):
    query = ad.AnnData(reference.X[:, ::-1], obs=reference.obs[["batch"]], var=reference.var[[]].iloc[::-1])
    sctree.tl.ingest(query, reference[:0].copy())
    assert set(query.uns) >= set(RESULTS)
    assert set(query.obsm) == set(reference.obsm)
    assert set(query.obs) == set(reference.obs) - {"branch", "time"}
    for name in query.obsm:
        np.testing.assert_allclose(query.obsm[name], reference.obsm[name], atol=2e-3, err_msg=name)
    pd.testing.assert_frame_equal(query.obs, reference.obs[query.obs.columns], atol=2e-3, check_categorical=False)


def test_it_generates_cells_like_its_own(reference):
    def profile(adata):
        return np.log1p(adata.to_df()).mean()

    clusters = reference.obs["hdtree"]
    real = pd.DataFrame({name: profile(reference[clusters == name]) for name in clusters.cat.categories})
    for name in real:
        cells = sctree.tl.generate(reference[:0].copy(), 100, cluster=name)
        assert real.corrwith(profile(cells)).idxmax() == name


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_each_file_gives_its_recorded_answers(path):
    adata = open_file(path)
    before = adata.copy()
    given = answers(adata)
    assert_same(before, adata)
    with np.load(path.parent / "answers" / f"{path.name.split('.')[0]}.npz") as recorded:
        for question, answer in recorded.items():
            if answer.dtype.kind == "U":
                assert given[question].tolist() == answer.tolist(), question
            else:
                np.testing.assert_allclose(given[question], answer, atol=2e-3, rtol=1e-3, err_msg=question)


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_each_file_can_be_saved_again(path, tmp_path):
    adata = open_file(path)
    adata.var = adata.var.infer_objects()  # with pandas 3, anndata reads text as object from zarr, as str from .h5ad
    adata.write_h5ad(tmp_path / "again.h5ad")
    assert_same(adata, ad.read_h5ad(tmp_path / "again.h5ad"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_each_file_keeps_its_models_in_a_concatenation(path):
    adata = open_file(path)
    joined = ad.concat([adata[::2], adata[1::2]], uns_merge="first")
    table = sctree.get.results(joined)
    assert table["tool"].to_dict() == sctree.get.results(adata)["tool"].to_dict()
    for key in table.index[table["tool"].isin(["tl.hdtree", "tl.poincare", "tl.annotate"])]:
        sctree.get.model(joined, key=key)


def test_a_tree_of_the_first_format_can_be_split_on_its_genes(monkeypatch):
    monkeypatch.setattr("sctree._results.tree._MOST_COORDINATES", 10)  # the file has 60
    adata = open_file(FOLDERS[0] / "paper.h5ad")
    before = adata.obs["hdtree"].nunique()
    sctree.tl.split(adata, adata.obs["hdtree"].mode()[0], n_clusters=2)
    assert adata.obs["hdtree"].nunique() == before + 1
    assert adata.uns["hdtree"]["routers"][max(adata.uns["hdtree"]["routers"], key=int)]["refits"]["are_genes"].all()
