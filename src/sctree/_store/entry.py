"""A stored entry as the code reads it: in memory, and with a clear error if it is damaged."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from sctree._arguments import DataError, NotFoundError
from sctree._columns import in_memory
from sctree._store.fields import Field

_CAUSES = (
    "It is damaged, or `anndata.concat` joined different fits and kept only what they share. Read it again from its "
    "file, or fit again."
)
_MODEL_PARTS = ("encoder", "weights", "model", "refits", "input")
_MAY_BE_UNDEFINED = ("/clip", "/totals")  # no clipping is infinite, and scaled genes have no totals


class Entry(dict):
    """A dict that knows its place in the AnnData."""

    place = "The stored result"

    def __missing__(self, name: object) -> Any:
        raise NotFoundError(f"{self.place} lacks {name!r}. {_CAUSES}")


def loaded(value: Any, place: str) -> Any:
    """A value of ``uns`` with its dicts as `Entry` and its lazy arrays in memory. Other arrays are not copied."""
    if not isinstance(value, Mapping):
        return in_memory(value)
    entry = Entry({name: loaded(item, f"{place}[{name!r}]") for name, item in value.items()})
    entry.place = place
    return entry


def plain(value: Any) -> Any:
    """A value of ``uns`` in memory and with plain dicts, the only ones that anndata can write."""
    return {name: plain(item) for name, item in value.items()} if isinstance(value, Mapping) else in_memory(value)


def check_weights(entry: Mapping[str, Any], place: str) -> None:
    """Refuse an entry whose model has arrays that are not finite, or are not those that were written."""
    present = set(weight_shapes(entry))
    for written in entry.get("provenance", {}).get("shapes", ()):
        is_removed = written.startswith("decoder/") and "decoder" not in entry  # as users do to save space
        if written not in present and not is_removed:
            raise DataError(f"{place} lacks {written}. {_CAUSES}")
    for path, array in _model_arrays(entry):
        is_checked = array.dtype.kind == "f" and array.ndim and not path.endswith(_MAY_BE_UNDEFINED)
        if is_checked and not np.isfinite(array).all():
            raise DataError(f"{place} has NaN or infinite values in {path}. {_CAUSES}")


def weight_shapes(entry: Mapping[str, Any]) -> list[str]:
    """The path and the shape of each value in an entry's model."""
    return [f"{path} of shape {array.shape}" for path, array in _model_arrays(entry) if array.size]


def _model_arrays(part: Mapping[str, Any], path: tuple[str, ...] = ()) -> Iterator[tuple[str, np.ndarray]]:
    for name, value in part.items():
        if isinstance(value, Mapping):
            yield from _model_arrays(value, (*path, name))
        elif value is not None and set(_MODEL_PARTS) & {*path, name}:
            yield "/".join([*path, name]), np.asarray(value)


def tool_of(entry: Any) -> str | None:
    """The tool that signed a value of ``uns``, or ``None`` if sctree did not write it."""
    return entry.get("tool") if isinstance(entry, Mapping) and "format_version" in entry else None


def fields_of(entry: Mapping[str, Any]) -> list[Field]:
    """The fields that belong to a ``uns`` entry."""
    paths = (str(path).split("/", 1) for path in in_memory(entry.get("fields", ())))
    return [(slot, name) for slot, name in paths]


def names_a_field(name: str) -> bool:
    """Whether the argument or stored key of this name holds the name of a result or of a field."""
    return name.endswith("key") or name in ("groupby", "groups", "use_rep", "transitions", "depends_on")


def input_of(entry: Mapping[str, Any]) -> Field | None:
    """The field of ``obsm`` that an entry's model was fitted on, if any."""
    name = entry.get("input", {}).get("use_rep")
    return None if name is None else ("obsm", name)
