"""Saves the progress of a fit as plain arrays, so that it can resume after the process is killed."""

import hashlib
import itertools
import os
import time
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from sctree._settings import logger, warn

_LAYOUT = 3  # raised when the arrays change; it is a part of the identity
SECONDS_BETWEEN_SAVES = 10.0


class Checkpoint:
    """An .npz file with the latest state of each stage of one fit. Without a `path`, nothing is saved.

    A tool makes it before any work and calls `remove` after it has written the result. The estimator calls `begin`,
    and passes it to ``train``.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        if not isinstance(path, str | os.PathLike | None):
            raise TypeError(f"`checkpoint` must be the path of a file, not {path!r}.")
        self.path = None if path is None else Path(path).expanduser()
        self.arrays = _read(self.path) if self.path and self.path.exists() else {}
        self.n_stages = 0
        self.due_at = time.monotonic() + SECONDS_BETWEEN_SAVES

    def begin(self, *inputs: object) -> None:
        """Start the fit that these `inputs` determine: arrays, numbers, ``None`` and a `Schema.dump` of options."""
        if self.path is None:
            return
        digest = hashlib.sha256()
        for item in (_LAYOUT, *inputs):
            digest.update(np.ascontiguousarray(item).data if isinstance(item, np.ndarray) else str(item).encode())
        identity = digest.hexdigest()
        if self.arrays and self.arrays["identity"] != identity:
            self._set_aside("other cells, options or `rng`, or from another version of the method")
            self.arrays = {}
        self.arrays["identity"] = np.array(identity)
        try:
            self.write()  # a path that cannot be written fails now, and not after hours
        except OSError as error:
            raise ValueError(f"The checkpoint {str(self.path)!r} cannot be written: {error.strerror}.") from error

    def next_stage(self, start: str) -> dict[str, np.ndarray]:
        """The saved state of the next stage of training, if that began from the same `start`."""
        self.n_stages += 1
        prefix = f"{self.n_stages - 1}."
        state = {name.removeprefix(prefix): array for name, array in self.arrays.items() if name.startswith(prefix)}
        if state and state["start"] != start:
            self._set_aside("another kind of device or processor, or from another version of the method")
            earlier = ("identity", *(f"{stage}." for stage in range(self.n_stages - 1)))
            self.arrays = {name: array for name, array in self.arrays.items() if name.startswith(earlier)}
            return {}
        if state:
            logger.info(f"Resuming from {str(self.path)!r}, after {len(state['losses'])} steps.")
        return state

    def save(self, state: Mapping[str, np.ndarray]) -> None:
        """Write the state of the current stage. If that fails, the fit goes on and the next save tries again."""
        self.arrays |= {f"{self.n_stages - 1}.{name}": array for name, array in state.items()}
        try:
            self.write()
        except OSError as error:
            warn(f"The checkpoint {str(self.path)!r} could not be saved ({error.strerror}). The fit continues.")

    def write(self) -> None:
        """Replace the file in one move, so that a kill never leaves half of it."""
        assert self.path is not None
        self.due_at = time.monotonic() + SECONDS_BETWEEN_SAVES
        partial = self.path.with_name(f".{self.path.name}.{os.getpid()}.partial")
        try:
            with partial.open("wb") as file:
                np.savez(file, **self.arrays)  # type: ignore[arg-type]
                file.flush()
                os.fsync(file.fileno())
            partial.replace(self.path)
        finally:
            partial.unlink(missing_ok=True)

    def remove(self) -> None:
        """Delete the file. The result is written by now, so a failure to delete is no error."""
        if self.path is not None:
            with suppress(OSError):
                self.path.unlink()

    def _set_aside(self, origin: str) -> None:
        assert self.path is not None
        names = (self.path.with_stem(f"{self.path.stem}.previous{number}") for number in itertools.count(1))
        free = next(name for name in names if not name.exists())
        with suppress(FileNotFoundError):  # another process of the same script was first
            self.path.rename(free)
        warn(f"The checkpoint {str(self.path)!r} is from {origin}. It is kept as {free.name!r}; training starts again.")


def _read(path: Path) -> dict[str, np.ndarray]:
    refusal = f"{str(path)!r} exists and is not a checkpoint of sctree. Choose another `checkpoint`."
    try:
        with path.open("rb") as file:
            arrays = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise ValueError(refusal) from error
    if "identity" not in arrays:
        raise ValueError(refusal)
    return arrays
