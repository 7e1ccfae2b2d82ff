"""The options that the tree and the map share, for their input and their training sample."""

from dataclasses import dataclass

from sctree._arguments import integer, number
from sctree._input.batches import BATCH_OPTIONS
from sctree._input.matching import BatchOptions

INPUT_OPTIONS = (
    *BATCH_OPTIONS.keys,
    "rare_cells",
    "rare_separation",
    "rare_gene_share",
    "stratum_share",
    "outlier_share",
    "outlier_tail",
)


@dataclass(frozen=True)
class InputOptions(BatchOptions):
    """Those of the batch correction, and those that keep rare types in view among many cells."""

    rare_cells: int = integer(10, low=2, high=100)  # whose mean gives an axis; half as many again test it
    rare_separation: float = number(3.0)  # of those along it, in 99th percentiles of all cells
    rare_gene_share: float = number(0.3, high=1)  # the most of the axis's squared length in one gene
    stratum_share: float = number(0.1, high=0.45)  # of the training sample, divided evenly among k-means groups
    outlier_share: float = number(0.08, high=0.45)  # of that sample, from the cells in the tail
    outlier_tail: float = number(0.005, high=1)  # the share of cells furthest from the groups, or out along a feature
