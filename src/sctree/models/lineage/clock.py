"""Reads collection times as people write them."""

from __future__ import annotations

import numpy as np
import pandas as pd

from sctree._arguments import listing
from sctree._settings import warn

_ONE_NUMBER = r"^(?P<before>\D*?)(?P<number>-?\d+(?:\.\d+)?)(?P<after>\D*)$"


def read_clock(column: pd.Series) -> np.ndarray:
    """The rank of each cell's time among the different times, from 0; NaN where it is missing."""
    where = f"adata.obs[{column.name!r}]"
    if column.dtype.kind in "iuf":
        values = column.astype(float).replace([np.inf, -np.inf], np.nan)
    elif column.dtype.kind in "mM":
        values = column
    else:
        groups = pd.Categorical(column).remove_unused_categories()
        values = pd.Series(np.append(_order_of(groups, where), np.nan)[groups.codes])
    clock = values.rank(method="dense").to_numpy(dtype=float, na_value=np.nan) - 1
    if not (clock > 0).any():
        raise ValueError(f"{where} needs at least two different times to tell which cells are early.")
    return clock


def _order_of(groups: pd.Categorical, where: str) -> np.ndarray:
    """A number for each category that rises with time."""
    labels = groups.categories
    numbers = numbers_in(labels)
    if groups.ordered or labels.dtype.kind in "mM":
        if numbers is not None and (np.diff(numbers) < 0).any():
            first = int(np.flatnonzero(np.diff(numbers) < 0)[0])
            warn(
                f"The categories of {where} put {labels[first]!r} before {labels[first + 1]!r}, against their "
                "numbers. That order is taken as the order in time. To go by the numbers, call `.cat.as_unordered()`."
            )
        return np.arange(len(labels))
    if numbers is None:
        raise ValueError(
            f"{where} holds {listing(labels)}, some of which have no place in time. Use numbers, labels that differ "
            "only in one number ('D2', 'D10'), or `pd.Categorical(values, categories=[...], ordered=True)`."
        )
    return numbers


def numbers_in(labels: pd.Index) -> np.ndarray | None:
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
    # In "day-2" and "day-10" the hyphen is no minus, as it is in "D-1" beside "D3".
    has_hyphens = parts["before"].iloc[0] and parts["number"].str.startswith("-").all()
    return np.abs(numbers) if has_hyphens else numbers
