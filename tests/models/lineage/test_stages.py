"""Each stage alone, on small graphs whose answers are known."""

from dataclasses import fields
from itertools import pairwise

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.special import softmax

from sctree._train.runtime import SERIAL
from sctree.models.lineage.fates import absorption
from sctree.models.lineage.graph import CellGraph, StateGraph, connected_parts
from sctree.models.lineage.groups import group_edges
from sctree.models.lineage.options import LineageOptions
from sctree.models.lineage.paths import along_routes, distance_from, find_ends, trace
from sctree.models.lineage.placement import Placement
from sctree.models.lineage.prior import Prior, time_ranks
from sctree.models.lineage.support import consensus
from sctree.models.lineage.transitions import direct, flow_potential

OPTIONS = LineageOptions()


def graph_of(edges, points, noise=0.1):
    """Edges are (a, b) or (a, b, links)."""
    points = np.array(points, dtype=float).reshape(len(points), -1)
    links = np.diag(np.full(len(points), 300.0))
    for a, b, *count in edges:
        links[a, b] = links[b, a] = count[0] if count else 100
    scatter = np.random.default_rng(0).normal(0, noise, (20 * len(points), points.shape[1]))
    return StateGraph(points, links, np.arange(len(points)).repeat(20), scatter, OPTIONS)


def line(*states):
    return list(pairwise(states))


def search(graph, *starts):
    return find_ends(graph, list(starts), distance_from(graph, list(starts))[0])


def ends_of(graph, *starts):
    return sorted(path[-1] for path in search(graph, *starts)[0])


TRUNK = line(*range(20))
TRUNK_POINTS = [[x, 0] for x in range(20)]


def with_arm(at, length, **options):
    points = [*TRUNK_POINTS, *([at, 1 + step] for step in range(length))]
    return graph_of(TRUNK + line(at, *range(20, 20 + length)), points, **options)


def test_the_method_has_at_most_twenty_constants():
    assert len({field.name for field in fields(LineageOptions)} - {"join", "min_links"}) <= 20


def test_an_end_is_long_enough_late_enough_and_outside_the_scatter():
    assert ends_of(with_arm(10, 3), 0) == [19, 22]
    assert ends_of(with_arm(10, 1), 0) == [19]
    assert ends_of(with_arm(1, 2), 0) == [19]
    assert ends_of(with_arm(10, 3, noise=1.2), 0) == [19]


def test_a_bend_is_no_end_and_a_hole_makes_a_route():
    circle = [[4 * np.cos(angle), 4 * np.sin(angle)] for angle in np.linspace(0, 2 * np.pi, 24, endpoint=False)]
    assert ends_of(graph_of(line(*range(20)), circle[:20]), 0) == [19]
    paths, cycles = search(graph_of(line(*range(24), 0), circle), 0)
    assert ([path[-1] for path in paths], [sorted(cycle) for cycle in cycles]) == ([12], [list(range(24))])


def test_a_short_arm_starts_late_enough_to_arrive_with_a_long_one():
    graph = with_arm(12, 3)
    assert ends_of(graph, 0, 22) == [19]
    paths = trace(graph, [0, 22], [19])
    time, route = along_routes(graph, distance_from(graph, [0, 22])[0], paths, [list(range(13))])
    assert np.flatnonzero(route == 0).tolist() == list(range(12))
    assert (np.diff(time[:20]) > 0).all()
    assert time[22] - time[0] == pytest.approx(9, abs=0.5)


def parts_of(edges, points, n_touching=20):
    """The links of an edge with fewer than 100 run between `n_touching` cells of each state."""
    graph = graph_of(edges, points)
    links = []
    for a, b in np.argwhere(graph.links):
        cells = np.arange(int(graph.links[a, b]) // 2) % (n_touching if graph.links[a, b] < 100 else 20)
        links.append([20 * a + cells, 20 * b + cells])
    return connected_parts(CellGraph(graph.scatter, graph.scatter, np.hstack(links)), graph).tolist()


HALVES = [*line(*range(10)), *line(*range(10, 20))]


def test_a_gap_is_told_from_a_thin_stretch():
    apart = np.r_[0:10, 14:24]
    assert parts_of([*HALVES, (9, 10, 20)], range(20)) == [0] * 20
    assert parts_of([*HALVES, (9, 10, 20)], apart) == [0] * 10 + [1] * 10
    assert parts_of([*HALVES, (9, 10, 150)], apart) == [0] * 20


def test_two_stray_cells_do_not_connect_what_five_cells_do():
    near = np.r_[0:10, 11:21]
    assert parts_of([*HALVES, (9, 10, 20)], near, n_touching=2) == [0] * 10 + [1] * 10
    assert parts_of([*HALVES, (9, 10, 20)], near, n_touching=5) == [0] * 20


def test_one_weak_connection_opens_no_further_gap():
    thirds = [*line(*range(8)), *line(*range(8, 16)), *line(*range(16, 24)), (7, 8, 10), (15, 16, 10)]
    assert parts_of(thirds, np.r_[0:16, 20:28]) == [0] * 16 + [1] * 8


def test_each_cell_with_transitions_adds_one_to_the_flows():
    points = np.arange(200, dtype=np.float32)[:, None]
    onward = sparse.diags_array(np.random.default_rng(0).uniform(0.01, 100, 199), offsets=1, format="csr")
    prior = Prior(pd.Categorical(["cell"] * 200), np.full(200, np.nan), matrix=onward)
    directed = direct(points, np.arange(200), prior, np.random.default_rng(0), OPTIONS)
    expected = np.zeros_like(directed.flows)
    np.add.at(expected, (directed.state[:-1], directed.state[1:]), 1)
    np.fill_diagonal(expected, 0)
    np.testing.assert_allclose(directed.flows, expected)


@pytest.mark.parametrize("offset", [0, 1000])
def test_times_and_fates_are_kernel_means_also_far_from_the_origin(offset):
    rng = np.random.default_rng(0)
    position = offset + np.arange(40.0)[:, None] * [1, 0.5]
    width, time, fates = rng.uniform(0.1, 2, 40), rng.random(40), rng.dirichlet([1, 1], 40)
    root = np.repeat([0, 39, -1], [20, 15, 5])
    placement = Placement(position, width, root, time, np.zeros((40, 2)), np.zeros(40), np.ones(40), fates)
    state = rng.integers(-1, 40, 500)
    latent = (position[state] + rng.normal(size=(500, 2))).astype(np.float32)
    logits = -cdist(latent, position, "sqeuclidean") / (2 * width[state, None])
    weights = softmax(np.where(root[state, None] == root, logits, -np.inf), axis=1)
    weights[root[state] < 0] = np.nan
    for found, expected in zip(placement.interpolate(state, latent, latent, SERIAL), (time, fates), strict=True):
        np.testing.assert_allclose(found, weights @ expected, atol=1e-5)


def test_flows_give_a_potential():
    graph = graph_of(line(0, 1, 2), range(3))
    flows = np.array([[0, 0, 0], [1, 0, 0], [0, 1.75, 0.25]])
    np.testing.assert_allclose(flow_potential(graph, flows), [2, 1, 0], atol=1e-3)
    np.testing.assert_allclose(flow_potential(graph, graph.links), 0, atol=1e-9)


def test_support_counts_each_resample_once_and_a_tie_is_not_enough():
    n = OPTIONS.n_resamples
    places = {0: range(n), 1: range(3), 10: range(n // 4), 11: range(n // 4, n // 2 + 1), 19: range(n // 2)}
    findings = [(number, [state], 3) for state, numbers in places.items() for number in numbers]
    assert consensus(graph_of(TRUNK, TRUNK_POINTS), findings) == [([0], 1), ([11], (n // 2 + 1) / n)]


@pytest.mark.parametrize("seed", range(10))
def test_on_any_graph_paths_run_from_a_root_along_edges_and_make_a_forest(seed):
    random = np.random.default_rng(seed)
    edges = [(state, random.integers(max(state - 4, 0), state), random.integers(3, 99)) for state in range(1, 40)]
    edges += [(*random.choice(40, 2, replace=False), 3) for _ in range(8)]
    graph = graph_of(edges, random.normal(size=(40, 3)).cumsum(0))
    starts = random.choice(40, 1 + seed % 3, replace=False).tolist()
    ends = ends_of(graph, *starts)
    forest = nx.DiGraph()
    for path, end in zip(trace(graph, starts, ends), ends, strict=True):
        assert (path[0] in starts, path[-1]) == (True, end)
        assert graph.links[path[:-1], path[1:]].all()
        nx.add_path(forest, path)
    assert nx.is_branching(forest)


@pytest.mark.parametrize("seed", range(3))
def test_a_group_that_only_a_stray_cell_touches_has_no_parent(seed):
    random = np.random.default_rng(seed)
    time = np.sort(random.random(400))
    group = (4 * time).astype(int)
    latent = np.c_[time, group == 3] + random.normal(0, 0.02, (400, 2))
    latent[-1] = latent[150]
    cells = pd.DataFrame({"group": group, "time": time, "rank": np.nan})
    edges = group_edges(cells, latent, [0], None, OPTIONS)
    assert set(edges) == {(0, 1), (1, 2)}
    assert min(edges.values()) >= 0.9
    assert (2, 3) in group_edges(cells, latent, [0], None, LineageOptions(join=True))


def test_fates_match_the_gamblers_ruin():
    weights = np.diag(np.full(4, 2.0), 1) + np.diag(np.ones(4), -1)
    fates = absorption(weights, np.eye(5, dtype=bool)[:, [0, 4]], np.ones(5, dtype=bool))
    np.testing.assert_allclose(fates[:, 1], (1 - 2 ** -np.arange(5.0)) / (1 - 2**-4))


def test_a_walk_leaves_even_the_deepest_dead_end():
    weights = np.eye(12, k=1) + 1e-4 * np.eye(12, k=-1)  # a slope down into state 11
    weights[2, 0] = 3e-4
    fates = absorption(weights, np.eye(12, dtype=bool)[:, :2], np.ones(12, dtype=bool))
    np.testing.assert_allclose(fates[2:], [[0.75, 0.25]] * 10)


@pytest.mark.parametrize(
    "labels",
    [
        ["D2", "D10", "D14"],
        ["day 2", "Day 10", "day_14"],
        ["E8.5", "E10", "E10.25"],
        ["1 day", "2 days", "10 days"],
        ["D-1", "D0", "D3"],
        ["day-2", "day-10", "day-11"],
        ["-2", "9", "10"],
        list(pd.to_timedelta([2, 10, 14], unit="D")),
    ],
)
@pytest.mark.parametrize("dtype", [None, "category"])
def test_times_are_ordered_by_their_numbers(labels, dtype):
    column = pd.Series([labels[2], None, labels[0], labels[1]], dtype=dtype)
    np.testing.assert_array_equal(time_ranks(column), [2, np.nan, 0, 1])


@pytest.mark.parametrize("labels", [["12 h", "2 d"], ["E18.5", "P0"], ["D2", "adult"], ["D2 rep1", "D4 rep2"]])
def test_times_that_cannot_be_compared_need_an_order(labels):
    with pytest.raises(ValueError, match="cannot be read as times"):
        time_ranks(pd.Series(labels))
    assert time_ranks(pd.Series(pd.Categorical(labels, labels, ordered=True))).tolist() == [0, 1]


def test_an_alphabetical_order_of_categories_yields_to_their_numbers_and_any_other_is_followed():
    days = ["D2", "D4", "D10"]
    assert time_ranks(pd.Series(pd.Categorical(days, sorted(days), ordered=True))).tolist() == [0, 1, 2]
    assert time_ranks(pd.Series(pd.Categorical(days, days[::-1], ordered=True))).tolist() == [2, 1, 0]
