"""The explorer as a Jupyter widget."""

import threading
import warnings
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import anywidget
import numpy as np
import pandas as pd
import traitlets
from anndata import AnnData
from IPython import get_ipython
from IPython.display import display

from sctree import get
from sctree._arguments import DataError, NotFoundError, check_present, listing
from sctree._columns import as_list
from sctree._settings import logger
from sctree.pl._explore.colorings import Colorings, pack
from sctree.pl._explore.editing import History, Source, fingerprint
from sctree.pl._explore.page import page, read_static, script, with_markers
from sctree.pl._explore.scene import describe

_WITHOUT_KERNEL = "The explorer needs its kernel. If it does not show above, run this cell again."


class Explorer(anywidget.AnyWidget):
    """What :func:`sctree.pl.explore` returns. ``static/types.js`` describes the requests that it answers.

    A saved notebook embeds the synchronised traits. The names of cells and columns therefore travel only in messages.
    """

    _esm = script("widget") + "export default { render: modules.widget.render };\n"
    _css = read_static("explorer.css")
    _scene = traitlets.Dict().tag(sync=True)
    _first_coloring = traitlets.Unicode().tag(sync=True)  # so that a notebook draws while its kernel is busy
    _selected = traitlets.CBytes().tag(sync=True)  # a bit for each cell

    def __init__(
        self, adata: AnnData, color: str, sample_key: str | None, results: dict[str, Any], genes: dict[str, Any]
    ) -> None:
        super().__init__()
        self._source = Source(adata)
        self._history = History(adata)
        self._first_color = self._color = color
        self._sample_key = sample_key
        self._results = results
        self._genes = genes
        self._cells = adata.obs_names
        self._fingerprint = ""
        self._refresh().check(color)
        self._is_cell_running = False
        self._editing = threading.Lock()  # JupyterLab's requests arrive on a thread of their own
        self.on_msg(self._answer)
        if shell := get_ipython():
            shell.events.register("pre_run_cell", self._before_cell)
            shell.events.register("post_run_cell", self._after_cell)

    def __repr__(self) -> str:
        return f"<sctree explorer of {len(self._cells):,} cells; run the notebook to see it>"

    def _ipython_display_(self) -> None:
        """Without a kernel, no script of the widget runs. So a note follows it, which a live view hides."""
        note = f'<small class="sct-note-{self.model_id}">{_WITHOUT_KERNEL}</small>'
        display(self._repr_mimebundle_()[0], {"text/html": note}, raw=True)  # type: ignore[index]

    @property
    def selection(self) -> pd.Index | np.ndarray:
        """The names of the selected cells that `adata` still holds, or a mask if names repeat."""
        return self._present_cells()[self._mask()] if self._cells.is_unique else self._mask()

    @selection.setter
    def selection(self, index: Any) -> None:
        rows = self._present_rows()
        index = index[0] if isinstance(index, tuple) else index  # the second part selects genes
        values = np.asarray(index)
        if values.shape == rows.shape and len(rows) > 2 and values.dtype != bool and set(values.tolist()) <= {0, 1}:
            raise ValueError("Zeros and ones would be read as row numbers. For a mask, pass `.astype(bool)`.")
        cells = AnnData(obs={"row": rows})
        cells.obs_names = self._present_cells()
        mask = np.zeros(len(self._cells), dtype=bool)
        try:
            mask[cells[index].obs["row"]] = True
        except (IndexError, pd.errors.InvalidIndexError) as error:
            raise ValueError(f"A selection must be a valid index of the {len(rows)} cells: {error}") from None
        self._selected = np.packbits(mask, bitorder="little").tobytes()

    def save(
        self,
        path: str | PathLike[str],
        *,
        genes: str | Sequence[str] = (),
        obs: str | Sequence[str] | None = None,
        markers: bool = False,
        cell_names: bool = False,
    ) -> None:
        """Write one HTML file that works offline, with sctree's results and the colouring on show.

        Parameters
        ----------
        path
            The file to write.
        genes
            Further genes whose expression to include.
        obs
            Further columns of ``obs`` to include.
        markers
            Whether to include the expression of the nodes' markers and changed genes, up to a page of 9 MB.
        cell_names
            Whether to include the cells' names. By default, cells are identified by their row numbers.
        """
        columns = [] if obs is None else as_list(obs)
        wanted = list(map(str, as_list(genes)))
        if self._source.get() is None and not (columns or wanted or markers):
            scene, (held_columns, held_genes) = self._scene | {"color": self._first_color, "flags": None}, self._held
        else:
            colorings = self._refresh()
            for name in columns:
                check_present(name, colorings.columns, "adata.obs")
            self._color = self._existing(colorings, self._color)
            held_columns, held_genes = colorings.for_page(self._color, columns, self._scene["columns"], wanted)
            scene = self._scene | {"color": self._color, "flags": self._flags(colorings, None)}  # they name no sample
        scene |= {"id": "", "names": pack(list(map(str, self._cells))) if cell_names else None}
        if markers:
            held_genes = with_markers(scene, held_columns, held_genes, colorings)
        Path(path).write_text(page(scene, held_columns, held_genes), encoding="utf-8")
        logger.info(
            f"Saved {path} with the tree, the embedding and the cells' {'names' if cell_names else 'row numbers'}.\n"
            f"Columns of obs: {', '.join(map(repr, held_columns)) or 'none'}.\n"
            f"Gene expression: {listing(held_genes) or 'none'}."
        )

    def _mask(self) -> np.ndarray:
        """Marks the selected cells among those that adata holds now."""
        bits = np.unpackbits(np.frombuffer(self._selected, dtype=np.uint8), bitorder="little")
        return np.isin(self._present_rows(), np.flatnonzero(bits))

    def _present_cells(self) -> pd.Index:
        return getattr(self._source.get(), "obs_names", self._cells)

    def _knows(self, cells: pd.Index) -> bool:
        """Whether each of these cells can be identified in the scene."""
        known = self._cells
        return cells.equals(known) or (known.is_unique and cells.is_unique and cells.isin(known).all())

    def _present_rows(self) -> np.ndarray:
        """For each cell that adata holds now, its row in the scene."""
        if not self._knows(present := self._present_cells()):
            raise ValueError("The cells of adata have changed since they were selected. Call `pl.explore` again.")
        return self._cells.get_indexer(present) if self._cells.is_unique else np.arange(len(present))

    def _refresh(self) -> Colorings:
        """Describe the scene again if adata has changed."""
        adata = self._source.require()
        colorings = Colorings(adata, **self._genes)
        present = fingerprint(adata, [("obs", self._results["key"]), *(("obsm", name) for name in adata.obsm)])
        if present == self._fingerprint:
            return colorings
        scene = describe(adata, **self._results)
        self._first_color = self._existing(colorings, self._first_color)
        self._held = colorings.for_page(self._first_color, [], scene["columns"], [])  # in case adata is deleted
        mask = self._mask() if self._knows(adata.obs_names) else np.zeros(0, dtype=bool)
        with self.hold_sync():
            self._scene = scene | {"id": self.model_id, "version": self._scene.get("version", 0) + 1}
            self._first_coloring = (self._held[1] | self._held[0])[self._first_color]
            self._cells = adata.obs_names
            self._selected = np.packbits(mask, bitorder="little").tobytes()
        self._fingerprint = present
        return colorings

    def _existing(self, colorings: Colorings, name: str) -> str:
        """The same name or, if that column or gene is gone, the clusters' column."""
        return name if colorings.has(name) else self._results["key"]

    def _flags(self, colorings: Colorings, sample_key: str | None) -> dict[str, str] | None:
        """Each cluster's flag. A tree that was fitted on an embedding may have no genes to judge by, or faulty ones."""
        try:
            table = get.cluster_qc(colorings.adata, key=self._results["key"], sample_key=sample_key, **self._genes)
        except DataError as error:
            logger.info(f"The explorer shows no quality flags. {error}")
            return None
        return table["flag"].to_dict()

    def _before_cell(self, _info: Any) -> None:
        with self._editing:
            self._is_cell_running = True

    def _after_cell(self, _result: Any) -> None:
        """Views that are on screen then ask what has changed, so other explorers cost nothing."""
        self._is_cell_running = False
        self.send({"id": None})

    def _answer(self, _widget: Any, request: dict[str, Any], _buffers: Any) -> None:
        """Acknowledge a request of the browser, and then answer it."""
        self.send({"id": request["id"]})
        try:
            self.send({"id": request["id"], "result": self._result(request)})
        except Exception as error:  # noqa: BLE001, since the browser is the only place to show it
            message = str(error) if isinstance(error, ValueError | NotFoundError) else repr(error)
            self.send({"id": request["id"], "error": message})

    def _result(self, request: dict[str, Any]) -> Any:
        if request["action"] == "update":
            self._source.variable()  # raises if the notebook has moved on to another AnnData
            colorings = self._refresh()
            self._color = self._existing(colorings, request["name"])
            return {
                "scene": None if request["version"] == self._scene["version"] else self._scene,
                "coloring": colorings.read(self._color),
                "columns": colorings.columns,
                "genes": pack(colorings.genes),
                "history": {"lines": self._history.lines, "canUndo": self._history.can_undo(colorings.adata)},
            }
        colorings = self._refresh()
        if request["version"] != self._scene["version"]:
            raise ValueError("The cells or the tree have just changed. Try again.")
        if request["action"] == "color":
            colorings.check(request["name"])
            self._color = request["name"]
            return colorings.read(self._color)
        if request["action"] == "names":
            return pack(list(map(str, self._cells)))
        if request["action"] == "flags":
            return self._flags(colorings, self._sample_key)
        with self._editing, warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            if self._is_cell_running:
                raise ValueError("A cell of the notebook is running. Edit the tree when it has finished.")
            if request["action"] == "undo":
                self._history.undo(colorings.adata)
            else:
                self._history.edit(colorings.adata, self._source.variable(), self._results["key"], request)
        return [str(warning.message) for warning in caught if warning.category is UserWarning]
