"""The paper's joint loss. This is the decoder's one module that uses the internals of the tree's training."""

from functools import partial

import numpy as np
import torch

from sctree._train.checkpoint import Checkpoint
from sctree._train.device import seeded_generator
from sctree._train.loop import Losses, train
from sctree._train.mlp import apply_in_blocks, training_forward
from sctree._train.runtime import Runtime
from sctree.models.decoder.cells import Cells
from sctree.models.decoder.diffusion import Diffusion
from sctree.models.decoder.model import Decoder
from sctree.models.decoder.stored import OPTIONS
from sctree.models.decoder.tables import code_scaling
from sctree.models.tree.codebook import Codebook
from sctree.models.tree.confidence import Routed
from sctree.models.tree.features import Features
from sctree.models.tree.model import HDTree
from sctree.models.tree.routing import route
from sctree.models.tree.training import Trainer


def fit_jointly(
    decoder: Decoder,
    cells: Cells,
    model: HDTree,
    points: np.ndarray,
    features: Features,
    *,
    rows: np.ndarray,
    n_leaves: int,
    rng: int,
    runtime: Runtime,
    checkpoint: Checkpoint,
) -> Routed:
    """Fit the `decoder` to `cells`, which are the `rows` of `points`, while the `model` trains on and is grown anew."""
    config = decoder.config
    fitted = model.code_tree
    tree, codes = fitted.top(max(fitted.n_clusters, 2) if model.config.codebook == "merged" else len(fitted.tree))
    inputs = model.inputs(points, features, runtime)
    leaf = route(tree, codes, apply_in_blocks(model.encoder, inputs[rows], runtime), runtime)
    checkpoint.begin(cells.values, leaf, cells.batch, codes, OPTIONS.dump(config), rng)
    generator = seeded_generator(rng, runtime.device)
    coords = decoder.initialize(cells._replace(leaf=leaf), tree, codes, generator)
    trainer = Trainer(model.encoder, inputs[rows], model.config, generator, runtime)
    codebook = Codebook(tree, codes).to(generator.device)
    diffusion = Diffusion(config.schedule, generator)
    centre, scale = (torch.tensor(part, device=runtime.device) for part in code_scaling(codes, leaf))
    all_coords, batch = (torch.as_tensor(array, device=runtime.device) for array in (coords, cells.batch))

    def step(_: int) -> Losses:
        drawn = torch.randint(len(rows), (config.batch_size,), generator=generator, device=generator.device)
        latent = training_forward(trainer.network, trainer.features[drawn])
        visited = codebook.visited(latent)
        scaled = (codebook.codes - centre) / scale
        node = (visited * codebook.is_leaf).argmax(1)
        # A straight-through gradient: the denoiser sees the leaf's code, and the encoder gets that code's gradient.
        own = scaled[node] + (latent - latent.detach()) / scale
        path = torch.cat([own, visited @ scaled / visited.sum(1, keepdim=True)], dim=1)  # as in `code_paths`
        loss = decoder.loss(diffusion, all_coords[drawn], node, batch[drawn], path)
        return {**trainer.losses(codebook), "diffusion": config.diffusion_weight * loss}

    weights = [*trainer.network.parameters(), codebook.codes, *decoder.denoiser.parameters()]
    optimizer = torch.optim.AdamW(weights, lr=config.learning_rate, fused=True)
    run = partial(train, runtime=runtime, checkpoint=checkpoint)
    n_steps = config.diffusion_steps(len(rows))
    curves = run(step, optimizer, n_steps=n_steps, label="Joint", anneal=config.anneal, batches=trainer.batches)
    decoder.losses["joint"] = model.losses["joint"] = curves
    top = (tree, codebook.codes.detach().cpu().numpy())
    latent = apply_in_blocks(model.encoder, inputs, runtime)
    routed = model.grow(trainer, rows, latent, features, top=top, n_leaves=n_leaves, rng=rng)
    # Cells have changed leaves and nodes their numbers, so the denoiser is trained again on the final tree.
    cells = cells._replace(leaf=routed.leaf[rows])
    decoder.set_tree(cells, coords, model.code_tree.tree, model.code_tree.codes)
    decoder.train_stages(cells, coords, model.code_tree.tree, generator, run)
    return routed
