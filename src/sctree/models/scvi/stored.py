"""The entry of ``pp.scvi`` in ``uns``."""

from __future__ import annotations

from sctree import _store
from sctree._store import tools

TOOL = tools.SCVI
OPTIONS = _store.Schema(
    {
        "n_latent": "n_latent",
        "n_hidden": "n_hidden",
        "n_layers": "n_layers",
        "dropout_rate": "dropout_rate",
        "gene_likelihood": "gene_likelihood",
        "n_steps": "n_steps",
        "n_epochs": "n_epochs",
        "batch_size": "batch_size",
        "learning_rate": "learning_rate",
        "anneal": "anneal",
        "max_cells": "max_cells",
        "query_epochs": "query_epochs",
        "query_learning_rate": "query_learning_rate",
    },
    label="ScviConfig",
)
