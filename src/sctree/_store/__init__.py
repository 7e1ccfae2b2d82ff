"""The stored format: the one writer and reader, every field's name, the tools' names and the migrations."""

from .colors import stored_colors
from .encoding import Schema, check_key, storable
from .entry import fields_of
from .fields import Field
from .provenance import fit_id
from .reader import changed_sources, input_has_changed, keys_of, needs, read, read_field, result_on, results
from .writer import Result, all_or_nothing, amend, carried, claim, duplicate, write, write_all
