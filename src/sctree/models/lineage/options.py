"""The options of the lineage model: every number that shapes a lineage."""

from dataclasses import dataclass
from typing import Literal

Graph = Literal["neighbors", "paper"]


@dataclass(frozen=True)
class LineageOptions:
    """`join` and `min_links` are arguments of ``tl.lineage``. A step is the mean distance between linked states."""

    join: bool = False
    min_links: int = 1

    max_cells: int = 4000  # in the neighbour graph
    n_neighbors: int = 15  # of each cell; also the cells of an average state
    min_state_size: int = 5
    max_states: int = 130
    n_rounds: int = 3  # of k-means
    minority: float = 0.2  # wherever a part is compared with its whole, a smaller share is disregarded

    weak_strength: float = 0.05  # the share of an average state's links at which an edge costs twice as much
    min_contact: float = 0.02  # the share of a group's links that connects it to another at any distance
    max_gap: float = 3.0  # the mean length of fewer links that still connect two groups, in steps

    min_z: float = 3.3  # of a branch, in standard deviations of the cells around the paths
    min_branch: float = 1.3  # of a branch, in steps
    min_contrast: float = 1.75  # the ratio at which a branch, or the links across a gap, exceed the usual length
    min_detour: float = 0.7  # the cost that visiting an end adds to another's path, over the cost of its branch
    min_hole: float = 1.75  # the length of the way around a state of a route, over that of the way through it

    n_genes: int = 200  # the most variable ones, which must vary together along a trajectory
    n_resamples: int = 12
    min_support: float = 0.5  # an end, a route or an edge must be found in more than this share of the resamples

    forward_bias: float = 4.0  # the log odds of a step straight ahead against one sideways
    kernel_width: float = 0.1  # a state's kernel variance, as a share of the mean squared distance to its neighbours
    dominant_fate: float = 0.9  # a side that is this probable before its fork cannot show commitment


@dataclass(frozen=True)
class GeneOptions:
    """Of the genes along lineages. `n_knots` and `bandwidth` are arguments of the public calls."""

    n_knots: int = 5
    bandwidth: float = 0.05  # in units of pseudotime
    cells_per_knot: int = 10  # at least
    tail: float = 0.01  # a curve is flat beyond this share of the cells at either end, so that outliers do not bend it
    n_nearest: int = 30  # the cells that a window must cover
    min_progress: float = 0.75  # of the highest fate × pseudotime, for a cell that represents its lineage
    n_outliers: int = 2  # the cells that do not count for that highest value
