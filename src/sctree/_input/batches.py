"""Batch correction as part of a model's frozen input.

Each batch is matched to the others through the populations that they share, and then has its own offset in each
cluster of the matched cells, as in Harmony (Korsunsky et al. 2019). The fit is frozen: a cell of a known batch is
corrected alone, and a new batch is matched to the fixed clusters. Other coordinates of the same cells, such as those of
a node of the tree, are corrected through the same clusters, so that all levels agree on which cells are alike.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.spatial.distance import cdist

from sctree._columns import as_list, obs_column
from sctree._input.blocks import spread_rows
from sctree._input.expression import InputMismatchError
from sctree._input.matching import BatchOptions, divide, group_batches, is_displaced, match, similarity, spacing_of
from sctree._stats import group_means, group_sums, rows_by_group
from sctree._store import Schema
from sctree._train.runtime import SERIAL, Runtime

if TYPE_CHECKING:
    from sctree._input.tensors.offsets import Offsets

BatchKey = str | Sequence[str]

SEPARATOR = " | "  # between the values of several columns in a batch's name
_UNNAMED = "\0unnamed"
_MOST_CELLS = 30_000  # of one batch, for its offsets
_MIN_CLUSTER_SIZE = 3  # so that no stored centre gives away a cell
_ROUNDS_WITHIN = 7
_STORED = Schema("key", "names", "origin", "centres", "offsets", "strength", "variance", "clusters", "is_sorted")
_DEFAULTS = BatchOptions()
BATCH_OPTIONS = Schema(
    "batch_min_shared",
    "batch_axis_weight",
    "batch_max_spread",
    "batch_gradient_weight",
    "batch_min_matched",
    "batch_min_breadth",
    "batch_min_shift",
    "batch_chance",
)


def read_batches(adata: AnnData, batch_key: BatchKey | None) -> pd.Categorical:
    """Each cell's batch, by name. With several columns, each combination of their values is a batch."""
    if batch_key is None:
        return pd.Categorical.from_codes(np.zeros(adata.n_obs, dtype=np.int8), [_UNNAMED])
    columns = [_read_column(adata, key) for key in as_list(batch_key)]
    if not columns:
        raise ValueError("`batch_key` is an empty list. Name at least one column of adata.obs, or pass None.")
    batches, *others = columns
    for other in others:
        codes, pairs = pd.factorize(batches.codes.astype(np.int64) * len(other.categories) + other.codes)
        first, second = np.divmod(pairs, len(other.categories))
        batches = pd.Categorical(batches.categories[first] + SEPARATOR + other.categories[second])[codes]
    return batches


def batches_to_fit(adata: AnnData, batch_key: BatchKey | None) -> pd.Categorical:
    """As `read_batches`, but two columns that divide the cells in the same way are refused."""
    for pair in combinations(as_list(batch_key), 2):
        sizes = {len(read_batches(adata, key).categories) for key in (*pair, pair)}
        if len(sizes) == 1 and sizes != {1}:
            raise ValueError(
                f"{pair[0]!r} and {pair[1]!r} in `batch_key` divide the cells in the same way, so they are confounded "
                "and their effects cannot be told apart. Pass only one of them."
            )
    return read_batches(adata, batch_key)


def query_batches(query: AnnData, batch_key: BatchKey | None, fitted_key: str) -> pd.Categorical:
    """A query's batches: its `batch_key`, else those columns of the `joined_key` of the fit that it has, else one."""
    if batch_key is None:
        keys = [fitted_key] if fitted_key in query.obs.columns else fitted_key.split(SEPARATOR)
        batch_key = [key for key in keys if key and key in query.obs.columns] or None
    return read_batches(query, batch_key)


def joined_key(batch_key: BatchKey | None) -> str:
    """One name for the batches' columns; empty if there are none."""
    return "" if batch_key is None else SEPARATOR.join(as_list(batch_key))


def _read_column(adata: AnnData, key: str) -> pd.Categorical:
    codes, values = pd.factorize(obs_column(adata, key))  # each name is made once, not once for each of its cells
    names = pd.Series(values).astype(str)
    missing = np.flatnonzero(np.append(names.str.strip() == "", True)[codes])
    if len(missing):
        raise InputMismatchError(
            f"adata.obs[{key!r}] is missing for cell {adata.obs_names[missing[0]]!r} "
            f"({len(missing)} such cells in all). Give every cell a batch, or remove those cells."
        )
    return pd.Categorical(names.to_numpy(dtype=object))[codes]


@dataclass(frozen=True)
class BatchCorrection:
    """The frozen clusters, and each known batch's offsets in them."""

    key: str  # of `joined_key`
    names: np.ndarray
    origin: np.ndarray
    centres: np.ndarray  # clusters × features
    offsets: np.ndarray  # batches × clusters × features
    strength: float  # the share of the offsets that is removed
    variance: float  # the mean squared distance of a cell from its centre
    clusters: np.ndarray  # for other coordinates than the input: the input's cluster behind each centre
    is_sorted: np.ndarray  # the batches whose differences may be biological, and are left at every level
    options: BatchOptions = _DEFAULTS  # for new batches

    @classmethod
    def fit(cls, points: np.ndarray, labels: pd.Categorical, seed: int, options: BatchOptions = _DEFAULTS) -> Self:
        """Match the batches, cluster the matched cells, and regress on the batch within those clusters."""
        if len(labels.categories) == 1:  # the clusters serve only to match queries, so a sample is enough
            rows = spread_rows(len(points), _MOST_CELLS)
            points, labels = points[rows], labels[rows]
        matched, is_sorted = _matched(points, labels, seed, options)
        group = divide(matched, seed).group
        cluster = group + (group.max() + 1) * is_sorted[labels.codes]  # no other batch is moved towards a sorted one
        correction = cls._regress(points, matched, labels, cluster)
        is_sorted = is_sorted[: len(correction.names)]
        correction.offsets[is_sorted] = 0
        return replace(correction, clusters=np.zeros(0, dtype=np.int64), is_sorted=is_sorted, options=options)

    def within(
        self, points: np.ndarray, labels: pd.Categorical, cluster: np.ndarray, runtime: Runtime = SERIAL
    ) -> Self:
        """The correction of other coordinates of any of the cells, given their `clusters_of` in this one."""
        labels = labels.remove_unused_categories()
        correction = self._regress(points, points, labels, cluster)
        # A cluster's mean lies nearer to the batches that it has more of, so centres and offsets are fitted in turn.
        for _ in range(_ROUNDS_WITHIN if len(labels.categories) > 1 else 0):
            corrected = correction.apply(points, labels, 0, runtime=runtime)
            correction = self._regress(points, corrected, labels, cluster)
        # The batch that the input's correction moves least stays here too, and so do the uncorrected ones beside it.
        if len(moved := np.flatnonzero(correction.offsets.any((1, 2)) & np.isin(correction.names, self.names))):
            before = self.offsets[pd.Index(self.names).get_indexer(correction.names[moved])]
            kept = correction.offsets[moved[np.square(before).sum((1, 2)).argmin()]].copy()
            correction.centres[:] += kept
            correction.offsets[correction.offsets.any((1, 2))] -= kept
        return replace(correction, strength=self.strength)

    @classmethod
    def _regress(cls, points: np.ndarray, matched: np.ndarray, labels: pd.Categorical, cluster: np.ndarray) -> Self:
        """The centres of the `matched` cells, and the offsets of the `points` from them."""
        clusters = np.flatnonzero(np.bincount(cluster + 1)[1:] >= _MIN_CLUSTER_SIZE)
        own = pd.Index(clusters).get_indexer(cluster)
        if not len(clusters):  # all cells make one centre, which stands for no cluster and gives no offset
            clusters = np.array([-2])
            own = np.zeros_like(own)
        sizes = np.bincount(own[own >= 0])
        centres = group_means(own, matched)
        origin = sizes @ centres / sizes.sum()
        squares = np.einsum("ij,ij->i", matched, matched, dtype=np.float64)[own >= 0].sum()
        variance = max(squares - sizes @ np.square(centres).sum(1), 0) / max((sizes - 1).sum(), 1) + 1e-12
        names = np.array([name for name in labels.categories if name != _UNNAMED], dtype=str)
        centres = (centres - origin).astype(np.float32)
        correction = cls("", names, origin, centres, centres[:0], 1.0, variance, clusters, names == _UNNAMED)
        offsets = correction._offsets(points, labels.codes, cluster, len(labels.categories))
        return replace(correction, offsets=offsets[: len(names)] * (len(names) > 1))

    def _offsets(self, points: np.ndarray, batch: np.ndarray, cluster: np.ndarray, n_batches: int) -> np.ndarray:
        """Each batch's mean difference from each centre, pooled with similar clusters and shrunk to its shift."""
        shape = (n_batches, len(self.centres), -1)
        own = pd.Index(self.clusters).get_indexer(cluster)
        pair = np.where(own >= 0, batch.astype(np.int64) * shape[1] + own, -1)
        sizes = np.bincount(pair[pair >= 0], minlength=n_batches * shape[1]).reshape(shape)
        residuals = group_sums(pair, points, sizes.size).reshape(shape) - sizes * (self.centres + self.origin)
        total = sizes.sum(1, keepdims=True)
        residuals *= total >= _MIN_CLUSTER_SIZE
        shift = residuals.sum(1, keepdims=True) / (total + 1)
        kernel = similarity(self.centres, self.centres, self.variance)
        weight = kernel @ sizes + 1
        local = kernel @ (residuals - sizes * shift) / weight
        local *= weight > _MIN_CLUSTER_SIZE  # the offset of one or two cells would give them away
        return (shift + local).astype(np.float32)

    def is_new(self, labels: pd.Categorical) -> np.ndarray:
        """Whether each cell is of a batch that the fit has not seen."""
        return ~labels.categories.isin(self.names)[labels.codes]

    def clusters_of(self, corrected: np.ndarray, labels: pd.Categorical) -> np.ndarray:
        """Each corrected cell's cluster, for `within`; -1 in a sorted batch."""
        from sklearn.metrics import pairwise_distances_argmin

        cluster = pairwise_distances_argmin(corrected, (self.centres + self.origin).astype(corrected.dtype))
        return np.where(labels.isin(self.names[self.is_sorted]), -1, cluster)

    def apply(
        self,
        points: np.ndarray,
        labels: pd.Categorical,
        new_strength: float | None = None,
        *,
        cluster: np.ndarray | None = None,
        runtime: Runtime = SERIAL,
    ) -> np.ndarray:
        """The points without their batch's offsets of `for_cells`; the same array if there are none."""
        new = self.new_rows(labels, (new_strength != 0) & (cluster is None or cluster >= 0))
        return self.for_cells(labels, new, points[new], new_strength, cluster).apply(points, labels.codes, runtime)

    def new_rows(self, labels: pd.Categorical, among: np.ndarray | bool = True) -> np.ndarray:
        """The sorted rows, `among` some, from which the offsets of new batches are estimated."""
        rows = np.flatnonzero(self.is_new(labels) & among)
        samples = [own[spread_rows(len(own), _MOST_CELLS)] for own in rows_by_group(labels.codes[rows]).values()]
        return rows[np.sort(np.concatenate([rows[:0], *samples]))]

    def for_cells(
        self,
        labels: pd.Categorical,
        new_rows: np.ndarray,
        new_points: np.ndarray,
        new_strength: float | None,
        cluster: np.ndarray | None = None,
    ) -> "Offsets":
        """The offsets of the batches in `labels`, given the points of its `new_rows`. `new_strength` is for those.

        A correction from `within` needs each cell's `cluster` for that.
        """
        from sctree._input.tensors.offsets import Offsets

        known = dict(zip(self.names, self.offsets, strict=True))
        of_batch = {code: (known[name], self.strength) for code, name in enumerate(labels.categories) if name in known}
        strength = self.strength if new_strength is None else new_strength
        batch = labels.codes[new_rows]
        if len(batch) and cluster is not None and len(self.clusters):
            offsets = self._offsets(new_points, batch, cluster[new_rows], len(labels.categories))
            of_batch |= {code: (offsets[code], strength) for code in np.unique(batch).tolist()}
        else:
            for code, (_, groups) in group_batches(new_points - self.origin, batch, 0).items():
                compared = (groups, self.centres, self.variance, self.options)
                if is_displaced(*compared) and (found := match(*compared, self.centres.var(0).sum())):
                    of_batch[code] = (found[0], strength)
        moved = {code: own for code, own in of_batch.items() if own[1] and own[0].any()}
        return Offsets(self.origin, self.centres, moved)

    def to_dict(self) -> dict[str, Any]:
        """Plain arrays for ``uns``."""
        return _STORED.dump(self) | BATCH_OPTIONS.dump(self.options)

    @classmethod
    def from_dict(cls, entry: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        return cls(**_STORED.load(entry), options=BatchOptions(**BATCH_OPTIONS.load(entry)))


def _matched(
    points: np.ndarray, labels: pd.Categorical, seed: int, options: BatchOptions
) -> tuple[np.ndarray, np.ndarray]:
    """The points after each batch was matched to the larger and more diverse ones, and which batches are sorted."""
    if len(labels.categories) == 1:
        return points, np.zeros(1, dtype=bool)
    batches = group_batches(points, labels.codes, seed)
    variance = sum(groups.squares for _, groups in batches.values()) + 1e-12
    variance /= max(sum((groups.sizes - 1).sum() for _, groups in batches.values()), 1)
    # The variance between each batch's groups, less that of sampling.
    breadth = {code: own.means.var(0).sum() - variance * np.mean(1 / own.sizes) for code, (_, own) in batches.items()}
    first, *others = sorted(batches, key=lambda code: -len(batches[code][0]) * max(breadth[code], 0))
    diversity = points[spread_rows(len(points), _MOST_CELLS)].var(0).sum() - variance
    diversity = np.clip(diversity, 0, options.batch_max_spread * max(*breadth.values(), variance))
    centres = batches[first][1].means
    owner = np.full(len(centres), first)
    matched = points.copy()
    is_matched = np.zeros(len(labels.categories), dtype=bool)
    n_matched = 0
    for code in others:
        rows, groups = batches[code]
        means = groups.means
        if found := match(groups, centres, variance, options, diversity):
            at_centres, pairing = found
            offsets = pairing @ at_centres * is_displaced(groups, centres, variance, options)
            matched[rows] -= offsets[groups.group]
            means = means - offsets
            partner = np.bincount(owner, groups.sizes @ pairing).argmax()
            is_matched[code] = is_matched[partner] = True
            n_matched += len(rows)
        # Populations that the earlier batches lack can be shared with later ones.
        is_own = cdist(means, centres, "sqeuclidean").min(1) > spacing_of(centres) + variance / groups.sizes
        centres = np.vstack([centres, means[is_own & (groups.sizes >= _MIN_CLUSTER_SIZE)]])
        owner = np.pad(owner, (0, len(centres) - len(owner)), constant_values=code)
    # Among replicates, a diverse batch whose shift is too small to show is taken for another.
    are_replicates = n_matched > options.batch_min_matched * (len(points) - len(batches[first][0]))
    is_diverse = [breadth.get(code, 0) > options.batch_min_breadth * diversity for code in range(len(is_matched))]
    return matched, ~(is_matched | are_replicates & np.array(is_diverse))
