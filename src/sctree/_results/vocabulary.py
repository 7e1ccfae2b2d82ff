"""Reads what an annotator learns from, labels and marker lists, and matches it to an ontology's terms and to genes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from sctree._arguments import check_present, listing
from sctree._columns import as_flags, obs_column
from sctree._input.expression import Expression, GeneMatrix, detect_scale, gene_matrix
from sctree._input.names import AMBIGUOUS, MISSING, as_names, positions_in
from sctree._input.space import Query
from sctree._ontology.ontology import Ontology, ontology_from_entry, ontology_to_entry, term_numbers
from sctree._ontology.terms import clean, is_blank
from sctree._settings import logger, warn
from sctree._train.runtime import Runtime
from sctree.models.annotation.config import AnnotatorConfig
from sctree.models.annotation.labels import Labels
from sctree.models.annotation.markers.table import MarkerSource, read_markers

MAX_TERMS_IN_USE = 2000
MAX_MARKER_GENES = 5000


class Vocabulary(NamedTuple):
    """The terms in use, and what refers to them."""

    ontology: Ontology  # restricted to the named terms and their ancestors
    ancestors: np.ndarray  # its `ancestor_matrix`
    labels: Labels
    marker_terms: list[int]  # of each type with markers


def read_vocabulary(
    adata: AnnData,
    labels_key: str | None,
    source: Any,
    *,
    exact_key: str | None,
    marker_types: Sequence[str],
    label_terms: Mapping[str, str] | str | None,
) -> Vocabulary:
    """Match the cells' labels and the `marker_types` to the ontology `source`."""
    if not isinstance(labels_key, str | None):
        raise TypeError("`labels_key` must be the name of a column of adata.obs. Marker genes go in `markers=`.")
    labels = np.full(adata.n_obs, "", dtype=object) if labels_key is None else _texts(adata, labels_key)
    if source is None:
        if label_terms is not None:
            raise ValueError("`label_terms` maps labels to the terms of an ontology. Pass `ontology` too.")
        names = [*(label for label in pd.unique(labels) if not is_blank(label)), *marker_types]
        # A lone type would be the root, which is every cell's type.
        whole = Ontology(dict.fromkeys(names) if len(set(names)) > 1 else {"cell": names})
    elif isinstance(source, list | tuple | pd.Index):
        whole = Ontology.from_obs(adata, list(source))
        # Where the labels are one of these columns, a cell without one takes its finest label above.
        for coarser in reversed(source[: list(source).index(labels_key)] if labels_key in source else []):
            labels = np.where(pd.Categorical(labels).map(is_blank, na_action=None), _texts(adata, coarser), labels)
    else:
        whole = source if isinstance(source, Ontology) else Ontology(source)

    codes, texts = pd.factorize(labels)
    given = [text for text in texts if not is_blank(text) or text in whole]
    mapping = _read_mapping(adata, labels, label_terms, list(dict.fromkeys([*given, *marker_types])))
    origins = {f"The labels in adata.obs[{labels_key!r}]": given, "The types in `markers`": marker_types}
    ontology, term_of = _match_types(whole, origins, mapping) if given or marker_types else (whole, {})
    if len(set(term_of.values())) < 2 and not marker_types:
        raise ValueError(
            f"adata.obs[{labels_key!r}] must name at least two types, but it has {listing(given) or 'none'}."
        )
    term = np.array([term_of.get(text, -1) for text in texts])[codes]
    ancestors = ontology.ancestor_matrix().to_numpy()
    is_leaf = ancestors.sum(1) == 1
    is_marked = exact_key is not None and as_flags(obs_column(adata, exact_key), f"adata.obs[{exact_key!r}]")
    is_exact = (term >= 0) & (is_leaf[term] | is_marked)
    return Vocabulary(ontology, ancestors, Labels(term, is_exact), [term_of[text] for text in marker_types])


def _match_types(
    whole: Ontology, names_by_origin: Mapping[str, Sequence[str]], mapping: Mapping[str, str]
) -> tuple[Ontology, dict[str, int]]:
    """The ontology of the terms in use, and each name's position in it. `mapping` gives some names their term."""
    ids: dict[str, str] = {}
    for origin, names in {"The values of `label_terms`": list(mapping), **names_by_origin}.items():
        unmatched = [name for name in names if name not in ids]
        numbers = term_numbers(whole, [mapping.get(name, name) for name in unmatched], origin)
        ids |= zip(unmatched, np.array(whole.ids)[numbers].tolist(), strict=True)
    ontology = whole.restrict(list(ids.values()))
    if mapping:
        ontology, ids = _in_own_spelling(ontology, ids, list(mapping))
    if len(ontology) > MAX_TERMS_IN_USE:
        raise ValueError(
            f"The types in use and their ancestors make {len(ontology):,} terms; the limit is {MAX_TERMS_IN_USE:,}."
        )
    term_of = {name: ontology.ids.index(term) for name, term in ids.items()}
    if renamed := [f"{name} = {ontology.names[n]}" for name, n in term_of.items() if name != ontology.names[n]]:
        logger.info(f"These labels were matched to terms by their id, a synonym or another case: {listing(renamed)}.")
    return ontology, term_of


def _in_own_spelling(ontology: Ontology, ids: Mapping[str, str], own: Sequence[str]) -> tuple[Ontology, dict[str, str]]:
    """The ontology with the `own` labels as names, and each label's id in it.

    A label takes its term's place, and the term's name becomes a synonym. Labels that share a term become its subtypes.
    """
    entry = ontology_to_entry(ontology)
    names = entry["names"]
    synonyms = entry.setdefault("synonyms", {"term": [], "text": []})
    edges = entry["edges"].tolist()
    ids = dict(ids)
    sharing = pd.Series(list(ids.values())).value_counts()
    for label in own:
        term = entry["ids"].index(ids[label])
        if label == names[term]:
            continue
        if label in names:  # another term in use has this name
            other = names.index(label)
            names[other] = f"{label} ({entry['ids'][other] if entry['ids'][other] != label else 'general'})"
        if sharing[ids[label]] == 1:
            synonyms["term"].append(term)
            synonyms["text"].append(names[term])
            names[term] = label
        else:
            ids[label] = f"{ids[label]}: {label}"
            edges.append([term, len(names)])
            names.append(label)
            entry["ids"].append(ids[label])
    # Where the source has no ids, a term's id is its name, and must not go on answering to a label that moved.
    moved = {old: f"{name}: {old}" for old, name in zip(entry["ids"], names, strict=True) if old in own and old != name}
    entry["ids"] = [moved.get(term, term) for term in entry["ids"]]
    return ontology_from_entry(entry | {"edges": edges}), {label: moved.get(term, term) for label, term in ids.items()}


def _read_mapping(
    adata: AnnData, labels: np.ndarray, label_terms: Mapping[str, str] | str | None, named: Sequence[str]
) -> dict[str, str]:
    """The term for each of the `named` types that the user gave one."""
    if label_terms is None:
        return {}
    if isinstance(label_terms, str):
        pairs = pd.DataFrame({"label": labels, "term": _texts(adata, label_terms)}).drop_duplicates()
        pairs = pairs[pairs["label"].isin(named) & ~pairs["term"].map(is_blank).astype(bool)]
        if len(split := pairs["label"][pairs["label"].duplicated()].unique()):
            raise ValueError(f"adata.obs[{label_terms!r}] has several terms for the labels {listing(split)}.")
        return dict(zip(pairs["label"], pairs["term"], strict=True))
    if not isinstance(label_terms, Mapping | pd.Series):
        raise TypeError(f"`label_terms` must be a dict from label to term, or a column's name, not {label_terms!r}.")
    mapping = {clean(label): clean(term) for label, term in label_terms.items()}
    if mapping and mapping.keys().isdisjoint(named):
        check_present(next(iter(mapping)), named, "the labels, which are the keys of `label_terms`")
    return {label: mapping[label] for label in named if label in mapping}


def _texts(adata: AnnData, name: str) -> np.ndarray:
    codes, values = pd.factorize(obs_column(adata, name))
    return np.array([*map(clean, values), ""], dtype=object)[codes]


class MarkerGenes(NamedTuple):
    """The markers that the data have."""

    types: list[str]  # all that are listed, as the user spelt them
    expression: Expression
    columns: np.ndarray  # the genes' places in it
    signs: np.ndarray  # types × genes: 1, -1, or 0 for no marker

    def label_cells(
        self, vocabulary: Vocabulary, points: np.ndarray, rows: np.ndarray, options: AnnotatorConfig, runtime: Runtime
    ) -> tuple[Labels, dict[str, Any]]:
        """The given labels with those that the markers imply for the cells `rows`, which lie at `points`.

        The second value has a row for each marker, for ``uns``.
        """
        from sctree.models.annotation.markers.labels import label_from_markers

        ontology, ancestors, given, terms = vocabulary
        signs = np.zeros((len(ontology), len(self.columns)))
        np.add.at(signs, terms, self.signs)  # two spellings of one term pool their lists
        signs = np.sign(signs)
        values = self.expression.dense(self.columns, rows)
        labels = Labels(given.term.copy(), given.is_exact.copy())
        labels.term[rows] = label_from_markers(points, values, signs, given.take(rows), ancestors, options, runtime)
        labels.is_exact[rows] = True
        has_cells = np.any(ancestors[:, np.unique(labels.term[rows])], axis=1)
        if not has_cells[1:].any():
            warn("No cells express the markers of any listed type, so every cell's answer is the root.")
        elif len(absent := np.array(ontology.names)[signs.any(1) & ~has_cells]):
            logger.info(f"No cells express the markers of {listing(absent)}.")
        term, gene = np.nonzero(signs)
        symbols = self.expression.matrix.symbols[self.columns]
        return labels, {"term": term, "gene": symbols[gene], "sign": signs[term, gene].astype(np.int8)}


def find_markers(cells: Query, source: MarkerSource, options: AnnotatorConfig, runtime: Runtime) -> MarkerGenes:
    """Read the lists and match their genes. One warning tells of all that cannot be used."""
    matrix = gene_matrix(cells.adata, layer=cells.layer, use_raw=cells.use_raw, gene_symbols=cells.gene_symbols)
    table = pd.DataFrame(read_markers(source, lambda names: _find(matrix.including(names), names) != MISSING))
    types = pd.Index(table["cell_type"].unique())
    table = table[table["gene"] != ""]
    matrix = matrix.including(table["gene"])
    table = table.assign(column=_find(matrix, list(table["gene"])))
    matrix.positions(table["gene"][table["column"] == AMBIGUOUS])  # raises, with the remedy
    found = table[table["column"] >= 0]
    if found.empty:
        raise ValueError(
            f"None of the markers, such as {listing(table['gene'][:3])}, is among the genes of adata.{matrix.source}, "
            f"such as {listing(matrix.symbols[:3])}. If a column of adata.var has such names, pass `gene_symbols`."
        )
    columns = found["column"].unique()
    if len(columns) > MAX_MARKER_GENES:
        raise ValueError(f"`markers` lists {len(columns):,} genes; the limit is {MAX_MARKER_GENES:,}.")

    is_contradicted = found.groupby(["cell_type", "column"])["sign"].transform("nunique") > 1
    used = found[~is_contradicted]
    signs = np.zeros((len(types), len(columns)), dtype=np.int8)
    signs[types.get_indexer(used["cell_type"]), pd.Index(columns).get_indexer(used["column"])] = used["sign"]
    # A list of which almost nothing is left is no evidence. Nor are the negative markers that would remain of it.
    n_listed = table[table["sign"] > 0].groupby("cell_type").size().reindex(types)
    coverage = (signs > 0).sum(1) / n_listed
    signs[coverage.to_numpy() <= options.marker_coverage * coverage.median()] = 0
    if not signs.any():
        raise ValueError(f"adata.{matrix.source} has no usable positive marker of any of the types {listing(types)}.")

    both = found[is_contradicted & (found["sign"] > 0)]
    problems = {
        f"Markers that are not in adata.{matrix.source} are left out": table["gene"][table["column"] < 0].unique(),
        "Markers listed both for and against a type are left out": both["gene"] + " in " + both["cell_type"],
        "Types with almost none of their markers in the data get no cells": types[~signs.any(1)],
    }
    if notes := [f"{problem}: {listing(names)}." for problem, names in problems.items() if len(names)]:
        warn("\n".join(notes))
    scale = None if matrix.source == "raw.X" else cells.input_scale  # `input_scale` describes the model's input
    return MarkerGenes(list(types), detect_scale(matrix, scale, runtime=runtime), columns, signs)


def _find(matrix: GeneMatrix, names: Sequence[str]) -> np.ndarray:
    """Each gene's column. A name that matches only in another case, as SOX9 does Sox9, must match a single gene."""
    found = matrix.find(names)
    any_case = positions_in(matrix.symbols.map(str.casefold), as_names([name.casefold() for name in names]))
    return np.where((found == MISSING) & (any_case >= 0), any_case, found)
