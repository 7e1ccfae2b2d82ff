"""Reads the samples of a study, with their conditions and covariates, from ``obs``."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData

from sctree._arguments import DataError, check_present, listing, require_cells
from sctree._columns import as_list, is_numeric, obs_column, obs_groups
from sctree._settings import logger, warn
from sctree.models.comparison.design import Design

_BLANK = ("", "nan", "<NA>")  # what spreadsheets and `astype(str)` leave of a missing value
_DONOR = re.compile(r"donor|patient|subject|individual|participant|mouse|animal", re.IGNORECASE)
# In a formula: a name in backticks, a string, or a word that is neither a function nor a keyword argument.
_WORD = re.compile(r"""`(.+?)`|".*?"|'.*?'|([^\W\d][\w.]*+)(?!\s*(?:\(|=[^=]))""")
_REPEATED_IDS = 0.75  # whole numbers name groups if this share of the samples has its number in common with another


def read_design(
    adata: AnnData, condition_key: str, sample_key: str, reference: object, covariates: str | Sequence[str] | None
) -> tuple[Design, pd.DataFrame]:
    """The design, checked so that each contrast can be tested, and the columns behind it with a row for each sample."""
    samples = complete_groups(adata, sample_key)
    groups = complete_groups(adata, condition_key)
    if len(groups.categories) < 2:
        raise DataError(
            f"A comparison needs two conditions, but adata.obs[{condition_key!r}] has {listing(groups.categories)}."
        )
    if (mixed := first_mixed(samples.codes, groups.codes)) is not None:
        raise DataError(
            f"The sample {samples.categories[mixed]!r} is in more than one condition of adata.obs[{condition_key!r}]. "
            f"For paired samples, give each its own label in a new `sample_key`, and pass `covariates={sample_key!r}`."
        )
    table = sample_table(adata, samples.codes)
    formula, aliases = _formula(covariates, adata.obs.columns)
    for name in aliases:
        if (mixed := first_mixed(samples.codes, complete_groups(adata, name).codes)) is not None:
            raise DataError(
                f"A covariate needs one value for each sample, but adata.obs[{name!r}] varies within "
                f"{samples.categories[mixed]!r}."
            )
    names = groups.categories.astype(str)
    values = None if reference is not None else _slope_values(table[condition_key], groups)
    reference = names[0] if reference is None else str(reference)
    check_present(reference, names, f"adata.obs[{condition_key!r}]")
    conditions = names.drop(reference).insert(0, reference)
    design = Design(
        samples=np.array([str(name) for name in samples.categories], dtype=object),
        conditions=conditions.to_numpy(dtype=object),
        condition=conditions.get_indexer(names)[groups.codes[np.unique(samples.codes, return_index=True)[1]]],
        covariates=_covariate_matrix(formula, aliases, table, covariates),
        values=values,
        variable=condition_key,
    )
    _check_estimable(design, sample_key, covariates)
    _warn_of_shared_donors(table.drop(columns=condition_key), design, sample_key)
    logger.info(f"Effects are given as {listing(design.tested)} {design.against}. `reference` chooses the control.")
    return design, table[list(dict.fromkeys([condition_key, *aliases]))]


def complete_groups(adata: AnnData, name: str) -> pd.Categorical:
    """A column that has a value for every cell, without unused categories."""
    require_cells(adata)
    groups = obs_groups(adata, name).remove_unused_categories()
    is_blank = np.append(groups.categories.astype(str).str.strip().isin(_BLANK), True)
    if n_missing := np.count_nonzero(is_blank[groups.codes]):
        raise DataError(f"adata.obs[{name!r}] is missing for {n_missing:,} cells. Fill it in, or remove those cells.")
    return groups


def first_mixed(group: np.ndarray, values: np.ndarray) -> int | None:
    """A group whose cells differ in `values`, if there is one."""
    one_value = np.zeros(int(group.max()) + 1, dtype=values.dtype)
    one_value[group] = values
    differing = np.flatnonzero(one_value[group] != values)
    return int(group[differing[0]]) if len(differing) else None


def sample_table(adata: AnnData, sample: np.ndarray) -> pd.DataFrame:
    """A row for each sample, with the columns that do not vary within any."""
    first_cell = np.unique(sample, return_index=True)[1]
    columns = {}
    for name in adata.obs.columns:
        column = obs_column(adata, name)
        codes = pd.factorize(column.astype(str) if column.dtype == object else column)[0]  # objects may be lists
        if first_mixed(sample, codes) is None:
            is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
            columns[name] = (column.array.remove_unused_categories() if is_categorical else column.array)[first_cell]
    return pd.DataFrame(columns)


def _slope_values(column: pd.Series, groups: pd.Categorical) -> np.ndarray | None:
    """The number for each of more than two numeric or ordered conditions."""
    if len(groups.categories) == 2 or not (is_numeric(column) or groups.ordered):
        return None
    values = np.array(groups.categories if is_numeric(column) else range(len(groups.categories)), dtype=float)
    if not np.isfinite(values).all():
        raise DataError(f"adata.obs[{column.name!r}] has infinite values.")
    return values


def _formula(covariates: str | Sequence[str] | None, columns: pd.Index) -> tuple[str, dict[str, str]]:
    """A formula under aliases, since a column's name may be invalid or reserved there, and each column's alias."""
    aliases: dict[str, str] = {}

    def alias(name: str) -> str:
        return aliases.setdefault(name, f"column_{len(aliases)}")

    if not (isinstance(covariates, str) and covariates.lstrip().startswith("~")):
        return " + ".join(["1", *map(alias, [] if covariates is None else as_list(covariates))]), aliases
    text = _WORD.sub(lambda word: alias(name) if (name := word[1] or word[2]) in columns else word[0], covariates)
    return text, aliases


def _covariate_matrix(text: str, aliases: dict[str, str], table: pd.DataFrame, covariates: object) -> np.ndarray:
    from formulaic import Formula
    from formulaic.errors import FormulaicError

    columns = {}
    for name, alias in aliases.items():
        column = table[name]
        is_argument = re.search(rf"(\w\([^)]*|\{{[^}}]*){alias}\b", text)
        is_repeated = column.duplicated(False).mean() >= _REPEATED_IDS
        if is_numeric(column) and (is_argument or (column % 1).any() or not is_repeated):
            logger.info(f"The covariate {name!r} is taken as a number. If it names groups, make it categorical.")
            columns[alias] = column.to_numpy(dtype=float)
        else:
            logger.info(f"The covariate {name!r} names groups. For a number, write it as `I({name})` in a formula.")
            columns[alias] = pd.Categorical(column if column.dtype != object else column.astype(str))
    try:
        formula = Formula(text)
        for name in formula.required_variables - set(columns):
            check_present(str(name), table.columns, "adata.obs")
        matrix = np.asarray(formula.get_model_matrix(pd.DataFrame(columns, table.index), na_action="ignore"), float)
    except FormulaicError as error:
        raise DataError(f"`covariates={covariates!r}` is not a valid formula: {error}") from error
    if not np.isfinite(matrix).all():
        raise DataError(f"`covariates={covariates!r}` gives missing or infinite values for some samples.")
    return np.c_[np.ones(len(matrix)), matrix]


def _check_estimable(design: Design, sample_key: str, covariates: object) -> None:
    alone = design.conditions[np.bincount(design.condition) < 2]
    if design.values is None and len(alone):
        raise DataError(
            f"There are no replicates of {listing(alone)}: each condition of adata.obs[{design.variable!r}] needs at "
            f"least two samples in adata.obs[{sample_key!r}]. The cells of one sample are not replicates."
        )
    for number in range(1, len(design.tested) + 1):
        contrast = design.contrast(number)
        if contrast.n_smaller < 2:
            raise DataError(
                f"A slope needs replicates on both sides of the mean of adata.obs[{design.variable!r}], but one side "
                "has a single sample. If the values are skewed, take their logarithm or their ranks."
            )
        if contrast.is_confounded:
            raise DataError(
                f"`covariates={covariates!r}` is confounded with the condition: it alone determines {contrast.name}. "
                "Leave out that covariate. If it names donors or litters with several samples, pass it as `sample_key`."
            )
        if contrast.degrees_of_freedom < 1:
            raise DataError(f"`covariates={covariates!r}` has too many terms for the samples of {contrast.name}.")


def _warn_of_shared_donors(table: pd.DataFrame, design: Design, sample_key: str) -> None:
    """A column may hold donors if its name says so, or if it divides the conditions into groups of samples."""
    for name, column in table.items():
        codes = pd.factorize(column.astype(str).where(column.notna()))[0]
        pairs = pd.DataFrame({"donor": codes, "condition": design.condition})[codes >= 0]
        distinct = pairs.drop_duplicates()
        is_nested = distinct["donor"].is_unique and len(distinct) >= 2 * len(design.conditions)
        is_named = _DONOR.search(str(name)) and distinct["donor"].nunique() > 2
        if len(distinct) < len(pairs) and (is_named or (is_nested and not is_numeric(column))):
            warn(
                f"Several samples of one condition share a value of adata.obs[{name!r}]. If they are libraries of one "
                f"donor, they are not replicates and the p-values are too small: in place of {sample_key!r}, pass a "
                "`sample_key` with one label for each donor and condition."
            )
            return
