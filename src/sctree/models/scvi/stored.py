"""The entry of ``pp.scvi`` in ``uns``."""

from sctree import _store

OPTIONS = _store.Schema(
    "n_latent",
    "n_hidden",
    "n_layers",
    "dropout_rate",
    "gene_likelihood",
    "n_steps",
    "n_epochs",
    "batch_size",
    "learning_rate",
    "anneal",
    "max_cells",
    "query_epochs",
    "query_learning_rate",
)
