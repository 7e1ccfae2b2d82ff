"""Describes each cluster's quality, and finds clusters of doublets, of damaged cells and of one sample."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from sctree._arguments import Options, integer, number
from sctree._input.blocks import Block, row_sums, scale_rows
from sctree._stats import cross_counts
from sctree.models.tree.markers import add_moments, is_unspecific, moments

MEASURES = ["n_counts", "n_genes", "mito_share"]
_MITOCHONDRIAL = r"(?i)MT[-:.]"
_TOTAL = 1e4
_TINY = 1e-12


@dataclass(frozen=True)
class QualityOptions(Options):
    """The thresholds of ``get.cluster_qc``; docs/curation.md explains them."""

    min_fold_change: float = number(2.0, strict=True)  # of a separating gene's mean
    min_share: float = number(0.25, high=1, strict=True)  # of the cells that express it, where it is higher
    alpha: float = number(0.01, high=1, strict=True)  # of the tests for separating genes and for one sample
    doublet_residual: float = number(0.25, high=1, strict=True)  # squared distance to the mixture over that to a part
    doublet_gain: float = number(0.4, high=1, strict=True)  # in genes detected: 0 between two types, 1 for their sum
    doublet_genes: int = integer(3)  # separating genes that doublets must have from each part
    doublet_neighbors: int = integer(5)  # one part is sought among this many nearest clusters, the other among all
    own_genes: int = integer(5)  # separating genes over the nearest cluster that rule out damage
    mito_share: float = number(0.1, high=1, strict=True)  # of a cell's counts
    mito_ratio: float = number(2.5, strict=True)  # to the median of all cells
    genes_ratio: float = number(0.5, high=1, strict=True)  # of the genes detected, to those of the nearest cluster
    other_samples_ratio: float = number(0.2, high=1, strict=True)  # of their share of a cluster to that of all cells


def cluster_quality(
    blocks: Iterable[tuple[np.ndarray, Block]],
    clusters: pd.Categorical,
    genes: pd.Index,
    options: QualityOptions,
    *,
    is_scaled: bool,
) -> pd.DataFrame:
    """A row for each of the `clusters`, all of which must have cells among the `blocks`.

    Those are row numbers and their values, which are scaled or else not logged, and which are changed.
    """
    names = clusters.categories
    is_mitochondrial = np.asarray(genes.astype(str).str.match(_MITOCHONDRIAL), dtype=np.float32)
    sums = np.zeros((3, len(names), len(genes)))
    sizes = np.bincount(clusters.codes[clusters.codes >= 0], minlength=len(names))
    measures = np.full((len(clusters), 3), np.nan)
    for rows, block in blocks:
        if not is_scaled:
            totals = row_sums(block)
            scale_rows(block, _TOTAL / totals)
            mitochondrial = block @ is_mitochondrial / _TOTAL if is_mitochondrial.any() else totals * np.nan
            measures[rows] = np.c_[totals, (block > 0).sum(axis=1), mitochondrial]
        add_moments(sums, clusters.codes[rows], block)
    cells = pd.DataFrame(measures, columns=MEASURES)
    table = cells.groupby(clusters, observed=False).median().set_axis(names)
    table.insert(0, "n_cells", sizes)
    if len(names) == 1:
        return table.assign(nearest=None, n_separating_genes=np.nan, flag="")

    profiles = _Profiles(sums, sizes, genes, options, is_scaled=is_scaled)
    nearest = profiles.neighbors[:, 0]
    table["nearest"] = names[nearest]
    table["n_separating_genes"] = [(profiles.higher(a, b) | profiles.higher(b, a)).sum() for a, b in enumerate(nearest)]
    is_rich = table["mito_share"] >= max(options.mito_share, options.mito_ratio * cells["mito_share"].dropna().median())
    genes_ratio = table["n_genes"] / table["n_genes"].to_numpy()[nearest]
    table["flag"] = ""
    for cluster, name in enumerate(() if is_scaled else names):
        signs = [f"{table['mito_share'][name]:.0%} mitochondrial counts"] if is_rich[name] else []
        if genes_ratio[name] <= options.genes_ratio:
            signs.append(f"{genes_ratio[name]:.0%} as many genes as {names[nearest[cluster]]}")
        if parts := profiles.doublet_parts(cluster):
            table.loc[name, "flag"] = f"doublets of {names[min(parts)]} and {names[max(parts)]}"
        elif signs and not profiles.has_own_genes(cluster, nearest[cluster]):
            table.loc[name, "flag"] = f"low quality ({', '.join(signs)})"
    return table


def with_samples(
    table: pd.DataFrame, clusters: pd.Categorical, samples: pd.Categorical, options: QualityOptions
) -> pd.DataFrame:
    """The table with each cluster's main sample, and a flag if far fewer of its cells lie outside it than expected."""
    known = (clusters.codes >= 0) & (samples.codes >= 0)
    shape = (len(clusters.categories), len(samples.categories))
    counts = cross_counts(clusters.codes[known], samples.codes[known], shape)
    sizes = pd.Series(counts.sum(1), clusters.categories)
    top = pd.Series(samples.categories[counts.argmax(1)], sizes.index).where(sizes > 0)
    table = table.assign(top_sample=top, top_sample_share=counts.max(1) / sizes)
    outside = sizes - counts.max(1)
    expected = 1 - counts.sum(0)[counts.argmax(1)] / max(counts.sum(), 1)
    is_significant = special.bdtr(outside, sizes, expected) * shape[1] < options.alpha
    for name in sizes.index[is_significant & (outside <= options.other_samples_ratio * expected * sizes)]:
        flag = f"one sample ({table['top_sample_share'][name]:.0%} from {top[name]})"
        table.loc[name, "flag"] = "; ".join(filter(None, [table["flag"][name], flag]))
    return table


class _Profiles:
    """Clusters × genes: the means of the cells' normalised values, and the shares of cells that express them."""

    def __init__(
        self, sums: np.ndarray, sizes: np.ndarray, genes: pd.Index, options: QualityOptions, *, is_scaled: bool
    ) -> None:
        from sklearn.metrics import euclidean_distances

        self.options = options
        self.is_scaled = is_scaled
        highest = (sums[2] / sizes[:, None]).max(0)
        is_used = (highest >= min(options.min_share, highest.max())) | is_scaled
        self.is_specific = ~is_unspecific(genes[is_used])
        self.mean, variance, self.share = moments(sums.compress(is_used, axis=2), sizes[:, None])
        # The log of each mean, and its sampling variance by the delta method.
        self.level = self.mean if is_scaled else np.log1p(self.mean)
        self.noise = variance / sizes[:, None] / (1 if is_scaled else (1 + self.mean) ** 2)
        distances = euclidean_distances(self.level, squared=True)
        np.fill_diagonal(distances, np.inf)
        self.neighbors = np.argsort(distances, axis=1, kind="stable")[:, :-1]
        # A mixture lies on the line between its parts only before the log is taken.
        self.linear_distances = euclidean_distances(self.mean / (1 + np.abs(self.mean).max(0)), squared=True)

    def higher(self, cluster: int, other: int) -> np.ndarray:
        """Marks the separating genes that are higher in `cluster`, by a Wald test with Bonferroni's correction."""
        z = -special.ndtri(self.options.alpha / 2 / self.level.shape[1])
        differs = self.level[cluster] - self.level[other] > z * np.sqrt(self.noise[cluster] + self.noise[other])
        if self.is_scaled:
            return differs
        is_higher = self.mean[cluster] >= self.options.min_fold_change * self.mean[other]
        return differs & is_higher & (self.share[cluster] >= self.options.min_share)

    def has_own_genes(self, cluster: int, other: int) -> bool:
        """Whether enough `higher` genes are also detected more often, as in cells that are small by nature."""
        is_own = self.higher(cluster, other) & (self.share[cluster] > self.share[other]) & self.is_specific
        return is_own.sum() >= self.options.own_genes

    def doublet_parts(self, cluster: int) -> tuple[int, int] | None:
        """The two clusters whose cells, summed in pairs, look like those of `cluster`, if there are any."""
        others = self.neighbors[cluster]
        distances = self.linear_distances
        residuals = {}
        for first in others[: self.options.doublet_neighbors] if len(others) > 1 else ():
            # The second part is the one in whose direction the cluster lies, seen from the first.
            seconds = others[others != first]
            length = distances[first, seconds].clip(_TINY)
            along = ((distances[first, cluster] + length - distances[cluster, seconds]) / 2).clip(0, length)
            second = seconds[np.argmax(along**2 / length)]
            residuals[first, second] = self._residual(cluster, first, second)
        best = min(residuals, key=residuals.__getitem__, default=None)
        return best if best is not None and residuals[best] <= self.options.doublet_residual else None

    def _residual(self, cluster: int, first: int, second: int) -> float:
        """The squared distance to the best mixture over that to the nearer part; infinite if doublets are ruled out."""
        own, one, two = self.mean[[cluster, first, second]]
        scale = 1 / (1 + own / 2 + (one + two) / 4)
        direction = (one - two) * scale
        weight = np.clip((own - two) * scale @ direction / max(direction @ direction, _TINY), 0, 1)

        # A doublet detects the genes of both its cells, whereas an intermediate state detects no more than one cell.
        between = (weight * self.share[first] + (1 - weight) * self.share[second]).sum()
        summed = (1 - (1 - self.share[first]) * (1 - self.share[second])).sum()
        if self.share[cluster].sum() - between <= self.options.doublet_gain * (summed - between):
            return np.inf
        for part, other in ((first, second), (second, first)):
            if (self.higher(cluster, other) & self.higher(part, other)).sum() < self.options.doublet_genes:
                return np.inf

        def distance(level: np.ndarray, noise: np.ndarray) -> float:
            return float(((self.level[cluster] - level) ** 2 - self.noise[cluster] - noise).sum())

        mixture = weight * one + (1 - weight) * two
        variance = (weight * (1 + one)) ** 2 * self.noise[first] + ((1 - weight) * (1 + two)) ** 2 * self.noise[second]
        nearer = min(distance(self.level[part], self.noise[part]) for part in (first, second))
        return distance(np.log1p(mixture), variance / (1 + mixture) ** 2) / nearer if nearer > 0 else np.inf
