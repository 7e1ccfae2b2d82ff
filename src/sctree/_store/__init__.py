"""The stored format: the one writer and reader, every field's name, the tools' names and the migrations."""

from .encoding import check_key, storable
from .fields import Field
from .reader import fields_of, fit_id, keys_of, needs, read, read_field, results
from .schema import Schema
from .writer import Result, all_or_nothing, amend, carried, claim, copy_colors, duplicate, write

__all__ = [
    "Field",
    "Result",
    "Schema",
    "all_or_nothing",
    "amend",
    "carried",
    "check_key",
    "claim",
    "copy_colors",
    "duplicate",
    "fields_of",
    "fit_id",
    "keys_of",
    "needs",
    "read",
    "read_field",
    "results",
    "storable",
    "write",
]
