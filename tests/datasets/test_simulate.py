import numpy as np
import pytest
from comparing import assert_same
from scipy.stats import spearmanr

import sctree


@pytest.mark.parametrize("n_tips", [1, 2, 5])
def test_simulated_tree_has_the_tips_asked_for(n_tips, reopen):
    adata = sctree.datasets.simulate_tree(200, n_tips=n_tips)
    assert len(set(adata.obs["branch"]) - set(adata.uns["branch_edges"][:, 0])) == n_tips
    assert_same(reopen(adata), sctree.datasets.simulate_tree(200, n_tips=n_tips))


def test_planted_genes_change_along_their_branch_and_others_do_not():
    adata = sctree.datasets.simulate_tree(3000, n_genes=60, n_tips=2, mean_counts=5)
    cells = adata[adata.obs["branch"] == "B1"]
    trend = spearmanr(cells.obs["time"], cells.X.toarray()).statistic[0, 1:]
    own = (adata.var["branch"] == "B1").to_numpy()
    assert (trend[own] * np.sign(adata.var["effect"][own]) > 0.25).all()
    assert np.abs(trend[~own]).max() < 0.15
