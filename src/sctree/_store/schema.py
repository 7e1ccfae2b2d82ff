"""Tables between the keys in users' files and the attributes in the code, so that either can change alone."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Schema:
    """How one kind of object is stored.

    Attributes
    ----------
    keys
        The attribute behind each stored key. The keys of a model's options are also their names in ``options=``.
    label
        What a model's options are called in a checkpoint's identity.
    added
        For each key that came after the first release, the value that files without it imply. At that value it is
        neither stored nor part of the identity, so a new option changes no file and orphans no checkpoint.
    """

    keys: Mapping[str, str]
    label: str = ""
    added: Mapping[str, Any] = field(default_factory=dict)

    def dump(self, source: object) -> dict[str, Any]:
        """The object's values under their stored keys."""
        values = {key: getattr(source, attribute) for key, attribute in self.keys.items()}
        return {key: value for key, value in values.items() if not self._is_implied(key, value)}

    def load(self, entry: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments that rebuild the object. A key that the entry lacks is left to the constructor."""
        values = {**self.added, **entry}
        return {attribute: _native(values[key]) for key, attribute in self.keys.items() if key in values}

    def identity(self, options: object) -> str:
        """The options as text, for a checkpoint's identity: ``label(key=value, ...)`` in the table's order."""
        pairs = [f"{key}={value!r}" for key, value in self.dump(options).items()]
        return f"{self.label}({', '.join(pairs)})"

    def _is_implied(self, key: str, value: Any) -> bool:
        return key in self.added and np.array_equal(value, self.added[key])


def _native(value: Any) -> Any:
    """A scalar as Python's own type, whichever type the file gave it."""
    is_scalar = isinstance(value, np.generic | np.ndarray) and value.ndim == 0
    return value.item() if is_scalar else value
