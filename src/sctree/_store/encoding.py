"""Turns objects, records and values into the keys and arrays that survive both .h5ad and .zarr."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd


def check_key(key: object) -> None:
    """Refuse a key that .h5ad or .zarr could not hold."""
    if not isinstance(key, str):
        raise TypeError(f"A key must be a string, not {key!r}.")
    if not key.strip(". ") or re.search(r"[/\\\0]|^__|^\.z", key) or key in ("_index", "zarr.json"):
        raise ValueError(f"{key!r} cannot be saved as a key. Choose a plain name without slashes.")


def storable(value: Any) -> Any:
    """`value` in the few forms that survive both .h5ad and .zarr; anything else is a ``TypeError``."""
    if isinstance(value, Mapping):
        for name in value:
            check_key(name)
        return {name: storable(item) for name, item in value.items()}
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | bool | int | float):
        return value
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, list | tuple | np.ndarray | pd.Index | pd.Series | pd.api.extensions.ExtensionArray):
        array = np.asarray(value)
        if array.dtype.kind in "biuf":
            return array.item() if array.ndim == 0 else array.copy()
        if all(isinstance(item, str) for item in np.asarray(value, dtype=object).flat):
            return np.array([str(item) for item in array.flat], dtype=object).reshape(array.shape)
    raise TypeError(f"Cannot store {value!r} in an AnnData.")


class Schema:
    """The stored `keys` of one kind of object. A key whose attribute has another name is given as ``key="attribute"``.

    Either a key or its attribute can then change alone. The keys of a model's options also identify its checkpoint.
    """

    def __init__(self, *keys: str, **renamed: str) -> None:
        self.keys = {key: key for key in keys} | renamed

    def dump(self, source: object) -> dict[str, Any]:
        """The object's values under their stored keys."""
        return {key: getattr(source, attribute) for key, attribute in self.keys.items()}

    def load(self, entry: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments that rebuild the object. A key that the entry lacks is left to the constructor."""
        return {attribute: _native(entry[key]) for key, attribute in self.keys.items() if key in entry}


def _native(value: Any) -> Any:
    """A scalar as Python's own type, whichever type the file gave it."""
    return value.item() if getattr(value, "ndim", None) == 0 else value


def concatenate_records(records: Sequence[Mapping[str, Any]], keys: Iterable[str] = ()) -> dict[str, Any]:
    """Under each key, all records' values in one flat array, and under ``KEY_shape`` their shapes in another.

    The records have the same keys, and may hold dicts and arrays of any shape. The number of stored arrays does not
    grow with theirs, and `keys` are stored even if there is no record.
    """
    table: dict[str, Any] = {}
    for key in records[0] if records else keys:
        values = [record[key] for record in records]
        if values and isinstance(values[0], Mapping):
            table[key] = concatenate_records(values)
        else:
            table[key] = np.concatenate([np.ravel(value) for value in values]) if values else np.zeros(0)
            table[f"{key}_shape"] = np.array([np.shape(value) for value in values], dtype=np.int64).ravel()
    return table


def split_records(table: Mapping[str, Any], n_records: int) -> list[dict[str, Any]]:
    """The inverse of `concatenate_records`."""
    columns: dict[str, list[Any]] = {}
    for key, values in table.items() if n_records else ():
        if isinstance(values, Mapping):
            columns[key] = split_records(values, n_records)
        elif not key.endswith("_shape"):
            shapes = np.reshape(table[f"{key}_shape"], (n_records, len(table[f"{key}_shape"]) // n_records))
            parts = np.split(np.asarray(values), shapes.prod(1).cumsum()[:-1])
            columns[key] = [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]
    return [{key: column[number] for key, column in columns.items()} for number in range(n_records)]
