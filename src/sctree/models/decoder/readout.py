"""From a cell's component scores and its node back to its genes, with their zeros and their noise."""

from collections.abc import Callable

import numpy as np
import torch
from scipy import sparse
from scipy.special import expit, logit, rel_entr
from torch import Tensor, nn

from sctree._stats import group_sums, slices
from sctree._train.loop import Batches, Curves, Losses
from sctree._train.mlp import linear, mlp
from sctree.models.decoder.config import MIN_GROUP_SIZE, DecoderConfig
from sctree.models.tree.topology import Tree

_N_HIDDEN = 64
_N_FOR_SPREAD = 16  # hidden units that the spreads depend on
_MIN_SPREAD = 0.1  # of a gene's own deviation; it keeps the likelihood bounded
_MATCHING_ROUNDS = 5
_DAMPING = 0.6
_BATCH_SIZE = 128
_LEARNING_RATE = 1e-2

# From expression, and a score that is positive where it is detected, to values that real cells could have.
Quantize = Callable[[Tensor, Tensor], Tensor]
Loop = Callable[..., Curves]  # ``train``, with the arguments that the caller decides
Heads = tuple[Tensor, Tensor, Tensor]
# From some nodes and their parents' shifts to the likelihood-ratio statistics against those shifts.
Statistic = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Readout(nn.Module):
    """A hurdle model: each gene is detected with some probability, and then has a normal level above `one` molecule."""

    scale: Tensor

    def __init__(self, n_in: int, n_genes: int, config: DecoderConfig, generator: torch.Generator) -> None:
        super().__init__()
        self.config = config
        self.trunk = nn.Sequential(mlp([n_in, 2 * _N_HIDDEN, _N_HIDDEN], generator, nn.SiLU), nn.SiLU())
        self.logit = linear(_N_HIDDEN, n_genes, generator)
        self.level = linear(_N_HIDDEN, n_genes, generator)
        self.log_spread = linear(_N_FOR_SPREAD, n_genes, generator)
        self.register_buffer("scale", torch.ones(n_genes, device=generator.device))

    def fit(self, features: Tensor, expression: Tensor, one: Tensor, generator: torch.Generator, run: Loop) -> Curves:
        """Minimise the negative log likelihood of the `expression`."""
        self._initialize(expression, one)
        batches = Batches(len(features), _BATCH_SIZE, generator)

        def step(_: int) -> Losses:
            rows = next(batches)
            logit, level, spread = self.heads(self.trunk(features[rows]))
            target = expression[rows]
            detected = target.sign()
            error = ((target - one[rows]) / self.scale - level) / spread
            return {
                "detection": nn.functional.binary_cross_entropy_with_logits(logit, detected),
                "level": (torch.addcmul(spread.log(), error, error, value=0.5) * detected).mean(),
            }

        decay = min(max(self.config.readout_decay / len(features), 0.5), 2)  # few cells show many spurious correlations
        groups = [{"params": [weight], "weight_decay": decay * (weight.ndim > 1)} for weight in self.parameters()]
        optimizer = torch.optim.AdamW(groups, lr=_LEARNING_RATE, eps=1e-10, fused=True)
        return run(step, optimizer, label="Readout", batches=batches)

    @torch.no_grad()
    def _initialize(self, expression: Tensor, one: Tensor) -> None:
        """Begin with each gene's distribution over all cells."""
        n_detected, level, squares = expression.new_zeros(3, expression.shape[1])  # a list would fragment the heap
        for genes in slices(expression.shape[1], len(expression)):
            detected = expression[:, genes] > 0
            excess = (expression[:, genes] - one) * detected
            n_detected[genes] = detected.sum(0)
            level[genes] = excess.sum(0) / n_detected[genes].clamp_min(1)
            squares[genes] = ((excess - level[genes]) * detected).square().sum(0)
        typical = (squares.sum() / n_detected.sum().clamp_min(1)).clamp_min(1e-12)
        self.scale = ((squares + typical) / (n_detected + 1)).sqrt()
        for head in (self.logit, self.level, self.log_spread):
            head.weight.zero_()
        self.logit.bias.copy_(((n_detected + 0.1) / (len(expression) + 0.2)).logit(eps=1e-6))
        self.level.bias.copy_(level / self.scale)
        self.log_spread.bias.zero_()

    def forward(self, features: Tensor, shifts: Tensor) -> Heads:
        """The `heads`, with `shifts` (cells × 2 genes) added to the first two."""
        logit, level, spread = self.heads(self.trunk(features))
        logit_shift, level_shift = shifts.chunk(2, dim=1)
        return logit + logit_shift, level + level_shift, spread

    def heads(self, hidden: Tensor, genes: slice = slice(None)) -> Heads:
        """The logit of detection, and the mean and deviation of a detected gene in units of `scale`."""

        def apply(head: nn.Linear) -> Tensor:
            return nn.functional.linear(hidden[:, : head.weight.shape[1]], head.weight[genes], head.bias[genes])

        spread = apply(self.log_spread).clamp_max(2).exp() + _MIN_SPREAD
        return apply(self.logit), apply(self.level), spread

    def mean(self, features: Tensor, one: Tensor, shifts: Tensor) -> Tensor:
        """The expected expression."""
        logit, level, _ = self(features, shifts)
        return logit.sigmoid() * (one + level.clamp_min(0) * self.scale)

    def sample(
        self, heads: Heads, one: Tensor, axes: Tensor, scores: Tensor, quantize: Quantize, generator: torch.Generator
    ) -> Tensor:
        """Expression drawn from the `heads`, whose projection on `axes` is close to `scores`.

        The scores already hold a cell's measurement noise, and a plain draw would add it a second time. So the random
        numbers stay fixed while the distribution is tilted by ``exp(tilt · expression)`` until the projection matches.
        Where the axes are few beside the genes, that second noise is negligible and the plain draw is kept.
        """
        logit, level, spread = heads
        level = one + level * self.scale
        spread = spread * self.scale
        variance = spread.square()
        probability = logit.sigmoid()
        # d scores / d multipliers, on the diagonal: the variance of each score under the untilted distribution.
        response = (probability * (variance + (1 - probability) * level.square())) @ axes.square() + 1e-9
        # logit + logistic noise > 0 with probability sigmoid(logit).
        margin = logit + torch.rand(logit.shape, generator=generator, device=logit.device).logit(eps=1e-7)
        drawn = level + spread * torch.randn(logit.shape, generator=generator, device=logit.device)

        def draw(multipliers: Tensor) -> Tensor:
            tilt = multipliers @ axes.T
            return quantize(torch.addcmul(drawn, tilt, variance), torch.addcmul(margin, tilt, level))

        multipliers = torch.zeros_like(scores)
        damping = torch.full_like(one, _DAMPING)
        expression = draw(multipliers)
        if axes.shape[1] < self.config.min_axes_to_tilt * len(axes):
            return expression
        gap = scores - expression @ axes
        for _ in range(_MATCHING_ROUNDS):
            new_multipliers = multipliers + damping * gap / response
            new_expression = draw(new_multipliers)
            new_gap = scores - new_expression @ axes
            better = new_gap.norm(dim=1, keepdim=True) <= gap.norm(dim=1, keepdim=True)
            multipliers = torch.where(better, new_multipliers, multipliers)
            gap = torch.where(better, new_gap, gap)
            expression = torch.where(better, new_expression, expression)
            damping = torch.where(better, damping, damping / 2)
        return expression


@torch.no_grad()
def fit_shifts(
    readout: Readout, features: Tensor, expression: Tensor, one: Tensor, tree: Tree, leaf: np.ndarray
) -> sparse.csr_array:
    """What each node adds to the readout: nodes × (a logit of detection for each gene, then a level for each).

    Shifts restore the genes that mark a node but lie outside the principal axes, such as those of a rare type.
    A node keeps its parent's shift of a gene unless a likelihood-ratio test rejects that. The threshold, 2 log(genes),
    is about the largest statistic that noise alone gives in a node. The readout's spreads shrink by what the shifts
    explain, or each type would vary as much as the mixture that it came from.
    """
    threshold = 2 * np.log(max(expression.shape[1], 100))
    n_cells = tree.sizes(leaf)[:, None]
    hidden = readout.trunk(features)

    def shifts_of(genes: slice) -> tuple[sparse.csr_array, sparse.csr_array]:
        predicted_logit, level, spread = readout.heads(hidden, genes)
        residual = (expression[:, genes] - one) / readout.scale[genes] - level
        detected = expression[:, genes].sign()
        weight = detected / spread.square()
        terms = torch.cat([detected, predicted_logit.sigmoid(), weight, weight * residual], dim=1)
        sums = tree.totals(group_sums(leaf, terms.cpu().numpy(), len(tree)))
        n_detected, n_expected, precision, weighted_sum = np.hsplit(sums, 4)
        share = (n_detected + 0.5) / (n_cells + 1)
        expected = logit((n_expected + 0.5) / (n_cells + 1))
        mean = weighted_sum / np.maximum(precision, 1e-12)

        def binomial(nodes: np.ndarray, inherited: np.ndarray) -> np.ndarray:
            null = expit(expected[nodes] + inherited)
            return 2 * n_cells[nodes] * (rel_entr(share[nodes], null) + rel_entr(1 - share[nodes], 1 - null))

        def normal(nodes: np.ndarray, inherited: np.ndarray) -> np.ndarray:
            return precision[nodes] * (mean[nodes] - inherited) ** 2

        of_detection = _top_down(tree, logit(share) - expected, n_cells, binomial, threshold)
        of_level = _top_down(tree, mean, n_detected, normal, threshold)
        remaining = residual - level.new_tensor(of_level[leaf])
        unexplained = ((weight * remaining.square()).sum(0) + 1) / ((weight * residual.square()).sum(0) + 1)
        readout.log_spread.bias[genes] += unexplained.log() / 2
        return sparse.csr_array(of_detection), sparse.csr_array(of_level)

    detection, levels = zip(*map(shifts_of, slices(expression.shape[1], max(len(tree), len(leaf)))), strict=True)
    return sparse.csr_array(sparse.hstack(detection + levels, dtype=np.float32))


def _top_down(tree: Tree, own: np.ndarray, n_cells: np.ndarray, statistic: Statistic, threshold: float) -> np.ndarray:
    """Nodes × genes: the parent's shift or, where the test rejects that, the node's `own` estimate."""
    shift = np.zeros_like(own)
    for depth in range(1, tree.depth.max() + 1):
        nodes = tree.nodes[tree.depth[tree.nodes] == depth]
        inherited = shift[tree.parent[nodes]]
        rejected = statistic(nodes, inherited) > threshold
        # Siblings are adjacent rows. If one rejects a shift, that was the mean of a mixture, and suits neither.
        rejected |= (rejected[::2] | rejected[1::2]).repeat(2, axis=0) & (inherited != 0)
        shift[nodes] = np.where(rejected & (n_cells[nodes] >= MIN_GROUP_SIZE), own[nodes], inherited)
    return shift
