"""What the user knows about the cells, with the collection times read as people write them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from sctree._arguments import DataError, listing

_ONE_NUMBER = r"^(?P<before>\D*?)(?P<number>-?\d+(?:\.\d+)?)(?P<after>\D*)$"


@dataclass(frozen=True)
class Prior:
    """Labels, times, roots and ends. Groups of cells are given as row numbers."""

    labels: pd.Categorical  # to name the lineages
    times: np.ndarray  # the rank of each cell's collection time, or NaN
    roots: Sequence[np.ndarray] = ()  # without any, the earliest cells or the sources of `matrix`
    roots_are_labels: bool = False
    terminals: Mapping[str, np.ndarray] = field(default_factory=dict)
    names: Sequence[str] = ()  # of the first lineages
    follow_times: bool = False
    matrix: Any = None  # cells × cells: given transitions
    expression: Callable[[np.ndarray], np.ndarray] = np.zeros_like  # of sorted rows: the depth, then any genes

    def label_of(self, cells: np.ndarray) -> str:
        """The commonest label of these cells."""
        counts = self.labels[cells].value_counts()
        return str(counts.idxmax()) if counts.any() else "unlabelled"


def time_ranks(column: pd.Series) -> np.ndarray:
    """The rank of each cell's time among the different times, from 0; NaN where it is missing."""
    where = f"adata.obs[{column.name!r}]"
    if column.dtype.kind in "iuf":
        values = column.astype(float).replace([np.inf, -np.inf], np.nan)
    elif column.dtype.kind in "mM":
        values = column
    else:
        groups = pd.Categorical(column).remove_unused_categories()
        values = pd.Series(np.append(_order_of(groups, where), np.nan)[groups.codes])
    ranks = values.rank(method="dense").to_numpy(dtype=float, na_value=np.nan) - 1
    if not (ranks > 0).any():
        raise DataError(f"{where} needs at least two different times to tell which cells are early.")
    return ranks


def _order_of(groups: pd.Categorical, where: str) -> np.ndarray:
    """A number for each category that rises with time."""
    labels = groups.categories
    numbers = _numbers_in(labels)
    # R and pandas sort levels alphabetically by default, so that order is no evidence against the labels' numbers.
    is_default_order = numbers is not None and labels.astype(str).is_monotonic_increasing
    if labels.dtype.kind in "mM" or (groups.ordered and not is_default_order):
        return np.arange(len(labels))
    if numbers is None:
        raise DataError(
            f"{where} holds {listing(labels)}, which cannot be read as times. Use numbers, labels that differ "
            "only in one number ('D2', 'D10'), or `pd.Categorical(values, categories=[...], ordered=True)`."
        )
    return numbers


def _numbers_in(labels: pd.Index) -> np.ndarray | None:
    """The number in each label, if the text around it is always the same: "12 h" and "2 d" cannot be compared."""
    text = pd.Series(labels.astype(str), dtype=object)
    plain = pd.to_numeric(text, errors="coerce")
    if plain.notna().all():
        return plain.to_numpy(dtype=float)
    parts = text.str.lower().str.replace(r"[\s_]", "", regex=True).str.extract(_ONE_NUMBER)
    unit = parts["before"] + "|" + parts["after"].str.removesuffix("s")  # "1 day", "2 days"
    if parts["number"].isna().any() or unit.nunique() > 1:
        return None
    numbers = parts["number"].to_numpy(dtype=float)
    # In "day-2" and "day-10" the hyphen is not a minus sign, as it is in "D-1" beside "D3".
    has_hyphens = parts["before"].iloc[0] and parts["number"].str.startswith("-").all()
    return np.abs(numbers) if has_hyphens else numbers
