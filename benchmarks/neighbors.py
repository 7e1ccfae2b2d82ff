"""The search for neighbours, beside scikit-learn's and pynndescent's."""

import torch
from sklearn.neighbors import NearestNeighbors

from sctree._train.neighbors import nearest_neighbors
from sctree._train.runtime import one_thread

from .common import report, timed
from .speed import branching_cells, in_new_process


def search_twice(method):
    points = branching_cells(20_000).obsm["X_pca"]

    def search():
        if method == "sctree":
            with one_thread():
                return nearest_neighbors(torch.tensor(points), 15)[1].numpy()
        if method == "scikit-learn":
            return NearestNeighbors(n_neighbors=15).fit(points).kneighbors(return_distance=False)
        from pynndescent import NNDescent

        return NNDescent(points, n_neighbors=16).neighbor_graph[0][:, 1:]

    first, (warm, found) = timed(search)[0], timed(search)
    exact = NearestNeighbors(n_neighbors=15).fit(points).kneighbors(return_distance=False)
    recall = (exact[:, :, None] == found[:, None]).any(2).mean()
    return {"method": method, "first, s": first, "warm, s": warm, "recall": recall}


if __name__ == "__main__":
    report([in_new_process(search_twice, method) for method in ("sctree", "scikit-learn", "pynndescent")], "method")
