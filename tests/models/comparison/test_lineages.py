import numpy as np
import pandas as pd
import pytest

from sctree.models.comparison.design import Design
from sctree.models.comparison.model import Cells, compare_lineages
from sctree.models.comparison.options import ComparisonOptions

DESIGN = Design(np.arange(12).astype(str), np.array(["wild", "mutant"]), np.arange(12) % 2, np.ones((12, 1)))


def compare(sample, time, fates):
    return compare_lineages(DESIGN, Cells(None, sample, None, time=time, fates=fates), ComparisonOptions())


def fork(left_in_mutants, pace_in_mutants):
    """Cells that take the left or the right branch at time 0.5."""
    rng = np.random.default_rng(0)
    sample = rng.integers(12, size=12_000)
    is_mutant = sample % 2 == 1
    time = rng.random(len(sample)) ** np.where(is_mutant, 1 / pace_in_mutants, 1)
    goes_left = rng.random(len(sample)) < np.where(is_mutant, left_in_mutants, 0.5)
    left = np.where(time < 0.5, goes_left.mean(), goes_left)
    return sample, time, pd.DataFrame({"left": left, "right": 1 - left})


def test_an_avoided_fate_is_not_taken_for_a_delay():
    tables = compare(*fork(0.2, 1))
    assert tables["fates"]["effect"].tolist() == pytest.approx([-0.3, 0.3], abs=0.04)
    assert (tables["fates"]["padj"] < 0.001).all()
    assert tables["progress"]["effect"].tolist() == pytest.approx([0, 0], abs=0.025)


def test_a_head_start_is_not_taken_for_a_preference():
    tables = compare(*fork(0.5, 2))
    assert tables["progress"]["effect"].tolist() == pytest.approx([2 / 3 - 1 / 2] * 2, abs=0.02)
    assert (tables["progress"]["padj"] < 0.001).all()
    assert tables["fates"]["effect"].tolist() == pytest.approx([0, 0], abs=0.04)


def test_a_lineage_that_one_condition_lacks_has_no_progress():
    sample, time, fates = fork(0, 1)
    time[::7] = np.nan
    tables = compare(sample, time, fates)
    assert tables["fates"]["padj"][0] < 0.001
    assert np.isnan(tables["progress"]["effect"]).tolist() == [True, False]
