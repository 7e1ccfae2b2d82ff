"""Shifts in expression, sequencing depth and numbers of cells, on counts with known causes."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import sctree
from sctree.models.comparison.depth import GeneShares
from sctree.models.comparison.design import Design
from sctree.models.comparison.genes import sampling_pvalues
from sctree.models.comparison.model import Cells, compare_lineages
from sctree.models.comparison.options import ComparisonOptions

DESIGN = Design(np.arange(10).astype(str), np.array(["wild", "mutant"]), np.arange(10) % 2, np.ones((10, 1)))


def counts_of(programs, depth, rng):
    """Counts of 100 genes, ten of which follow each column of `programs`."""
    levels = np.pad(np.repeat(programs, 10, axis=1), [(0, 0), (0, 100 - 10 * programs.shape[1])])
    return rng.poisson(np.exp(2 * levels) * np.reshape(depth, (-1, 1))).astype(np.float32)


def study(kind, treated, counts, state):
    """Ten samples, with a tree whose clusters are the given `state`."""
    obs = {"kind": kind, "treated": treated, "sample": 2 * (np.arange(len(kind)) % 5) + treated, "state": state}
    adata = ad.AnnData(sparse.csr_matrix(counts), obs=pd.DataFrame(obs).rename(index=str))
    adata.obsm["X_pca"] = np.log1p(counts[:, ::5])
    sctree.tl.hdtree(adata, groupby="state", use_rep="X_pca", n_steps=20)
    return adata


@pytest.fixture(scope="module")
def stimulated():
    """Types 0 and 1 respond, and 1 is also reduced. The treatment removes type 2 and brings the unrelated type 3."""
    rng = np.random.default_rng(0)
    kind, treated = rng.integers([7, 2], size=(2500, 2)).T
    is_lost = np.where(treated, (kind == 2) | ((kind == 1) & (rng.random(2500) < 0.7)), kind == 3)
    kind, treated = kind[~is_lost], treated[~is_lost]
    responds = (kind < 2) & (treated == 1)
    counts = counts_of(np.c_[np.eye(7)[kind], 0.8 * responds], 1, rng)
    adata = study(kind, treated, counts, [f"{k}{'on' * r}" for k, r in zip(kind, responds.tolist(), strict=True)])
    sctree.tl.compare(adata, "treated", sample_key="sample")
    return adata


def test_a_shift_is_told_from_a_loss_and_a_gain(stimulated):
    changes = stimulated.obs.groupby("kind")["compare"].agg(set).tolist()
    assert changes == [{name} for name in ("shifted", "lower", "lower", "higher", "same", "same", "same")]
    row = sctree.get.comparison(stimulated, node="1on").iloc[0]
    assert (row["shifted"], set(row["type"].split(" + "))) == (True, {"1", "1on"})
    assert row["ci_low"] < np.log2(0.3) < row["ci_high"]


def test_the_states_of_a_type_are_tested_and_drawn_as_one(stimulated, reopen):
    adata = reopen(sctree.tl.compare_genes(stimulated, nodes="0on", copy=True))
    table = sctree.get.comparison(adata, "genes", node="0")
    assert set(table["gene"][table["padj"] < 0.001].astype(int)) == set(range(70, 80))
    pd.testing.assert_frame_equal(sctree.get.comparison(adata, "genes", node=table["name"][0]), table)
    ax = sctree.pl.abundance(adata, "0", show=False)
    assert "shifted" in ax.get_title()
    assert min(dots.get_offsets()[:, 1].min() for dots in ax.collections[::2]) > 5


@pytest.mark.parametrize("logged", [False, True])
def test_depth_alone_changes_no_cluster_and_hides_no_loss(logged):
    """Cells with few counts of their markers get the wrong label, as most of those in the shallow samples do."""
    rng = np.random.default_rng(0)
    kind, treated = rng.integers([5, 2], size=(3000, 2)).T
    counts = counts_of(np.eye(5)[kind], np.where(treated, 0.25, 1), rng)
    adata = study(kind, treated, counts, np.where((kind == 0) & (counts[:, :10].sum(1) < 18), 1, kind).astype(str))
    if logged:
        adata.X = sparse.csr_matrix(np.log2(1 + 1e4 * counts / counts.sum(1, keepdims=True)))
    sctree.tl.compare(adata, "treated", sample_key="sample")
    assert (adata.obs["compare"] == "same").all()
    fewer = adata[(kind != 3) | (treated == 0) | (rng.random(3000) < 0.3)].copy()
    sctree.tl.compare(fewer, "treated", sample_key="sample")
    np.testing.assert_array_equal(fewer.obs["compare"], np.where(fewer.obs["kind"] == 3, "lower", "same"))
    del adata.X
    sctree.tl.compare(adata, "treated", sample_key="sample")
    assert (adata.obs["compare"] != "same").any()


@pytest.mark.parametrize(("response", "call"), [(0.5, "same"), (1.1, "shifted")])
def test_at_unequal_depth_only_a_move_beyond_the_spread_of_the_cells_is_a_shift(response, call):
    """Type 0 responds to the treatment. Type 1 does not, but its shallow cells are a cluster of their own."""
    rng = np.random.default_rng(0)
    kind, treated = rng.integers([6, 2], size=(3000, 2)).T
    counts = counts_of(np.c_[np.eye(6)[kind], response * (kind == 0) * treated], np.where(treated, 0.25, 1), rng)
    adata = study(kind, treated, counts, np.where(kind < 2, kind + 10 * treated, kind).astype(str))
    sctree.tl.compare(adata, "treated", sample_key="sample")
    np.testing.assert_array_equal(adata.obs["compare"], np.where(kind == 0, call, "same"))
    assert set(sctree.get.comparison(adata, node="1")["type"].iloc[0].split(" + ")) == {"1", "11"}


@pytest.mark.parametrize(("pace", "is_found"), [(1, False), (2, True)])
def test_depth_alone_is_no_progress(pace, is_found):
    """Pseudotime is read from the logarithm of a gene program, and so falls with depth."""
    rng = np.random.default_rng(0)
    sample = rng.integers(10, size=3000)
    time = rng.random(3000) ** np.where(sample % 2, pace, 1)
    counts = counts_of(time[:, None], np.where(sample % 2, 0.25, 1), rng)
    pseudotime = np.log1p(100 * counts[:, :10] / counts.sum(1, keepdims=True)).mean(1)
    cells = Cells(None, sample, None, time=pseudotime, fates=pd.DataFrame({"only": np.ones(3000)}))
    shares = GeneShares(counts, 1, np.arange(3000), sample, ComparisonOptions())
    assert compare_lineages(DESIGN, cells, ComparisonOptions())["progress"]["padj"][0] < 0.001
    tables = compare_lineages(DESIGN, cells._replace(shares=shares), ComparisonOptions())
    assert (tables["progress"]["padj"][0] < 0.05) == is_found


def test_fates_and_progress_hold_their_level_with_few_cells_on_one_side():
    rng = np.random.default_rng(0)
    sample = np.repeat(np.arange(10), [25, 250] * 5)
    pvalues = []
    for time, draw in rng.random((100, 2, len(sample))):
        left = np.where(time < 0.5, 0.3, draw < 0.3)
        fates = pd.DataFrame({"left": left, "right": 1 - left})
        tables = compare_lineages(DESIGN, Cells(None, sample, None, time=time, fates=fates), ComparisonOptions())
        pvalues.append([table["padj"].min() for table in tables.values()])
    assert (np.sum(np.array(pvalues) <= 0.05, axis=0) <= stats.binom.ppf(0.995, 100, 0.05)).all()


def test_bursts_in_few_shallow_cells_are_no_change_of_a_gene():
    rng = np.random.default_rng(0)
    n_cells = np.array([10, 100] * 5)
    sample = np.repeat(np.arange(10), n_cells)
    means = (
        rng.lognormal(0, 1.5, 3000) * rng.gamma(0.2, 5, (len(sample), 3000)) * np.where(sample % 2, 1, 0.25)[:, None]
    )
    means[sample % 2 == 0, 0] = 200
    cells = rng.poisson(means)
    counts, squares = (pd.DataFrame(values).groupby(sample).sum().to_numpy() for values in (cells, cells**2))
    pvalues = sampling_pvalues(counts, squares, n_cells, counts.min(0) > 10, DESIGN.contrast(1))
    assert np.flatnonzero(stats.false_discovery_control(pvalues) <= 0.05).tolist() == [0]
    assert 0.01 < np.mean(pvalues <= 0.05) < 0.06
