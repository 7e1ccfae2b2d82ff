"""Stage 2: the terminal states, as those that a walk does not leave for another."""

from __future__ import annotations

import numpy as np

from sctree.models.lineage.fates import absorption
from sctree.models.lineage.graph import TINY
from sctree.models.lineage.transitions import Transitions

MIN_SUPPORT = 0.9
_EARLIEST_END = 0.33  # of the latest pseudotime
_FEWEST_CELLS = 5
_JUMPS = 0.5  # for which a walk is let go from the latest state
_PATIENCE = 2.0  # and from an earlier one, 1 / time ** this times as long: cells have longer to leave it
_BACKGROUND = 0.15  # the share of the states, but 6 at least, that are left when the chance level is read


def find_terminals(chain: Transitions, sizes: np.ndarray, region: np.ndarray) -> tuple[np.ndarray, float]:
    """The terminal states, and the chance level: the rate of escape from states that are none.

    Each root's `region` has its own scale of time, and each component keeps one end at least.
    """
    states, escapes = eliminate(chain, sizes, region)
    if not len(states):
        return states, 1.0
    n_left = min(max(int(_BACKGROUND * len(states)), 6), len(states))
    chance = max(float(escapes[-n_left]), 1 - MIN_SUPPORT)  # the floor is for data in which all of those are ends
    return np.sort(states[1 - escapes / chance >= MIN_SUPPORT]), chance


def eliminate(chain: Transitions, sizes: np.ndarray, region: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The states from the least to the most terminal, and the falling chances of escape from them.

    All states begin as ends. A walk is let go from each for a while, and then runs until it meets an end. The end
    that it most often escapes from is dropped, and so on.
    """
    n_states = len(sizes)
    lateness = _lateness(chain, sizes, region)
    is_candidate = (lateness > _EARLIEST_END) & (sizes >= min(_FEWEST_CELLS, np.median(sizes[sizes > 0])))
    # Column e holds the chance that end e is met first: after one step in the upper half, after release in the lower.
    meets = np.vstack([chain.matrix, released(chain, lateness)])
    is_open = chain.reached.copy()
    escapes = {}
    last = []
    while is_open.any():
        escape = np.where(is_candidate, 1 - meets[n_states:].diagonal(), 2 - lateness * (sizes > 0))
        end = int(np.where(is_open, escape, -1).argmax())
        is_open[end] = False
        onward = meets[end] * (np.arange(n_states) != end)
        if onward.any():
            meets += meets[:, [end]] * (onward / onward.sum())
            meets[:, end] = 0
            escapes[end] = min(escape[end], 1)
        else:  # the only end that is left in its component
            last.append(end)
    return np.array([*escapes, *last], dtype=np.int64), np.minimum.accumulate([*escapes.values(), *[0.0] * len(last)])


def support(
    chain: Transitions, sizes: np.ndarray, region: np.ndarray, ends: list[int], cores: np.ndarray, chance: float
) -> np.ndarray:
    """For each end, 1 - escape / `chance`: 1 if no walk let go there meets another end first, 0 if as many as usual."""
    returns = released(chain, _lateness(chain, sizes, region))[ends] @ absorption(chain, cores)
    return (1 - (1 - returns.diagonal()) / chance).clip(0, 1)


def released(chain: Transitions, lateness: np.ndarray) -> np.ndarray:
    """States × states: where a walk is after it was let go from each state."""
    n_jumps = _JUMPS / np.maximum(lateness, _EARLIEST_END) ** _PATIENCE
    n_steps = np.maximum(np.round(n_jumps / chain.jump_rate), 1).astype(np.int64)
    where = np.eye(len(n_steps))
    power = chain.matrix
    while n_steps.any():  # row i becomes that of matrix ** n_steps[i], by repeated squaring
        is_odd = n_steps % 2 == 1
        where[is_odd] = where[is_odd] @ power
        power = power @ power
        n_steps //= 2
    return where


def _lateness(chain: Transitions, sizes: np.ndarray, region: np.ndarray) -> np.ndarray:
    """Each state's pseudotime as a share of the latest that has cells in its region."""
    time = np.nan_to_num(chain.time).clip(0)
    latest = np.zeros(region.max() + 2)
    np.maximum.at(latest, region, time * (sizes > 0))
    return (time / (latest[region] + TINY)).clip(max=1)
