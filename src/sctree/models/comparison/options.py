"""The options of a comparison."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ComparisonOptions:
    """`fdr` and `within_clusters` are arguments of ``tl.compare``."""

    fdr: float = 0.05
    within_clusters: bool = True

    min_permutations: int = 200  # fewer cannot give a two-sided p-value of 0.01, so random rotations replace them
    min_samples_to_rotate: int = 3  # in each condition; with two, the normal model of rotations cannot be checked
    unequal_sizes: float = 1.5  # if one condition has this many times the cells in a sample, they are subsampled

    half_weight_cells: int = 100  # below this, counting noise in a sample's shares outweighs that between samples
    pseudo_share: float = 1.0  # of a node's mean share, added before the logit of a test so that zeros do not dominate
    prior_samples: int = 20  # the weight of the typical variance against a node's own, in samples
    n_factors: int = 20  # the most axes along which samples are taken to be related
    ridge: float = 0.75  # added to the diagonal of the samples' covariance, in units of its mean eigenvalue
    unadjusted_odds: float = 0.1  # the prior odds of a node's score without that covariance, against the one with it
    # A node's prior odds rise with its share of the cells, since small nodes are that much more numerous.
    common_share: float = 0.05  # of all cells; the odds stop rising here, or large nodes would hide a type's change

    baseline_node_share: float = 0.05  # of all cells: the size of the nodes that the baseline is chosen from
    baseline_node_cells: int = 100  # a smaller node is not divided, since the effects of its parts are mostly noise
    baseline_deviations: float = 3.0  # the most by which their effects differ from the median, in median deviations
    baseline_weight_ratio: float = 2.0  # a node weighs at most this many times its share of the other condition
    min_baseline_share: float = 0.05  # of each side's cells; with less, there is no baseline

    min_effect_ratio: float = 0.5  # of a change: what another estimate must show, or moved cells must explain
    unadjusted_level: float = 0.05  # the p-value of a change that may be a shift

    absent_ratio: float = 10.0  # a condition lacks a cluster whose share is this many times larger in the other
    cells_to_match: int = 300  # of each cluster in each condition
    n_neighbors: int = 15  # of each of those cells, in the other condition
    min_similarity: float = 0.6  # the cosine to such a neighbour, as a part of that to one in the cell's own condition
    min_shift: float = 2.0  # in standard deviations; the loss of half a cluster moves its mean by less

    depth_difference: float = 0.1  # in the mean logarithm of the number of detected genes; less is ignored
    n_components: int = 30  # of the genes' shares, from which changes are confirmed when the depth differs
    cells_for_components: int = 5000
    min_detected: float = 0.01  # of the cells; the shares of rarer genes are mostly noise

    undecided_quantile: float = 0.9  # cells with this quantile of the fates' entropy count as uncommitted
    min_lineage_cells: int = 5  # of a sample on a lineage; the mean of fewer is far from normal


@dataclass(frozen=True)
class GeneOptions:
    """`min_cells` and `n_jobs` are arguments of ``tl.compare_genes``."""

    min_cells: int = 10
    n_jobs: int = 1
    min_counts: int = 10  # of a gene in all samples; with fewer it cannot pass, and only adds to the number of tests
    min_genes: int = 10  # to estimate the trend of the dispersion
    min_control_genes: int = 50  # to estimate the size factors
    max_knocked_out: int = 4  # this many genes without any count in one condition are taken for a true loss
