"""A query is in the reference's space, or is brought there, or the message names the cause.

These test the frozen input itself, which all tools share, against the reference's own cells.
"""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from scipy import sparse
from scipy.spatial.distance import cdist

import sctree
from sctree._input.alignment import Completion
from sctree._input.expression import detect_scale, gene_matrix
from sctree._input.options import InputOptions
from sctree._input.space import InputSpace, Query, read_input
from sctree._store import storable
from sctree._store.migrations.version_3 import input_step
from sctree._train.runtime import SERIAL

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(scope="module")
def _cells():
    cells = sctree.datasets.simulate_tree(300, n_genes=200, n_tips=3, mean_counts=2)
    return ad.AnnData(cells.X.toarray(), obs=cells.obs, var=cells.var[[]])


@pytest.fixture
def cells(_cells):
    return _cells.copy()


def frozen(reference, **arguments):
    """The reference's input, and its map as a file would hold it."""
    defaults = dict.fromkeys(["use_rep", "layer", "mask_var", "batch_key", "input_scale"])
    cells = read_input(reference, InputOptions(), **defaults | arguments, seed=0, runtime=SERIAL)
    return cells.points, InputSpace.from_dict(storable(cells.space.to_dict()))


def error(space, query, points):
    """The error of the query's first components, as a share of their spread."""
    return np.linalg.norm((space.transform(Query(query)) - points)[:, :4]) / np.linalg.norm(points[:, :4])


def logged(counts, total=1e4, base=np.e):
    """Logs with no record of how they were made."""
    adata = counts.copy()
    adata.X = np.log1p(total * counts.X / counts.X.sum(1, keepdims=True)) / np.float32(np.log(base))
    return adata


def scaled(logs, **arguments):
    adata = logs.copy()
    sc.pp.scale(adata, **arguments)
    return adata


def without_constants(adata):
    return ad.AnnData(adata.X.copy(), obs=adata.obs, var=adata.var[[]])


def as_seurat(logs):
    """Some scaled genes without their constants, and the logs in a .raw whose names are in a column."""
    adata = without_constants(scaled(logs[:, 50:]))
    adata.X = adata.X.clip(max=3)
    adata.raw = ad.AnnData(logs.X, var=pd.DataFrame({"_index": logs.var_names}, index=map(str, range(logs.n_vars))))
    return adata


def normalised(counts, total):
    return ad.AnnData(total * counts.X / counts.X.sum(1, keepdims=True), obs=counts.obs, var=counts.var)


FORMS = {
    "counts": lambda counts: counts,
    "base 2": lambda counts: logged(counts, 1e6, 2),
    "base 10": lambda counts: logged(counts, base=10),
    "never logged": lambda counts: normalised(counts, 30),
    "scaled": lambda counts: scaled(logged(counts)),
    "scaled without centring": lambda counts: scaled(logged(counts), zero_center=False),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("reference_form", ["logs", "Seurat", "uncentred", "scaled without raw"])
def test_any_scale_of_a_sorted_query_reaches_any_reference(cells, form, reference_form):
    reference = logs = logged(cells)
    if reference_form == "Seurat":
        reference = as_seurat(logs)
    elif reference_form != "logs":
        reference = scaled(logs, zero_center=reference_form != "uncentred")
    points, space = frozen(reference)
    rows = (cells.obs["branch"] == "B3").to_numpy()
    assert error(space, FORMS[form](cells[rows].copy()), points[rows]) < 0.01
    assert error(space, reference, points) < 1e-3
    assert error(space, reference[rows].copy(), points[rows]) < 1e-3


@pytest.mark.parametrize("base", [2, 10, None])
def test_the_base_is_told_even_without_equal_totals(cells, base):
    points, space = frozen(logged(cells))
    query = logged(cells, base=base) if base else normalised(cells, 30)
    assert error(space, query[:, :190].copy(), points) < 0.1


@pytest.mark.parametrize(
    ("values", "scale"),
    [(lambda x: np.rint(np.log1p(x) * 3), "log"), (lambda x: np.sqrt(x), "counts"), (lambda x: x, "scaled")],
)
def test_own_cells_come_back_under_a_declared_scale_and_layer(cells, values, scale):
    cells.layers["other"] = values(cells.X)
    points, space = frozen(cells, layer="other", input_scale=scale)
    assert error(space, cells[:3].copy(), points[:3]) < 1e-3


def test_a_query_scaled_on_its_own_is_refused_but_not_one_scaled_with_the_reference(cells):
    logs = logged(cells)
    together = without_constants(scaled(logs))
    own = without_constants(scaled(logs[logs.obs["branch"] == "B3"]))
    for reference in (together[:200].copy(), as_seurat(logs)):
        _, space = frozen(reference)
        space.transform(Query(without_constants(reference[:100])))
        with pytest.raises(ValueError, match=r"scaled or centred on its own.*check_input=False"):
            space.transform(Query(own))
        assert len(space.transform(Query(own, check_input=False))) == own.n_obs
    frozen(together[:200].copy())[1].transform(Query(together[200:].copy()))


def test_residuals_of_the_query_alone_are_refused(cells):
    def residuals(counts):
        adata = counts.copy()
        sc.experimental.pp.normalize_pearson_residuals(adata)
        return adata

    reference = residuals(cells)
    _, space = frozen(reference)
    space.transform(Query(reference))
    space.transform(Query(reference[:100].copy()))
    with pytest.raises(ValueError, match="residuals"):
        space.transform(Query(residuals(cells[cells.obs["branch"] == "B3"])))
    with pytest.raises(ValueError, match=r"raw\.to_adata"):
        space.transform(Query(cells))


def test_a_reference_of_unknown_normalisation_refuses_another_level(cells):
    cells.X = np.random.default_rng(0).gamma(2, size=cells.shape)
    _, space = frozen(cells)
    cells.X *= 0.3
    with pytest.raises(ValueError, match=r"0\.3 times the reference's"):
        space.transform(Query(cells))


def test_a_reference_cut_down_to_some_genes_takes_counts_with_a_warning(cells):
    points, space = frozen(logged(cells)[:, :100].copy())
    assert error(space, logged(cells), points) < 1e-3
    with pytest.warns(UserWarning, match="only approximate"):
        assert error(space, cells, points) < 0.2


def test_a_pca_of_the_querys_own_is_not_trusted(cells):
    both = logged(cells)
    sc.pp.pca(both, 10)
    del both.varm["PCs"]
    _, space = frozen(both[:150].copy())
    space.transform(Query(both[150:].copy()))
    space.transform(Query(both))
    own = logged(cells[150:])
    sc.pp.pca(own, 10)
    with pytest.raises(ValueError, match="PCA of the query alone"):
        space.transform(Query(own))
    with pytest.raises(ValueError, match="another PCA"):
        space.transform(Query(own[:50].copy()))


@pytest.mark.parametrize("seed", range(5))
def test_another_latent_space_is_refused_but_no_subset_of_the_same(cells, seed):
    rng = np.random.default_rng(seed)
    both = logged(cells)[rng.permutation(cells.n_obs)].copy()
    both.obsm["X_latent"] = sc.pp.pca(both.X, 10) + 0.05
    points, space = frozen(both[:200].copy(), use_rep="X_latent")
    assert cdist(space.landmarks, points).min() > 0.1
    query = both[200:].copy()
    for branch in query.obs["branch"].unique():
        space.transform(Query(query[query.obs["branch"] == branch]))
    query.obsm["X_latent"] = query.obsm["X_latent"] @ np.linalg.qr(rng.normal(size=(10, 10)))[0]
    with pytest.raises(ValueError, match=r"X_latent.*another model.*check_input=False"):
        space.transform(Query(query))
    unchecked = Query(query, batch_strength=0, check_input=False)
    np.testing.assert_allclose(space.transform(unchecked), query.obsm["X_latent"], atol=1e-5)


def test_a_latent_space_without_structure_refuses_nothing():
    both = ad.AnnData(obs=pd.DataFrame(index=map(str, range(900))))
    both.obsm["X_latent"] = np.random.default_rng(0).normal(size=(900, 10))
    _, space = frozen(both[:600].copy(), use_rep="X_latent")
    assert space.transform(Query(both[600:])).shape == (300, 10)


@pytest.mark.parametrize("highest", [6, 45])
def test_counts_less_their_ambient_share_are_counts_and_their_logs_are_logs(highest):
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.lognormal(-3, 1.5, 900) * rng.lognormal(0, 0.4, (300, 1))).clip(max=highest)
    corrected = ad.AnnData((counts - rng.uniform(0, 0.1, counts.shape)).clip(0).astype(np.float32))
    assert detect_scale(gene_matrix(corrected)).scale == "counts"
    for total in (100, 1e4, 1e6):
        assert detect_scale(gene_matrix(logged(corrected, total, 2)[:, ::2])).scale == "log"


def test_a_repeated_symbol_counts_as_a_missing_gene(cells):
    points, space = frozen(cells)
    cells.var = pd.DataFrame({"symbol": [cells.var_names[1], *cells.var_names[1:]]}, index=cells.var_names + "_id")
    mapped = space.transform(Query(cells, gene_symbols="symbol"))
    assert np.linalg.norm((mapped - points)[:, :4]) < 0.05 * np.linalg.norm(points[:, :4])


def test_the_posterior_mean_is_that_of_the_joint_normal():
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(9, 3))
    noise = rng.uniform(0.5, 2, 9)
    measured = np.arange(9) % 3 > 0
    covariance = factors @ factors.T + np.diag(noise)
    expected = np.linalg.solve(covariance[measured][:, measured], covariance[measured][:, ~measured])
    np.testing.assert_allclose(
        Completion(measured, np.zeros(9), factors, noise).weights @ factors[~measured].T, expected
    )


@pytest.mark.parametrize("use_factors", [True, False])
def test_a_panel_is_not_shrunk_towards_the_centre(cells, use_factors):
    logs = logged(cells)
    points, space = frozen(logs)
    if not use_factors:  # as in the files of the first release
        entry = space.to_dict()
        for parts, names in ((entry["projection"]["genes"], ["factors", "noise"]), (entry["projection"], ["shift"])):
            for name in names:
                del parts[name]
        del entry["landmarks"]
        space = InputSpace.from_dict(input_step(entry))
    with pytest.warns(UserWarning, match="67 of the model's 200 genes"):
        assert error(space, logs[:, ::3].copy(), points) < 0.5  # the reference's means leave 2/3


def test_padding_counts_as_missing_genes_but_a_sorted_query_is_not_padded(cells):
    _, space = frozen(cells)
    padded = cells.copy()
    padded.X = sparse.csr_matrix(cells.X * (np.arange(200) % 2 == 0))
    with pytest.warns(UserWarning, match="100 are zero in all cells"):
        points = space.transform(Query(padded))
    with pytest.warns(UserWarning, match="100 of the model's 200"):
        np.testing.assert_allclose(points, space.transform(Query(cells[:, ::2].copy())), atol=1e-4)
    space.transform(Query(cells[cells.obs["branch"] == "B3"][:12].copy()))


def test_ids_versions_and_symbols_find_each_other(cells):
    ids = [f"ENSG{number:011}" for number in range(200)]
    symbols = ["twin", "twin", *cells.var_names[2:]]
    reference = cells.copy()
    reference.var = pd.DataFrame({"feature_name": symbols}, index=[f"{name}.1" for name in ids])
    points, space = frozen(reference)
    cells.var_names = [f"{name}.9" for name in ids]
    assert error(space, cells[:, ::-1].copy(), points) < 1e-4
    cells.var_names = ["twin", "other", *symbols[2:]]
    assert error(space, cells[:, ::-1].copy(), points) < 0.05


def test_row_numbers_are_not_names(cells):
    numbered = ad.AnnData(cells.X)
    points, space = frozen(numbered)
    assert error(space, numbered, points) < 1e-4
    with pytest.raises(ValueError, match=r"only row numbers.*check_input=False"):
        space.transform(Query(ad.AnnData(cells.X[:, ::-1])))
    space.transform(Query(ad.AnnData(cells.X[:, ::-1]), check_input=False))
    space.transform(Query(numbered[(cells.obs["branch"] == "B3").to_numpy()].copy()))
    with pytest.raises(ValueError, match="only row numbers"):
        space.transform(Query(ad.AnnData(cells.X[:, 1:])))
    with pytest.raises(ValueError, match="only row numbers"):
        frozen(cells)[1].transform(Query(numbered))


def test_antibody_tags_change_nothing_unless_they_are_asked_for(cells):
    tags = ad.AnnData(cells.X[:, :9] * 500 + 1, obs=cells.obs, var=pd.DataFrame(index=[f"tag{i}" for i in range(9)]))
    both = ad.concat([tags, cells], axis=1, label="feature_types", keys=["Antibody Capture", "Gene Expression"])
    points, space = frozen(both)
    np.testing.assert_allclose(points, frozen(cells)[0], atol=1e-4)
    assert error(space, both, points) < 1e-4
    points, space = frozen(both, mask_var=np.arange(209) < 9)
    assert points.shape[1] == 9
    assert error(space, both, points) < 1e-4
