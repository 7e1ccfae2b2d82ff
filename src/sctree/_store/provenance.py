"""What a result was computed from and what it wrote, so that later changes to either are noticed.

``entry["provenance"]`` holds

``fit``
    A digest of the fit. A query has its reference's, and ``mapped`` is then true.
``versions``, ``history``
    For each field of ``obsm`` that has moved since, as by recentring, a digest of the move; and the earlier ones.
``sources``
    The stamp that each result which it builds on had then.
``amended``, ``edited``
    Whether a later call has rewritten its columns or trained a decoder, and whether one has changed its structure.
``shapes``
    The shapes of its model's arrays.
``cells[stamp][group]``
    Sorted hashes of what was written for each cell. A cell is known by its row of the result's first array, the
    anchor, so they outlast subsets, shuffles and new names. ``anndata.concat`` merges nested dicts, which leaves
    two stamps here if it joined two fits.
"""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from sctree._columns import in_memory, obs_column
from sctree._stats import slices
from sctree._store.entry import input_of
from sctree._store.fields import Field

_MOST_COLUMNS = 32  # of a row, which are enough to tell it from others
_CELLS_FOR_CHECK = 200
_VALUES_PER_BLOCK = 2**16
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def digest(value: Any) -> str:
    """A short name for a storable value."""
    total = hashlib.sha256()

    def add(item: Any) -> None:
        if isinstance(item, Mapping):
            for name in sorted(item):
                total.update(name.encode())
                add(item[name])
        elif (array := np.asarray(item)).dtype.kind in "biuf":
            total.update(array.ravel().data)
        else:
            total.update("\0".join(map(str, array.ravel())).encode())

    add(value)
    return total.hexdigest()[:16]


def of(entry: Mapping[str, Any]) -> Mapping[str, Any]:
    """The entry's provenance, of which any part may be absent."""
    return entry.get("provenance", {})


def fit_id(entry: Mapping[str, Any]) -> str:
    """What tells this fit from any other. A query has its reference's. Empty if it is not on record."""
    return str(of(entry).get("fit", ""))


def stamp(entry: Mapping[str, Any], field: Field | None = None) -> str:
    """What tells this fit, as it is now, from any other: in one field of ``obsm``, or in all."""
    versions = of(entry).get("versions", {})
    moves = {name: move for name, move in versions.items() if move and (field is None or name == field[1])}
    return digest({"fit": fit_id(entry), "moves": moves})


def source_stamp(entry: Mapping[str, Any], source_key: str, source: Mapping[str, Any]) -> str:
    """The stamp of as much of `source` as `entry` builds on."""
    return stamp(source, None if entry.get("depends_on") == source_key else input_of(entry))


def is_amended(entry: Mapping[str, Any]) -> bool:
    """Whether later calls have changed the result, or may have since there is no record."""
    return bool(of(entry).get("amended", "mapped" not in of(entry)))


def renamed(record: Mapping[str, Any], names: Mapping[str, str], part: str = "") -> dict[str, Any]:
    """A copy of a provenance, or of a `part` of it, after results and fields were given new `names`."""
    copy = {key: renamed(item, names, key) if isinstance(item, Mapping) else item for key, item in record.items()}
    if part in ("versions", "sources", "obs", "obsm"):
        return {names.get(key, key): item for key, item in copy.items()}
    if "anchor" in copy:
        slot, name = record["anchor"].split("/", 1)
        copy["anchor"] = f"{slot}/{names.get(name, name)}"
    return copy


def moved(entry: Mapping[str, Any], parts: Mapping[str, Any], names: list[str]) -> dict[str, Any]:
    """The provenance after new `parts` have moved the fields `names` of ``obsm``. Moving back restores the stamp."""
    versions = dict(of(entry).get("versions", {}))
    history = dict(of(entry).get("history", {}))
    for name in names:
        before = digest({name: {part: entry.get(part) for part in parts}})
        after = digest({name: parts})
        history.setdefault(before, versions.get(name, ""))
        versions[name] = history.get(after, after)
    return {**of(entry), "versions": versions, "history": history}


def is_joined(entry: Mapping[str, Any]) -> bool:
    """Whether ``anndata.concat`` has merged the entries of different fits."""
    return len(of(entry).get("cells", {})) > 1


def n_fitted(entry: Mapping[str, Any]) -> int | None:
    """The number of cells at the fit, unless the record is of a query's cells or was made anew since."""
    groups = _groups(entry)
    is_first_record = len(groups) == 1 and not of(entry).get("mapped") and not of(entry).get("amended")
    return len(groups[0]["rows"]) if is_first_record else None


def record(adata: AnnData, entry: Mapping[str, Any], fields: list[Field], edited: Mapping[Field, np.ndarray]) -> dict:
    """The hashes of the `fields` as adata holds them, but for the cells in which the user has `edited` one."""
    arrays = (field for field in fields if field[0] == "obsm" and field != input_of(entry))
    columns = [field for field in fields if field[0] == "obs" and field[1] in adata.obs.columns]
    anchor = next(arrays, None) or next((field for field in columns if adata.obs[field[1]].dtype.kind == "f"), None)
    if anchor is None:
        return {}
    inputs = [field for field in fields if field == input_of(entry) or field[1].endswith("_input")]
    rows = np.empty(adata.n_obs, dtype=np.uint32)
    tables: dict[Field, np.ndarray] = {}
    for part in slices(max(adata.n_obs, 1), 1):  # hashing takes several times the memory of its result
        if (cells := _hashes(adata, anchor, part)) is None:
            return {}
        rows[part] = cells
        for field in columns + inputs:
            if (values := _hashes(adata, field, part)) is not None:
                tables.setdefault(field, np.empty_like(rows))[part] = _paired(cells, values)
    group: dict[str, Any] = {"anchor": "/".join(anchor), "rows": np.sort(rows), "obs": {}, "obsm": {}}
    for field, pairs in tables.items():
        kept = pairs[~edited[field]] if field in edited else pairs
        kept.sort()  # in place, or every table would be held twice
        group[field[0]][field[1]] = kept
    return {stamp(entry): {digest(group): group}}


def edited_cells(adata: AnnData, entry: Mapping[str, Any], field: Field, rows: Any = np.s_[:]) -> np.ndarray | None:
    """The result's cells in which a column, or the input, is no longer as recorded. None if there is no record."""
    slot, name = field
    groups = [group for group in _groups(entry) if name in group.get(slot, {})]
    cells = _hashes(adata, anchor_of(entry), rows) if groups else None
    values = _hashes(adata, field, rows) if groups else None
    if cells is None or values is None:
        return None
    is_known = _among(cells, [group["rows"] for group in groups])
    return is_known & ~_among(_paired(cells, values), [group[slot][name] for group in groups])


def foreign_share(adata: AnnData, entry: Mapping[str, Any]) -> float:
    """The share of cells, in a sample, whose row of the anchor this result did not write."""
    if not _groups(entry) or not fit_id(entry) or not adata.n_obs:
        return 0
    rows = np.linspace(0, adata.n_obs - 1, min(adata.n_obs, _CELLS_FOR_CHECK)).astype(np.int64)
    cells = _hashes(adata, anchor_of(entry), rows)
    return 0 if cells is None else float(1 - _among(cells, [group["rows"] for group in _groups(entry)]).mean())


def anchor_of(entry: Mapping[str, Any]) -> Field:
    """The field by whose rows the record knows the cells."""
    slot, name = _groups(entry)[0]["anchor"].split("/", 1)
    return slot, name


def _groups(entry: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return [group for groups in of(entry).get("cells", {}).values() for group in groups.values() if "rows" in group]


def _hashes(adata: AnnData, field: Field, rows: np.ndarray | slice) -> np.ndarray | None:
    """A number for each cell's value or row, the same after a file, a cast to float32 or a change of categories."""
    slot, name = field
    if slot not in ("obs", "obsm") or name not in getattr(adata, slot):
        return None
    if slot == "obs":
        column = obs_column(adata, name).iloc[rows]
        if not pd.api.types.is_float_dtype(column):
            codes, labels = pd.factorize(column)
            return pd.util.hash_array(np.array([*map(str, labels), ""], dtype=object))[codes]
        values = column.to_numpy(np.float64, na_value=np.nan)
    else:
        values = adata.obsm[name]
        values = (values.to_numpy() if hasattr(values, "to_numpy") else values)[rows]
    values = values[:, None] if values.ndim == 1 else values
    values = in_memory(values[:, :: values.shape[1] // _MOST_COLUMNS + 1])
    values = values.toarray() if sparse.issparse(values) else np.asarray(values)
    if values.dtype.kind not in "biuf" or values.ndim != 2:
        return None
    weights = np.cumprod(np.full(values.shape[1], _MULTIPLIER))
    hashes = np.empty(len(values), dtype=np.uint64)
    for part in slices(len(values), values.shape[1], _VALUES_PER_BLOCK):
        block = values[part].astype(np.float32)
        block = block if np.isfinite(block).all() else np.nan_to_num(block)
        hashes[part] = pd.util.hash_array(np.einsum("ij,j->i", block.view(np.uint32), weights))
    return hashes


def _paired(cells: np.ndarray, values: np.ndarray) -> np.ndarray:
    return pd.util.hash_array(cells * _MULTIPLIER + values)


def _among(hashes: np.ndarray, tables: list[Any]) -> np.ndarray:
    short = hashes.astype(np.uint32)
    found = np.zeros(len(short), dtype=bool)
    for table in map(in_memory, tables):
        if len(table) == len(short) and np.array_equal(table, np.sort(short)):  # the usual case, and ten times as quick
            return np.ones_like(found)
        if len(table):
            found |= table[np.searchsorted(table, short).clip(max=len(table) - 1)] == short
    return found
