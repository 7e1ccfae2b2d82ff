import matplotlib.pyplot as plt
import numpy as np
import pytest

import sctree


@pytest.fixture(scope="module")
def _decoded(_fitted):
    return sctree.tl.decoder(_fitted, n_steps=100, options={"n_hidden": 16}, copy=True)


@pytest.fixture
def trained(_decoded):
    return _decoded.copy()


def test_generated_cells_are_drawn_where_the_real_ones_are(trained):
    cells = sctree.tl.generate(trained, 300)
    left, right = sctree.pl.generated(trained, cells, show=False)
    real, made = left.collections[-1].get_offsets(), right.collections[-1].get_offsets()
    assert (len(real), len(made)) == (600, 300)
    np.testing.assert_allclose(made.std(0), real.std(0), rtol=0.15)
    assert left.get_xlim() == right.get_xlim()
    left, right = sctree.pl.generated(trained, cells, color="gene3", show=False)
    assert left.collections[-1].get_clim() == right.collections[-1].get_clim()
    trained.obsm["X_map"] = np.full((600, 2), 7.0)
    ax = plt.subplots()[1]
    assert sctree.pl.generated(trained, cells, basis="map", ax=ax, show=False) is ax
    assert (ax.collections[-1].get_offsets() == 7).all()
    sctree.tl.poincare(trained, n_steps=5)
    for ax in sctree.pl.generated(trained, cells, basis="poincare", show=False):
        assert any(artist.get_gid() == "ring" for artist in ax.artists)
    with pytest.raises(ValueError, match="not generated cells"):
        sctree.pl.generated(cells, trained)


def test_the_path_plot_shows_each_gene_and_its_mean(trained):
    cells = sctree.tl.generate(trained, 200, start="B0", end="B1", groupby="branch")
    cells.var_names = ["$a_{$", *cells.var_names[1:]]
    cells.layers["ramp"] = np.tile(cells.obs[["position"]].to_numpy(), cells.n_vars)
    figure = sctree.pl.generated_path(cells, ["$a_{$", "gene1"], layer="ramp", return_fig=True)
    figure.canvas.draw()
    assert len(figure.axes) == 2
    np.testing.assert_allclose(*figure.axes[1].lines[0].get_xydata()[15:-15].T, atol=0.01)
    with pytest.raises(ValueError, match="on no path"):
        sctree.pl.generated_path(sctree.tl.generate(trained, 5), "gene1")
