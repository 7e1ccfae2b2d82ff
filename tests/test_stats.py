import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from sctree._stats import cross_counts, even_sample, group_sums


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_sums_and_counts_by_group_agree_with_pandas(form):
    rng = np.random.default_rng(0)
    values = rng.poisson(1, (50, 3)).astype(np.float32)
    group = rng.choice([-1, 0, 2], 50)
    expected = pd.DataFrame(values).groupby(group).sum().reindex(range(4), fill_value=0)
    np.testing.assert_array_equal(group_sums(group, form(values), 4), expected)
    other = rng.integers(2, size=50)
    np.testing.assert_array_equal(cross_counts(group + 1, other, (4, 2))[[0, 1, 3]], pd.crosstab(group, other))


def test_an_even_sample_thins_only_the_largest_groups():
    group = np.random.default_rng(0).permutation(np.repeat([-1, 0, 1, 2], [50, 5, 100, 1000]))
    rows = even_sample(group, 105, 0)
    assert np.bincount(group[rows]).tolist() == [5, 50, 50]
    assert (np.diff(rows) > 0).all()
