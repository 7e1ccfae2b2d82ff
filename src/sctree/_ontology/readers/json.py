"""Reads a JSON file."""

from __future__ import annotations

import json

from sctree._ontology.readers.mapping import read_mapping
from sctree._ontology.terms import Terms


def read_json(text: str) -> Terms:
    """The terms in JSON text."""
    try:
        content = json.loads(text)
        if isinstance(content, dict):
            return read_mapping(content)
    except json.JSONDecodeError as error:
        raise ValueError(f"It is not valid JSON: {error}.") from None
    except (RecursionError, TypeError) as error:
        raise ValueError(f"It does not describe a hierarchy: {error}") from None
    raise ValueError("A JSON file must hold one object that maps each parent to its children.")
