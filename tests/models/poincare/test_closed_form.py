import pytest
import torch

from sctree.models.poincare import losses
from sctree.models.poincare.config import PoincareConfig
from sctree.models.poincare.layers import exp_origin
from sctree.models.poincare.losses import default_losses


@pytest.mark.parametrize(("n_cells", "n_dimensions"), [(10, 2), (100, 2), (100, 5), (158, 3)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-6), (torch.float32, 5e-3)])
def test_the_closed_form_agrees_with_autograd(n_cells, n_dimensions, dtype, tolerance):
    generator = torch.Generator().manual_seed(0)
    config = PoincareConfig(global_weight=6)
    vectors = torch.randn(7 + n_cells, n_dimensions, generator=generator, dtype=dtype) / n_dimensions**0.5
    if dtype == torch.float64:  # float32 has too few digits at the rim
        vectors[-1] *= 100
    encoded = exp_origin(vectors.requires_grad_())
    neighbors = torch.randint(n_cells, (4, n_cells), generator=generator)
    weights = torch.rand(4, n_cells, generator=generator, dtype=dtype) / (2 * n_cells)
    paths = torch.rand(7, n_cells, generator=generator, dtype=dtype)

    found = default_losses(vectors, neighbors, weights, paths, config)
    expected = {"contrastive": losses.neighbor_loss(encoded[7:], neighbors, weights, config)}
    expected |= losses.global_losses(losses.distance(encoded[:7], encoded[7:]), paths, config)
    torch.testing.assert_close(found, expected, atol=tolerance, rtol=tolerance)
    gradients = (torch.autograd.grad(3 * sum(terms.values()), vectors) for terms in (found, expected))
    torch.testing.assert_close(*gradients, atol=tolerance, rtol=tolerance)
