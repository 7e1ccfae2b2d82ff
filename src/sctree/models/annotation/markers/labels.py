"""From marker genes to a label for each cell, which the annotator then learns like any other.

Markers are few and noisy, so they only propose: each cell's scores are pooled with its neighbours', and a
discriminant on the whole input keeps what is consistent across cells.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from scipy import linalg, sparse, stats
from scipy.special import softmax

from sctree._train.neighbors import nearest_neighbors
from sctree.models.annotation.discriminant import fit_gaussians, leading_axes, shrink
from sctree.models.annotation.labels import Labels

_MOST_DIMENSIONS = 200  # both views fit; only genes as the input are reduced
_NEIGHBORS = 10
_OWN_WEIGHT = 0.3  # of a cell beside its neighbours; without it, types of a few cells are smoothed away
_TOP_CELLS = 10  # their mean is a marker's full level; also the fewest cells that make a background
_TEMPERATURE = 0.1  # scores this close share a cell
_LEAST_LEVEL = 0.15  # of the way from the background to the full level
_LEAST_EFFECT = 0.5  # standard deviations of single cells in the background
_LEAST_EFFECT_OF_NOISE = 2.0  # for markers that neighbours do not share
# Pooling leaves 0.37 of the spread of pure noise, and nearly all of a clear type's.
_SPREAD_OF_NOISE = 0.55
_SPREAD_OF_TYPE = 0.8
_COMMON = 0.4  # the share of a type's markers that the average cell expresses
_LEAST_DETECTED = 0.2  # of a type's markers, in its own cells
_LEAST_OF_RIVAL = 0.6  # of the share of another type's markers in the same cells
_VETO_LEVEL = 0.4
_LABEL_SHRINKAGE = 0.5


@dataclass(frozen=True)
class _Evidence:
    """Cells × terms: what each term's own markers say."""

    single: np.ndarray  # the positive markers' mean in the cell alone
    pooled: np.ndarray  # the same with the cell's neighbours
    silent: np.ndarray  # for each term, that mean in a cell that expresses none of them
    detected: np.ndarray  # the share of them that are above their lowest value
    kept_spread: np.ndarray  # for each term, the spread of `pooled` as a share of that of `single`
    is_everywhere: np.ndarray  # for each term, whether all cells express its markers alike, as in a sorted sample
    against: np.ndarray  # the negative markers' pooled mean
    vetoed: np.ndarray  # whether any negative marker is clearly expressed


def label_from_markers(
    points: np.ndarray, values: np.ndarray, signs: np.ndarray, given: Labels, ancestors: np.ndarray
) -> np.ndarray:
    """The term at which each cell stops; the root if it shows no listed type's markers.

    `values` is cells × genes, and `signs` terms × genes, with 1 for a positive marker and -1 for a negative one.
    The answer respects each `given` label.
    """
    points = points @ leading_axes(points, _MOST_DIMENSIONS)
    points = points - points.mean(0)
    is_leaf = ancestors.sum(1) == 1
    labelled = np.unique(given.term[given.is_exact])
    values, signs = _with_labels_as_markers(points, values, signs, given, labelled[is_leaf[labelled]])
    evidence = _gather_evidence(points, values, signs)
    has_positive = np.count_nonzero(signs > 0, axis=1) > 0
    allowed = given.allowed(ancestors, np.arange(len(ancestors))) | (given.term < 0)[:, None]

    present = np.count_nonzero(signs, axis=1) > 0
    while True:
        membership = _propose(evidence, present, has_positive, ancestors) * allowed
        unexplained = (membership.sum(1) < 0.5) & (given.term >= 0)
        membership[unexplained] = 0
        membership[unexplained, given.term[unexplained]] = 1
        terms = _refine(points, membership, allowed)
        absent = present & has_positive & ~_is_expressed(evidence, terms, present & has_positive, ancestors)
        absent[labelled] = False
        if not absent.any():
            return terms
        present = present & ~absent


def _with_labels_as_markers(
    points: np.ndarray, values: np.ndarray, signs: np.ndarray, given: Labels, terms: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Give each of the labelled `terms` one more marker: the likeness to its labelled cells."""
    if not len(terms):
        return values, signs
    means = np.stack([points[given.term == term].mean(0) for term in terms], axis=1)
    covariance = shrink(points.T @ points / len(points), _LABEL_SHRINKAGE)
    likeness = points @ linalg.solve(covariance, means, assume_a="pos")
    # It counts as much as all the term's genes together.
    weights = np.zeros((len(signs), len(terms)))
    weights[terms, np.arange(len(terms))] = np.maximum((signs[terms] > 0).sum(1), 1)
    return np.hstack([values, likeness]), np.hstack([signs, weights])


def _gather_evidence(points: np.ndarray, values: np.ndarray, signs: np.ndarray) -> _Evidence:
    single = (values - values.mean(0)) / (values.std(0) + 1e-9)
    neighbors = _neighbor_means(points)
    pooled = _OWN_WEIGHT * single + (1 - _OWN_WEIGHT) * (neighbors @ single)
    full = _full_level(pooled).clip(0.1)
    low = np.quantile(pooled, 0.25, axis=0)
    is_expressed = pooled - low > np.maximum(_VETO_LEVEL * (full - low), 1)
    # In standard deviations, a rare type's markers would drown all others; in shares of their full level, a rare
    # type's cells would be lost to noise. The unit is the geometric mean of the two.
    unit = np.sqrt(full)
    positive = _averaging(signs.clip(0))
    # One stray count proves nothing: it needs the neighbours, or the type's other markers in the same cell.
    detected = (values > values.min(0)) @ positive
    one_gene = positive.max(0)
    beyond_one = (detected - one_gene) / np.maximum(1 - one_gene, 0.1)
    single_scores = (single / unit) @ positive
    pooled_scores = (pooled / unit) @ positive
    kept_spread = pooled_scores.std(0) / (single_scores.std(0) + 1e-9)
    # Against the other lists, since in dense data an absent type's genes are detected everywhere too.
    overall = detected.mean(0)
    is_common = overall > max(_COMMON, 2 * np.median(overall[one_gene > 0])) if one_gene.any() else overall > 1
    return _Evidence(
        single=single_scores,
        pooled=pooled_scores,
        kept_spread=kept_spread,
        is_everywhere=is_common & (kept_spread < _SPREAD_OF_TYPE),
        silent=(single.min(0) / unit) @ positive,
        detected=np.maximum(neighbors @ detected, beyond_one),
        against=(pooled / unit) @ _averaging(signs < 0),
        vetoed=is_expressed @ _averaging(signs < 0) > 0,
    )


def _averaging(weights: np.ndarray) -> np.ndarray:
    """The matrix that takes, for each row of `weights`, the weighted mean of the columns."""
    return weights.T / np.maximum(weights.sum(1), 1)


def _neighbor_means(points: np.ndarray) -> sparse.csr_array:
    """The matrix that averages over each cell's neighbours."""
    neighbors = nearest_neighbors(torch.from_numpy(points.astype(np.float32)), _NEIGHBORS)[1].numpy()
    n_cells, k = neighbors.shape
    weights = np.full(neighbors.size, 1 / k)
    return sparse.csr_array((weights, neighbors.ravel(), np.arange(n_cells + 1) * k), shape=(n_cells, n_cells))


def _full_level(values: np.ndarray) -> np.ndarray:
    return np.partition(values, -_TOP_CELLS, axis=0)[-_TOP_CELLS:].mean(0)


def _propose(evidence: _Evidence, present: np.ndarray, has_positive: np.ndarray, ancestors: np.ndarray) -> np.ndarray:
    """Cells × terms: the finest terms compete for each cell, which then moves up until it shows all the markers."""
    membership = np.zeros(evidence.pooled.shape)
    path = ancestors & present[:, None]  # [u, v]: v has or inherits the markers of u
    finest = np.flatnonzero(present & (path[:, present].sum(1) == 1))
    if not len(finest):
        membership[:, 0] = 1
        return membership
    # What all cells share is lost in a z-score, so it is counted from no expression instead.
    own_scores = evidence.pooled - evidence.silent * evidence.is_everywhere
    scores = own_scores @ _averaging((path & has_positive[:, None])[:, finest].T)
    scores -= evidence.against @ _averaging(path[:, finest].T)
    best = finest[scores.argmax(1)]

    fails = evidence.vetoed.copy()
    for term in np.flatnonzero(present & has_positive).tolist():
        fails[:, term] |= evidence.pooled[:, term] < _threshold(evidence, term, ~ancestors[term, best])
    shown = present & (fails @ path.astype(np.float32) == 0)
    shown[:, 0] = True

    cells = np.arange(len(best))
    for term, share in zip(finest.tolist(), softmax(scores / _TEMPERATURE, axis=1).T, strict=True):
        upwards = np.flatnonzero(ancestors[:, term])[::-1]
        membership[cells, upwards[shown[:, upwards].argmax(1)]] += share
    return membership


def _threshold(evidence: _Evidence, term: int, is_other: np.ndarray) -> float:
    """The pooled score from which a cell shows the term's markers, judged against the cells of other types."""
    single = evidence.single[:, term]
    pooled = evidence.pooled[:, term]
    kept_spread = evidence.kept_spread[term]
    if is_other.sum() < _TOP_CELLS and kept_spread > _SPREAD_OF_TYPE:  # other types are there, but not listed
        is_other = pooled < pooled.mean()
    background = evidence.silent[term]
    noise = 0.0
    if is_other.sum() >= _TOP_CELLS and not evidence.is_everywhere[term]:
        background = np.median(pooled[is_other])
        noise = stats.iqr(single[is_other], scale="normal")
    least_effect = _LEAST_EFFECT if kept_spread > _SPREAD_OF_NOISE else _LEAST_EFFECT_OF_NOISE
    return background + max(_LEAST_LEVEL * (_full_level(pooled) - background), least_effect * noise)


def _refine(points: np.ndarray, membership: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Each cell's term under a discriminant that is fitted to the proposals. Scattered proposals lose their cells."""
    sizes = membership.sum(0)
    weights, biases = fit_gaussians(points, membership)
    is_proposed = np.bincount(membership.argmax(1), minlength=len(sizes)) > 0
    logits = points @ weights + biases + np.log(sizes + 1e-9)
    return np.where(allowed & is_proposed, logits, -np.inf).argmax(1)


def _is_expressed(evidence: _Evidence, terms: np.ndarray, listed: np.ndarray, ancestors: np.ndarray) -> np.ndarray:
    """For each term, whether its cells express its markers. In z-scores, an absent type's noise looks as good."""
    members = ancestors[:, terms]
    sizes = np.maximum(members.sum(1, keepdims=True), 1)
    detected = members @ evidence.detected / sizes  # [u, v]: the markers of v in the cells of u
    with_inherited = detected @ _averaging((ancestors & listed[:, None]).T)
    rival = np.where(listed & ~ancestors & ~ancestors.T, with_inherited, 0).max(1)
    return (detected.diagonal() > _LEAST_DETECTED) & (with_inherited.diagonal() > _LEAST_OF_RIVAL * rival)
