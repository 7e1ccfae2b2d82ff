"""The HDTree estimator: an encoder and a tree of codes."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Self, cast

import numpy as np
import pandas as pd
import torch
from torch import nn

from sctree._input.batches import BatchCorrection
from sctree._input.tensors.sample import training_sample
from sctree._stats import even_sample, reduced
from sctree._train.checkpoint import Checkpoint
from sctree._train.device import seeded_generator
from sctree._train.loop import Curves
from sctree._train.mlp import apply_in_blocks, export_weights, load_weights
from sctree._train.runtime import SERIAL, Runtime
from sctree.models.tree.communities import redrawn_borders, small_communities
from sctree.models.tree.confidence import Routed
from sctree.models.tree.config import HDTreeConfig
from sctree.models.tree.descent import descend, project
from sctree.models.tree.encoder import Whitening, new_encoder
from sctree.models.tree.features import EncodedCells, Features, Sample
from sctree.models.tree.growth import grow_tree
from sctree.models.tree.merging import relate
from sctree.models.tree.node_pca import NodePCA
from sctree.models.tree.refit import Components, distinct_rows
from sctree.models.tree.routing import separating_codes
from sctree.models.tree.stopping import find_clusters
from sctree.models.tree.stored import OPTIONS, WEIGHTS, CodeTree, dump_components, load_components
from sctree.models.tree.topology import Tree
from sctree.models.tree.training import Trainer, random_codes


class HDTree:
    """An encoder and a tree of codes.

    `points` are cells × features in float32. `features` are what the components of the root and of each refit are
    computed from, by default the points themselves.

    Attributes
    ----------
    components, batches
        The root's components and the correction of batches in them. Without them the encoder reads the points.
    encoder
        The torch module from those to the latent space.
    code_tree
        The tree, with the codes and refits that route cells through it.
    losses
        The training curves of each stage.
    """

    components: Components | None = None
    batches: BatchCorrection | None = None
    encoder: nn.Sequential
    code_tree: CodeTree
    losses: dict[str, Curves]

    def __init__(self, config: HDTreeConfig) -> None:
        self.config = config

    def fit(self, points: np.ndarray, features: Features | None = None, **arguments: Any) -> Self:
        """As `fit_predict`, but returns the model."""
        self.fit_predict(points, features, **arguments)
        return self

    def fit_predict(
        self,
        points: np.ndarray,
        features: Features | None = None,
        *,
        labels: pd.Categorical | None = None,
        neighbors: np.ndarray | None = None,
        n_leaves: int = 2,
        rng: int = 0,
        runtime: Runtime = SERIAL,
        checkpoint: Checkpoint | None = None,
    ) -> Routed:
        """Train the encoder on a sample, or on all cells if their `neighbors` are given, and then `grow` the tree."""
        features = features or Features.of_points(points)
        trainer, rows, inputs, root = self._start(points, features, rng, runtime, labels, neighbors, checkpoint)
        top = self._train(trainer, root, labels is None, rng)
        is_spare = inputs is not points and inputs.shape[1] == self.config.n_latent
        latent = apply_in_blocks(self.encoder, inputs, runtime, out=inputs if is_spare else None)
        del inputs, root
        return self.grow(trainer, rows, latent, features, top=top, labels=labels, n_leaves=n_leaves, rng=rng)

    def fit_encoder(self, points: np.ndarray, features: Features, *, rng: int, runtime: Runtime) -> np.ndarray:
        """Train the encoder alone, and return the latent positions. The tree is only a root."""
        trainer, _, inputs, _ = self._start(points, features, rng, runtime)
        self._train(trainer, None, False, rng)
        self.code_tree = CodeTree.root(self.config.n_latent, len(points))
        return apply_in_blocks(self.encoder, inputs, runtime)

    def _start(
        self,
        points: np.ndarray,
        features: Features,
        rng: int,
        runtime: Runtime,
        labels: pd.Categorical | None = None,
        neighbors: np.ndarray | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> tuple[Trainer, np.ndarray, np.ndarray, NodePCA | None]:
        """Fit all that precedes the training. Returns the trainer, its rows, all cells' `inputs` and its components."""
        config = self.config
        rows = np.arange(len(points))
        if neighbors is None:
            rows = distinct_rows(training_sample(points, config.max_cells, config, rng, runtime), points)
        if labels is not None:
            n_wanted = config.min_cells * len(labels.categories)
            rows = np.union1d(rows, even_sample(labels.codes, n_wanted, rng))
        if checkpoint is not None:
            checkpoint.begin(points, OPTIONS.dump(config), rng, rows, neighbors)
        root = None
        if config.refit and neighbors is None:
            root = NodePCA.fit(next(features.read([rows], runtime)), config, rng, runtime, is_root=True)
        self.components, self.batches = (None, None) if root is None else (root.components, root.batches)
        inputs = self.inputs(points, features, runtime)
        generator = seeded_generator(rng, runtime.device)
        self.encoder = new_encoder(inputs.shape[1], config, generator)
        cast(Whitening, self.encoder[0]).fit(torch.tensor(inputs[rows], device=runtime.device), config, runtime)
        trainer = Trainer(self.encoder, inputs[rows], config, generator, runtime, checkpoint, neighbors)
        return trainer, rows, inputs, root

    def _train(
        self, trainer: Trainer, root: NodePCA | None, needs_top: bool, seed: int
    ) -> tuple[Tree, np.ndarray] | None:
        """Train the encoder. Returns the top of the tree and its codes, if they are needed or trained."""
        config = self.config
        encode = partial(apply_in_blocks, self.encoder, trainer.points, trainer.runtime)
        # Under an anchor the encoder starts close to its goal.
        per_root_of_cells, fewest = (1.2, 60) if config.anchor_weight else (13.5, 150)
        usual = np.clip(per_root_of_cells * len(trainer.points) ** 0.5, fewest, 750) / (1 - config.codebook_share)
        n_steps = config.n_steps or int(usual)
        if config.codebook == "balanced":
            tree = Tree.balanced(config.depth)
            codes, curves = trainer.run_with_codes(n_steps, tree, random_codes(tree, encode(), seed))
            self.losses = {"codebook": curves}
            return tree, codes
        n_with_codes = max(1, round(config.codebook_share * n_steps)) if config.codebook_share else 0
        train = partial(trainer.run, max(1, n_steps - n_with_codes), "Encoder")
        if not (needs_top or n_with_codes):
            self.losses = {"encoder": train()}
            return None
        curves, top = trainer.runtime.both(train, partial(self._top, trainer.sample, root, seed))
        tree, leaf = top
        self.losses = {"encoder": curves}
        codes = separating_codes(tree, encode(), leaf, trainer.runtime)
        if n_with_codes and len(tree) > 1:
            codes, self.losses["codebook"] = trainer.run_with_codes(n_with_codes, tree, codes, leaf)
        return tree, codes

    def _top(self, sample: Sample, root: NodePCA | None, seed: int) -> tuple[Tree, np.ndarray]:
        """The top of the tree, and the leaf of each training cell. They do not depend on the encoder."""
        config = self.config
        if config.codebook == "staged":
            group = small_communities(sample.graph, np.random.default_rng(seed), config.community_resolution)
        else:
            community, cluster = find_clusters(sample, root, config, seed)
            group = redrawn_borders(cluster[community], reduced(sample.whitened), sample.neighbors, config)
        tree, leaf = relate(group, sample, config, evenly=config.codebook == "staged")
        return tree, leaf[group]

    def grow(
        self,
        trainer: Trainer,
        rows: np.ndarray,
        latent: np.ndarray,
        features: Features,
        *,
        top: tuple[Tree, np.ndarray] | None,
        labels: pd.Categorical | None = None,
        n_leaves: int,
        rng: int,
    ) -> Routed:
        """Replace the tree by that of `grow_tree`, after `trainer` has trained on the cells at `rows`.

        The cells are then routed as a query's would be, except that one with a label goes to that label's node.
        """
        cells = EncodedCells(latent, features, rows, trainer.sample)
        self.code_tree = grow_tree(cells, self.config, top, labels, max(n_leaves, 2), rng, trainer.runtime)
        target = None
        if labels is not None:
            node_of = {name: node for node, name in self.code_tree.names.items()}
            target = np.array([*(node_of[str(name)] for name in labels.categories), 0])[labels.codes]
        return descend(self.code_tree, latent, features, trainer.runtime, target)

    def inputs(self, points: np.ndarray, features: Features | None = None, runtime: Runtime = SERIAL) -> np.ndarray:
        """What the encoder reads: each cell in the root's components, without batch effects."""
        if self.components is None:
            return points
        if not self.components.are_genes:
            features = Features.of_points(points)
        elif features is None:
            raise ValueError("This tree reads genes. To map cells with it, call `sctree.tl.ingest`.")
        scores = project(self.components, features, runtime)
        if self.batches is None or features.batch is None:
            return scores
        return self.batches.apply(
            scores, features.batch, features.new_strength, cluster=features.cluster, runtime=runtime
        )

    def encode(self, points: np.ndarray, features: Features | None = None, runtime: Runtime = SERIAL) -> np.ndarray:
        """The latent position of each cell."""
        return apply_in_blocks(self.encoder, self.inputs(points, features, runtime), runtime)

    def predict(self, points: np.ndarray, features: Features | None = None, *, runtime: Runtime = SERIAL) -> Routed:
        """Each cell's latent position and leaf."""
        latent = self.encode(points, features, runtime)
        return descend(self.code_tree, latent, features or Features.of_points(points), runtime)

    def to_dict(self) -> dict[str, Any]:
        """The fitted model as plain arrays."""
        parts = {"config": OPTIONS.dump(self.config), "encoder": export_weights(self.encoder, WEIGHTS)}
        if self.components is not None:
            parts["components"] = dump_components(self.components, self.batches)
        return parts | self.code_tree.to_dict() | {"losses": self.losses}

    @classmethod
    def from_dict(cls, entry: Mapping[str, Any], device: torch.device | str = "cpu") -> Self:
        """The inverse of `to_dict`."""
        model = cls(HDTreeConfig(**OPTIONS.load(entry["config"])))
        model.encoder = new_encoder(len(entry["encoder"]["0.mean"]), model.config, seeded_generator(0))
        load_weights(model.encoder, entry["encoder"], WEIGHTS)
        model.encoder.to(device)
        if "components" in entry:
            model.components, model.batches = load_components(entry["components"])
        model.code_tree = CodeTree.from_dict(entry)
        model.losses = dict(entry["losses"])
        return model
