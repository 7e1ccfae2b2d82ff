"""Scores of predicted cell types against true ones, over an ontology."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sctree._arguments import check_integer, check_same_cells, public
from sctree._ontology.ontology import Ontology, OntologySource, term_numbers
from sctree._ontology.terms import clean, is_blank


@public
def tree_distance(truth: ArrayLike, predicted: ArrayLike, ontology: OntologySource) -> float:
    """The mean number of links between the predicted and the true term; 0 is best.

    Parameters
    ----------
    {truth_and_predicted}

    {references_stop_at_node}

    {examples_with_ontology}
    >>> sctree.metrics.tree_distance(["CD4", "CD8"], ["T", "B"], ontology)
    2.0
    """
    return float(_compare(truth, predicted, ontology)["distance"].mean())


@public
def wrong_share(truth: ArrayLike, predicted: ArrayLike, ontology: OntologySource, *, coarse: bool = False) -> float:
    """The share of predictions that are neither the true term nor one of its ancestors.

    Always answering the root scores 0, so report :func:`~sctree.metrics.specificity` beside it.

    Parameters
    ----------
    {truth_and_predicted}
    coarse
        Whether a prediction below the true term counts as right. The share is then a lower bound.

    {references_stop_at_node}

    {examples_with_ontology}
    >>> sctree.metrics.wrong_share(["CD4", "CD8"], ["T", "B"], ontology)
    0.5
    """
    return float((~_compare(truth, predicted, ontology, coarse)["is_right"]).mean())


@public
def specificity(truth: ArrayLike, predicted: ArrayLike, ontology: OntologySource) -> float:
    """The mean depth of the predictions as a share of the true terms' depth, right or wrong.

    It is 0 for the root, and 1 for predictions at least as deep as the truth.

    Parameters
    ----------
    {truth_and_predicted}

    {references_stop_at_node}

    {examples_with_ontology}
    >>> sctree.metrics.specificity(["CD4", "CD8"], ["T", "B"], ontology)
    0.5
    """
    cells = _compare(truth, predicted, ontology)
    return float((cells["depth"] / cells["true_depth"]).where(cells["depth"] < cells["true_depth"], 1).mean())


@public
def calibration_error(
    truth: ArrayLike,
    predicted: ArrayLike,
    ontology: OntologySource,
    *,
    confidence: ArrayLike,
    n_bins: int = 10,
    coarse: bool = False,
) -> float:
    """The expected calibration error: the mean gap between confidence and the share of right predictions; 0 is best.

    A prediction is right if it is the true term or one of its ancestors. The root counts as certain.

    Parameters
    ----------
    {truth_and_predicted}
    confidence
        Each prediction's probability, such as ``obs["annotation_confidence"]``.
    n_bins
        The number of equal intervals of confidence within which the gap is taken.
    coarse
        Whether a prediction below the true term counts as right.

    {references_stop_at_node}

    {examples_with_ontology}
    >>> sctree.metrics.calibration_error(["CD4", "CD8"], ["T", "B"], ontology, confidence=[1.0, 0.5])
    0.25
    """
    check_integer("n_bins", n_bins, high=10**6)
    cells = _compare(truth, predicted, ontology, coarse)
    values = np.asarray(confidence, dtype=np.float64)
    if values.shape != np.shape(truth) or not ((values >= 0) & (values <= 1)).all():
        raise ValueError("`confidence` must hold one probability from 0 to 1 for each cell.")
    values = np.where(cells["depth"] == 0, 1, values[cells.index])
    bins = np.minimum(values * n_bins, n_bins - 1).astype(np.int64)
    return float(np.abs(np.bincount(bins, values - cells["is_right"])).sum() / len(values))


def _compare(truth: ArrayLike, predicted: ArrayLike, source: OntologySource, coarse: bool = False) -> pd.DataFrame:
    """How the predicted term lies to the true one, indexed by the rows of the cells whose truth is known."""
    check_same_cells(truth, predicted, "`truth` and `predicted`")
    true = np.asarray(truth, dtype=object)
    given = np.asarray(predicted, dtype=object)
    whole = source if isinstance(source, Ontology) else Ontology(source)
    codes, labels = pd.factorize(true)
    rows = np.flatnonzero(np.array([*(not is_blank(clean(text)) or text in whole for text in labels), False])[codes])
    if not len(rows):
        raise ValueError("No cell has a true label.")
    codes, labels = pd.factorize(np.concatenate([true[rows], given[rows]]), use_na_sentinel=False)
    ontology = whole.restrict(labels)
    true, given = term_numbers(ontology, labels)[codes].reshape(2, -1)
    ancestors = ontology.ancestor_matrix().to_numpy()
    table = pd.DataFrame({"depth": ontology.depths[given], "true_depth": ontology.depths[true]}, rows)
    table["is_right"] = ancestors[given, true] | (coarse & ancestors[true, given])
    return table.assign(distance=ontology.distance_matrix().to_numpy()[given, true])
