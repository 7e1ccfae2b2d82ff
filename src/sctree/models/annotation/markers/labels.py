"""From marker genes to a label for each cell, which the annotator then learns like any other.

Markers are few and noisy, so they only propose labels: each cell's scores are pooled with its neighbours', and a
discriminant on the whole input keeps what is consistent across cells.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse, stats
from scipy.special import softmax

from sctree._stats import leading_axes, neighbor_matrix
from sctree._train.neighbors import nearest_neighbors
from sctree._train.runtime import Runtime
from sctree.models.annotation.config import AnnotatorConfig
from sctree.models.annotation.discriminant import fit_gaussians
from sctree.models.annotation.labels import Labels


class _Evidence(NamedTuple):
    """Cells × terms: what each term's own markers say."""

    score: np.ndarray  # from the positive markers
    against: np.ndarray  # from the negative ones
    fails: np.ndarray  # whether the score is at the background, or a negative marker is expressed
    detected: np.ndarray  # the share of the positive markers that are expressed


def label_from_markers(
    points: np.ndarray,
    values: np.ndarray,
    signs: np.ndarray,
    given: Labels,
    ancestors: np.ndarray,
    options: AnnotatorConfig,
    runtime: Runtime,
) -> np.ndarray:
    """The term at which each cell stops; the root if it expresses no listed type's markers.

    `values` is cells × genes, and `signs` terms × genes, with 1 for a positive marker and -1 for a negative one.
    The answer respects each `given` label.
    """
    points = points @ leading_axes(points)
    points = points - points.mean(0)
    is_labelled = np.isin(np.arange(len(ancestors)), given.term[given.is_exact])
    labelled_leaves = np.flatnonzero(is_labelled & (ancestors.sum(1) == 1))
    values, signs = _with_labels_as_markers(points, values, signs, given, labelled_leaves, options.shrinkage)
    nearest = nearest_neighbors(torch.from_numpy(points).float(), options.marker_neighbors, runtime=runtime)[1].numpy()
    neighbors = neighbor_matrix(np.full(nearest.shape, 1 / nearest.shape[1]), nearest)  # averages over them
    evidence = _gather_evidence(neighbors, values, signs, is_labelled, ancestors, options)
    has_positive = signs.max(1) > 0
    allowed = given.allowed(ancestors, np.arange(len(ancestors))) | (given.term < 0)[:, None]

    present = np.logical_and(signs.any(1), ~evidence.fails.all(0))
    while True:
        membership = _propose(evidence, present, has_positive, ancestors, options.marker_temperature) * allowed
        unexplained = (membership.sum(1) < 1 / 2) & (given.term >= 0)
        membership[unexplained] = np.eye(len(ancestors))[given.term[unexplained]]
        terms = _refine(points, membership, allowed, options.shrinkage)
        n_genes = signs.clip(0).sum(1) * present
        is_expressed = _is_expressed(evidence, terms, n_genes, ancestors, options)
        absent = present & has_positive & ~is_labelled & ~is_expressed
        if not absent.any():
            return terms
        present = present & ~absent


def _with_labels_as_markers(
    points: np.ndarray, values: np.ndarray, signs: np.ndarray, given: Labels, terms: np.ndarray, shrinkage: float
) -> tuple[np.ndarray, np.ndarray]:
    """Give each of the labelled `terms` one more marker: the discriminant of its labelled cells from all cells."""
    membership = np.column_stack([given.term[:, None] == terms, np.ones(len(points))])
    similarity = points @ fit_gaussians(points, membership, shrinkage)[0][:, :-1]
    weights = np.zeros((len(signs), len(terms)))
    weights[terms, np.arange(len(terms))] = np.maximum((signs[terms] > 0).sum(1), 1)  # as much as all its genes
    return np.hstack([values, similarity], dtype=np.float32), np.hstack([signs, weights], dtype=np.float32)


def _gather_evidence(
    neighbors: sparse.csr_matrix,
    values: np.ndarray,
    signs: np.ndarray,
    is_labelled: np.ndarray,
    ancestors: np.ndarray,
    options: AnnotatorConfig,
) -> _Evidence:
    n_top = min(options.marker_neighbors, len(values))

    def pool(own: np.ndarray) -> np.ndarray:
        return options.marker_own_weight * own + (1 - options.marker_own_weight) * (neighbors @ own)

    def highest_level(own: np.ndarray) -> np.ndarray:
        return np.partition(own, -n_top, axis=0)[-n_top:].mean(0)

    single = (values - values.mean(0)) / (values.std(0) + 1e-9)
    pooled = pool(single)
    highest = highest_level(pooled)
    # In standard deviations, a rare type's markers would outweigh all others; in shares of their highest level, a
    # rare type's cells would be lost to noise. The unit is the geometric mean of the two.
    unit = np.sqrt(np.where(highest > 0, highest, 1))[:, None]
    positive = signs.clip(0)
    # A short list is averaged. A long one is summed, so that genes that two lists share cancel between them.
    weights = positive.T / positive.sum(1).clip(1, options.marker_short_list) / unit
    single_score = single @ weights
    score = pooled @ weights
    spread = score.std(0) / (single_score.std(0) + 1e-9)

    is_expressed = values > values.min(0)
    detected = is_expressed @ _averaging(positive)
    is_uniform = (detected.mean(0) > 1 / 2) & (spread < options.marker_type_spread) & ~is_labelled
    top_cells = np.argpartition(score, -n_top, axis=0)[-n_top:]
    in_top_cells = detected[top_cells].mean(0) > detected.mean(0) / 2  # [u, v]: the markers of v in the top cells of u
    is_shared = (in_top_cells & ~ancestors & ~ancestors.T)[spread >= options.marker_type_spread].any(0)
    is_sorted = is_uniform & ~is_shared  # the whole sample is of that type, which a z-score cannot show
    is_housekeeping = is_uniform & is_shared & ~positive[:, is_expressed.mean(0) <= 1 / 2].any(1)
    from_zero = score - single.min(0) @ weights

    is_high = pooled > (highest + np.quantile(pooled, options.marker_background, axis=0)) / 2
    fails = is_high @ _averaging(signs < 0) > 0
    fails |= is_housekeeping | is_sorted & (from_zero < options.marker_level * highest_level(from_zero))
    for term in np.flatnonzero((spread > 0) & ~is_sorted):
        is_low = score[:, term] <= score[:, term].mean()
        background = np.median(score[is_low, term])
        margin = options.marker_level * (highest_level(score[:, term]) - background)
        if spread[term] <= options.marker_noise_spread:
            margin = max(margin, options.marker_noise_sd * stats.iqr(single_score[is_low, term], scale="normal"))
        fails[:, term] |= score[:, term] < background + margin

    # One stray count proves nothing: it needs the neighbours, or the type's other markers in the same cell.
    one_gene = _averaging(positive).max(0)
    beyond_one = (detected - one_gene) / np.where(one_gene < 1, 1 - one_gene, 1)
    against = pooled @ (_averaging(signs < 0) / unit)
    detected = np.maximum(neighbors @ detected, beyond_one)
    # Long lists overlap, and the small differences between them need the mean of more cells.
    score = np.where(positive.sum(1) > options.marker_short_list, pool(pool(score)), score)
    return _Evidence(np.where(is_sorted, from_zero, score), against, fails, detected)


def _averaging(weights: np.ndarray) -> np.ndarray:
    """The matrix that takes, for each row of `weights`, the weighted mean of the columns."""
    return (weights.T / np.maximum(weights.sum(1), 1)).astype(np.float32)


def _propose(
    evidence: _Evidence, present: np.ndarray, has_positive: np.ndarray, ancestors: np.ndarray, temperature: float
) -> np.ndarray:
    """Cells × terms: the finest terms compete for each cell, which then moves up until it has all the markers."""
    membership = np.zeros(evidence.score.shape)
    path = ancestors & present[:, None]  # [u, v]: v has or inherits the markers of u
    finest = np.flatnonzero(present & (path[:, present].sum(1) == 1)) if present.any() else np.array([0])
    scores = evidence.score @ _averaging((path & has_positive[:, None])[:, finest].T)
    scores -= evidence.against @ _averaging(path[:, finest].T)
    passes = present & (evidence.fails @ path.astype(np.float32) == 0)
    passes[:, 0] = True

    upwards = [np.flatnonzero(ancestors[:, term])[::-1] for term in finest]
    stops = np.column_stack([terms[passes[:, terms].argmax(1)] for terms in upwards])
    cells = np.arange(len(scores))
    best = stops[cells, scores.argmax(1)]
    # A runner-up that fails must not pull the cell above the winner: among many similar lists, some always do.
    scores[ancestors[stops, best[:, None]] & (stops != best[:, None])] = -np.inf
    np.add.at(membership, (cells[:, None], stops), softmax(scores / temperature, axis=1))
    return membership


def _refine(points: np.ndarray, membership: np.ndarray, allowed: np.ndarray, shrinkage: float) -> np.ndarray:
    """Each cell's term under a discriminant that is fitted to the proposals. Scattered proposals lose their cells."""
    sizes = membership.sum(0)
    weights, biases = fit_gaussians(points, membership, shrinkage)
    is_proposed = np.bincount(membership.argmax(1), minlength=len(sizes)) > 0
    logits = points @ weights + biases + np.log(sizes + 1e-9)
    return np.where(allowed & is_proposed, logits, -np.inf).argmax(1)


def _is_expressed(
    evidence: _Evidence, terms: np.ndarray, n_genes: np.ndarray, ancestors: np.ndarray, options: AnnotatorConfig
) -> np.ndarray:
    """For each term, whether its cells express its markers. In z-scores, an absent type's noise looks as good."""
    members = _averaging(ancestors[:, terms]).T
    own = (members * evidence.detected.T).sum(1)
    others = members @ (evidence.detected * ~evidence.fails)  # [u, v]: the markers of v in the cells of u
    is_better = (others > options.marker_rival * own[:, None]) & (others * n_genes > (own * n_genes)[:, None])
    return (own > options.marker_detection + 1e-6) & ~(is_better & ~ancestors & ~ancestors.T).any(1)
