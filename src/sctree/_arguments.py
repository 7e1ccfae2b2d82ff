"""Checks of users' arguments, with errors that name the near matches."""

import dataclasses
import difflib
import inspect
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial, wraps
from numbers import Integral, Real
from typing import Any, ParamSpec, TypeVar

import numpy as np
import pandas as pd

from sctree._docs import expand

P = ParamSpec("P")
T = TypeVar("T")
Seed = int | np.random.Generator | None

# What other scverse tools call our arguments.
_OTHER_NAMES = {
    "random_state": ("rng",),
    "seed": ("rng",),
    "resolution": ("n_clusters",),
    "k": ("n_clusters",),
    "max_epochs": ("n_steps",),
    "use_highly_variable": ("mask_var",),
    "accelerator": ("device",),
    "inplace": ("copy",),
    "use": ("use_rep", "layer"),
    "out": ("key_added",),
    "key": ("key_added",),
    "key_added": ("key",),
}
_MOST_LISTED = 12


class DataError(ValueError):
    """A deliberate refusal of the user's data. Code that goes on after a refusal catches this, so a bug surfaces."""


class NotFoundError(KeyError):
    """A ``KeyError`` whose message prints as written, not as its ``repr``."""

    def __str__(self) -> str:
        return str(self.args[0])


def near_matches(name: object, known: Iterable[object]) -> list[str]:
    """Up to three known names that look like `name`, whatever their case."""
    by_folded = {str(option).casefold(): str(option) for option in known}
    return [by_folded[match] for match in difflib.get_close_matches(str(name).casefold(), by_folded)]


def listing(names: Iterable[object]) -> str:
    """Quoted names, cut short if there are many."""
    quoted = [repr(name if isinstance(name, bool | None) else str(name)) for name in names]
    rest = f" and {len(quoted) - _MOST_LISTED} more" if len(quoted) > _MOST_LISTED else ""
    return ", ".join(quoted[:_MOST_LISTED]) + rest


def hint(name: object, known: Iterable[object]) -> str:
    """A sentence with the near matches of `name`, or else with what there is."""
    known = list(known)
    if matches := near_matches(name, known):
        return f"Did you mean {' or '.join(map(repr, matches))}?"
    return f"Available: {listing(known)}." if known else "There are none."


def check_present(name: object, known: Collection[Any], where: str) -> None:
    """Raise a ``KeyError`` unless `name` is in `known`, which the user knows as `where`."""
    if name not in known:
        raise NotFoundError(f"{name!r} is not in {where}. {hint(name, known)}")


def check_choice(argument: str, value: object, choices: Collection[Any]) -> None:
    """Raise a ``ValueError`` unless `value` is one of `choices`."""
    if value not in list(choices):
        guess = f" {hint(value, choices)}" if near_matches(value, choices) else ""
        raise ValueError(f"`{argument}` must be one of {listing(choices)}, not {value!r}.{guess}")


def check_integer(argument: str, value: object, low: int = 1, high: int | None = None, optional: bool = False) -> None:
    """Raise unless `value` is a whole number from `low` to `high` or, if `optional`, ``None``."""
    if optional and value is None:
        return
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"`{argument}` must be a whole number, not {value!r}.")
    check_number(argument, value, low, math.inf if high is None else high)


def check_number(argument: str, value: object, low: float = 0, high: float = math.inf, *, strict: bool = False) -> None:
    """Raise unless `value` is a finite number from `low` to `high`; `strict` excludes both ends."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"`{argument}` must be a number, not {value!r}.")
    given = float(value)
    if not math.isfinite(given):
        raise ValueError(f"`{argument}` must be finite, not {value}.")
    if given < low or (strict and given == low):
        raise ValueError(f"`{argument}` must be {'above' if strict else 'at least'} {low}, not {value}.")
    if given > high or (strict and given == high):
        raise ValueError(f"`{argument}` must be {'below' if strict else 'at most'} {high}, not {value}.")


def require_cells(adata: Any, minimum: int = 1) -> None:
    """Raise unless an AnnData has this many cells."""
    if adata.n_obs < minimum:
        problem = f"This call needs at least {minimum} cells; adata has {adata.n_obs}."
        raise DataError(problem if minimum > 1 else "adata has no cells.")


def check_same_cells(first: Any, second: Any, names: str, *, second_ndim: int = 1) -> None:
    """Raise unless two arguments, which the user knows by these `names`, describe the same cells in the same order."""
    shapes = (np.shape(first), np.shape(second))
    if tuple(map(len, shapes)) != (1, second_ndim) or shapes[0][0] != shapes[1][0]:
        raise ValueError(f"{names} need one value for each cell, but have shapes {shapes[0]} and {shapes[1]}.")
    if isinstance(first, pd.Series) and isinstance(second, pd.Series) and not first.index.equals(second.index):
        raise ValueError(f"{names} have different indexes. Bring them into the same order of cells.")


def seed_from(rng: Seed) -> int:
    """One integer that seeds a whole fit and can be stored with it."""
    if rng is None or isinstance(rng, np.random.Generator):
        return int(np.random.default_rng(rng).integers(2**31))
    check_integer("rng", rng, 0, 2**32 - 1)
    return int(rng)


class Options:
    """The base of a dataclass of options. It checks those that are declared with `integer`, `number` or `choice`."""

    def __post_init__(self: Any) -> None:
        for option in dataclasses.fields(self):
            value = getattr(self, option.name)
            is_unset = value is None and "None" in str(option.type)
            if "check" in option.metadata and not is_unset:
                option.metadata["check"](option.name, value)


def integer(default: int | None, low: int = 1, high: int | None = None) -> Any:
    """An option for `check_integer`. It may be ``None`` if its type says so."""
    return dataclasses.field(default=default, metadata={"check": partial(check_integer, low=low, high=high)})


def number(default: float, low: float = 0, high: float = math.inf, *, strict: bool = False) -> Any:
    """An option for `check_number`."""
    check = partial(check_number, low=low, high=high, strict=strict)
    return dataclasses.field(default=default, metadata={"check": check})


def choice(default: object, *others: object) -> Any:
    """An option that has one of these values."""
    return dataclasses.field(default=default, metadata={"check": partial(check_choice, choices=(default, *others))})


def configure(presets: Mapping[str, T], preset: str, options: Mapping[str, Any] | None, **arguments: Any) -> T:
    """The preset's dataclass, changed by `options` and by those `arguments` that are not ``None``."""
    check_choice("preset", preset, presets)
    if not isinstance(options, Mapping | None):
        raise TypeError(f"`options` must be a dict, not {options!r}.")
    config: Any = presets[preset]
    changes = {**(options or {}), **{name: value for name, value in arguments.items() if value is not None}}
    for name in changes:
        check_present(name, vars(config), "the model's options")
    return dataclasses.replace(config, **changes)


def public(function: Callable[P, T]) -> Callable[P, T]:
    """Make a misspelt keyword, or something else in place of an AnnData, raise an error that helps.

    It also fills in the docstring's shared text.
    """
    parameters = inspect.signature(function).parameters
    takes_adata = next(iter(parameters), None) == "adata"

    @wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> T:
        for name in kwargs.keys() - parameters.keys():
            usual = [ours for ours in _OTHER_NAMES.get(name, ()) if ours in parameters]
            advice = f"Did you mean {usual[0]!r}?" if usual else hint(name, parameters)
            raise TypeError(f"{function.__name__}() has no argument {name!r}. {advice}")
        if takes_adata and args and not (hasattr(args[0], "obsm") and hasattr(args[0], "uns")):
            raise TypeError(f"{function.__name__}() takes an AnnData first, not {type(args[0]).__name__}.")
        return function(*args, **kwargs)

    checked.__doc__ = function.__doc__ and expand(function.__doc__)
    return checked
