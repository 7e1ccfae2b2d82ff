"""Finds the terms that groups of cells stand for, by their cells' answers: a tree's nodes, or a query's labels."""

from collections import Counter

import numpy as np

from sctree._ontology.ontology import Ontology
from sctree._stats import cross_counts
from sctree.models.tree.stored import StoredTree


def name_nodes(
    stored: StoredTree, answers: np.ndarray, ontology: Ontology, min_share: float
) -> tuple[dict[int, str], dict[int, str]]:
    """The names of the clusters' nodes, and of the nodes above them. A node without a clear term has none."""
    tree = stored.tree
    cut = stored.cut
    ancestors = ontology.ancestor_matrix().to_numpy()
    depths = ontology.depths
    kept = ~stored.is_dropped
    # Clusters × terms: the cells at or below each term. Nodes that the user merged count as one cluster.
    counts = cross_counts(stored.cluster[kept], answers[kept], (len(cut.nodes), len(ontology))) @ (1.0 * ancestors.T)
    is_same = np.equal.outer(*[np.array(cut.names, dtype=object)] * 2)

    def deepest(within: np.ndarray, allowed: np.ndarray | bool = True) -> int:
        holds = allowed & (within >= min_share * within[0]) & (within > 0)
        return int(np.where(holds, depths + within / (within[0] + 1), -1).argmax())

    terms = np.array([deepest(counts[same].sum(0)) for same in is_same])
    inner_terms = {}
    for node in np.setdiff1d(stored.shown(), cut.nodes):
        below = tree.is_under(cut.nodes, node)
        # However small, a cluster of another type rules a name out.
        inner_terms[int(node)] = deepest(counts[below].sum(0), ancestors[:, terms[below & (terms > 0)]].all(1))

    names = ontology.names
    inner = {
        node: names[term] for node, term in inner_terms.items() if term not in (0, inner_terms.get(tree.parent[node]))
    }
    term_of = {old: names[term] for old, term in zip(cut.names, terms, strict=True) if term}
    new = _numbered(term_of, taken=set(inner.values()))
    return {int(node): new[old] for node, old in zip(cut.nodes, cut.names, strict=True) if old in new}, inner


def _numbered(term_of: dict[str, str], taken: set[str]) -> dict[str, str]:
    """Each cluster's term, with a number wherever clusters or inner nodes would share a name."""
    uses = Counter([*term_of.values(), *taken])
    numbers: Counter[str] = Counter()
    names = {}
    for cluster, term in term_of.items():
        name = term
        while uses[term] > 1 and name in uses:
            numbers[term] += 1
            name = f"{term} {numbers[term]}"
        names[cluster] = name
    return names


def relate(
    counts: np.ndarray, n_new: np.ndarray, ancestors: np.ndarray, min_share: float
) -> list[tuple[int, str, int, float, float]]:
    """Rows of label, relation, term (-1 if new), and their shared cells as a share of the label's and of the term's.

    `counts` is labels × terms, with the known cells at or below each term, and `n_new` the unexplained cells of each.
    """
    sizes = counts[:, 0] + n_new
    is_new = n_new > sizes / 2
    counts = counts * ~is_new[:, None]
    share = counts / np.maximum(counts[:, :1], 1)
    term_share = counts / np.maximum(counts.sum(0), 1)
    lies_in = share > 1 / 2
    # A label covers a term if it has most of the term's cells, and no other label lies within that term.
    is_shared = lies_in.sum(0) - lies_in > 0
    covers = (term_share > 1 / 2) & (share >= min_share) & ~is_shared
    covers[:, 0] = False

    relations = []
    for label in np.flatnonzero(sizes).tolist():
        if is_new[label]:
            relations.append((label, "new", -1, n_new[label] / sizes[label], np.nan))
            continue
        terms = _covered_branches(covers[label], lies_in[label], ancestors)
        if len(terms) > 1:
            relation = "broader"
        elif terms and lies_in[label, terms[0]]:
            relation = "same"
        else:
            relation = "narrower"
            terms = [_finest(lies_in[label], ancestors)[-1]]
        for term in terms:
            part = counts[label, term] / sizes[label]
            relations.append((label, relation, term, part, term_share[label, term]))
    return relations


def _finest(among: np.ndarray, ancestors: np.ndarray) -> np.ndarray:
    """Those of the terms that have none of the others below them."""
    return np.flatnonzero(among & (ancestors[:, among].sum(1) == 1))


def _covered_branches(covered: np.ndarray, lies_in: np.ndarray, ancestors: np.ndarray) -> list[int]:
    """The fewest `covered` terms that include all the finest of them, each as deep as it can be."""
    remaining = _finest(covered, ancestors)
    candidates = np.flatnonzero(covered)[::-1]  # deepest first, which wins a tie
    terms = []
    while len(remaining):
        joins = ancestors[np.ix_(candidates, remaining)]
        best = (joins.sum(1) + (lies_in[candidates] & joins.any(1)) / 2).argmax()
        terms.append(int(candidates[best]))
        remaining = remaining[~joins[best]]
    return sorted(terms)
