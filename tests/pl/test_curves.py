import numpy as np
import pytest

from sctree.pl._overlay import smooth_path

STEP = 0.01


def sharpest_turn(curve):
    """In degrees, between successive steps."""
    steps = np.diff(curve[:, 0] + 1j * curve[:, 1])
    return np.degrees(np.abs(np.angle(steps[1:] / steps[:-1])).max())


@pytest.mark.parametrize("seed", range(3))
def test_a_noisy_arc_is_smoothed_onto_the_arc_and_keeps_its_ends(seed):
    angles = np.linspace(0, np.pi, 30)
    path = 0.5 * np.c_[np.cos(angles), np.sin(angles)] + np.random.default_rng(seed).normal(0, 0.02, (30, 2))
    curve = smooth_path(path, STEP)
    assert sharpest_turn(path) > 45
    assert sharpest_turn(curve) < 8
    assert np.abs(np.linalg.norm(curve, axis=1) - 0.5).mean() < 0.015
    np.testing.assert_allclose(curve[[0, -1]], path[[0, -1]], atol=1e-4)


def test_a_detour_leaves_no_cusp():
    curve = smooth_path(np.array([[0, 0], [0.4, 0], [0.42, 0.2], [0.44, 0], [1, 0]]), STEP)
    assert sharpest_turn(curve) < 10


def test_paths_share_their_trunk_and_fork_without_a_kink():
    up, down = (smooth_path(np.array([[0, 0], [0.5, 0], [0.6, side]]), STEP) for side in (0.5, -0.5))
    np.testing.assert_allclose(up[:30], down[:30], atol=STEP / 10)
    assert max(sharpest_turn(up), sharpest_turn(down)) < 20


@pytest.mark.parametrize("path", [np.ones((1, 2)), np.ones((3, 2)), np.eye(3)[:2]])
def test_paths_without_a_bend_stay_as_they_are(path):
    curve = smooth_path(path, STEP)
    np.testing.assert_allclose(curve[[0, -1]], path[[0, -1]], atol=1e-5)
