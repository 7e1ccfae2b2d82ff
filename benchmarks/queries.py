"""Queries that differ from the reference: `python -m benchmarks.queries panels` or `sorted`."""

import sys
import warnings

import numpy as np

import sctree
from benchmarks.common import load, report

PANEL_SETS = ["bastidas19_pancreas", "tenx16_pbmc3k", "zeisel15_cortex"]
# The column that the reference is corrected for, and the column whose first value is held out as the query.
SORTED_SETS = {
    "kang21_pbmc_3chemistries": ("batch", "batch"),
    "lohoff22_embryo_seqfish": ("batch", "batch"),
    "kang18_ifnb": ("donor", "condition"),
}


def share_right(query, reference, **arguments):
    """The share of cells whose most probable type is their label."""
    mapped = sctree.tl.ingest(query, reference, copy=True, **arguments)
    return np.mean(sctree.get.posterior(mapped).idxmax(axis=1) == query.obs["cell_type"].astype(str))


def panels():
    """30% of the cells, with a random share of the genes, against a reference without cells."""
    for name in PANEL_SETS:
        cells = load(name)
        rng = np.random.default_rng(0)
        in_query = rng.random(cells.n_obs) < 0.3
        reference = sctree.tl.annotate(cells[~in_query], "cell_type", copy=True)[:0].copy()
        draw = rng.random(cells.n_vars)
        for share in (1, 0.33, 0.14, 0.05):
            right = share_right(cells[in_query, draw < share], reference)
            yield {"set": name, "column": share, "right": right}


def sorted_queries():
    """A new batch, whole or one type at a time, with and without its correction."""
    for name, (batch_key, held_out) in SORTED_SETS.items():
        cells = load(name)
        in_query = (cells.obs[held_out] == cells.obs[held_out].cat.categories[-1]).to_numpy()
        reference = sctree.tl.annotate(cells[~in_query], "cell_type", batch_key=batch_key, copy=True)
        query = cells[in_query].copy()
        del query.obs[batch_key]
        sizes = query.obs["cell_type"].value_counts()
        parts = [("one type", query[query.obs["cell_type"] == label]) for label in sizes.index[sizes >= 20][:10]]
        for kind, part in [("whole", query), *parts]:
            for strength in (0, 1):
                right = share_right(part, reference, batch_strength=strength)
                yield {"set": name, "column": f"{kind}, strength {strength}", "right": right}


if __name__ == "__main__":
    sctree.settings.verbosity = "warning"
    warnings.filterwarnings("ignore", "The query has")
    rows = list({"panels": panels, "sorted": sorted_queries}[sys.argv[1]]())
    report(rows, "set", "column", "right")
